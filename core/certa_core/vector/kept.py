"""Keeps the allowed rows of a mask in bytes, once searches have scanned them a few times.

Such a scan reads a quarter as much, and from one place. It is exact too, so no result depends on
whether the rows are kept.
"""

import weakref
from collections import deque

import numpy as np

from certa_core.masks import RowMask
from certa_core.native.memory import Arena
from certa_core.vector.batch import Searchable, round_allowed_rows
from certa_core.vector.exact import FEWEST_ROUNDED_ROWS, KEPT_ROW_BYTES, MOST_KEPT_BYTES
from certa_core.vector.panels import PANEL_STEP, WIDTH_STEP

# Rounding the rows costs about this many scans.
_SCANS_BEFORE_KEEPING = 3
# Of so many masks in a process.
_MOST_MASKS = 8
NO_ROWS = b""


class Kept:
    """One column's rows under one mask and metric."""

    def __init__(self) -> None:
        # Empty, or memory that starts with a Rounded.
        self.rows: bytes | memoryview = NO_ROWS
        self._scans = 0

    def note_scan(self, data: Searchable, metric: int, mask: RowMask) -> None:
        self._scans += 1
        count, row_bytes = sum(mask.counts), data.dimensions + KEPT_ROW_BYTES
        fits = count >= FEWEST_ROUNDED_ROWS and count * row_bytes <= MOST_KEPT_BYTES
        if self._scans != _SCANS_BEFORE_KEEPING or not fits:
            return
        # With room for the panel's spare places, and for what rounding works with.
        space = np.empty((count + 2 * PANEL_STEP) * (row_bytes + WIDTH_STEP), np.uint8)
        space = space[-space.ctypes.data % 64 :]
        round_allowed_rows(Arena(space=space), data, metric, mask.table)
        self.rows = space.data
        _keepers.append(weakref.ref(self))
        if len(_keepers) > _MOST_MASKS and (oldest := _keepers.popleft()()):
            oldest.rows, oldest._scans = NO_ROWS, 0


_keepers: deque[weakref.ref[Kept]] = deque()
