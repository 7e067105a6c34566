"""Keeps a build's arrays in memory up to a budget, and in mapped files beyond it."""

from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MEMORY_BYTES = 320 << 20
# Entries are made, and written out, about this many bytes at a time.
RUN_BYTES = 32 << 20


class Spill:
    def __init__(self, folder: Path) -> None:
        self._folder, self._room, self._names = folder, MEMORY_BYTES, count()

    def keep(self, parts: Iterable[NDArray[Any]], size: int) -> NDArray[np.uint8]:
        """Return the bytes of `parts`, which come to `size`, end to end."""
        if size <= self._room:
            self._room -= size
            # Kernels read whole cache lines, which is slower where they straddle two.
            memory = np.empty(size + 64, np.uint8)
            whole, at = memory[-memory.ctypes.data % 64 :][:size], 0
            for part in parts:
                whole[at : at + part.nbytes] = part.ravel().view(np.uint8)
                at += part.nbytes
            return whole
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / f"spill-{next(self._names)}"
        # Written, not mapped for writing, so that a full disk is an error and not a signal.
        with path.open("wb") as file:
            file.writelines(part.ravel().view(np.uint8).data for part in parts)
        return np.asarray(np.memmap(path, np.uint8, "r"))
