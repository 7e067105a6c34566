"""Spreads a build's kernels over the cores, in slices between which it can be stopped."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from certa_model.call import Call

# Multiplications of bytes in one slice: about ten milliseconds' worth.
_SLICE_COST = 1 << 31
_LONGEST_SLICE = 8192
# Slices start at multiples of this, so that no two threads write to one block of entries.
_SLICE_STEP = 16


class Workers:
    def __init__(self, call: Call) -> None:
        self.call = call
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
        self.count = len(cores) or os.cpu_count() or 1
        self._pool = ThreadPoolExecutor(self.count, "certa-vector-build")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def each_slice(self, work: Callable[[slice], object], count: int, cost: float) -> None:
        """Run `work` on slices that cover `count` items, each costing about `cost`."""
        size = min(int(_SLICE_COST / cost), _LONGEST_SLICE)
        size += _SLICE_STEP - size % _SLICE_STEP
        self.each(work, [slice(start, min(start + size, count)) for start in range(0, count, size)])

    def each(self, work: Callable[[slice], object], parts: list[slice]) -> None:
        for _ in (self._pool.map if len(parts) > 1 else map)(work, parts):
            self.call.check()
