"""Which rows of a segment are live.

Deleting a row adds its number to the manifest. Only when there are enough of those is a bitmap
written, so that a small write costs the same in a segment of any size.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from certa_core.masks import Bitmap, unpack_bitmap
from certa_core.store import container
from certa_core.store.manifest import DeletionsEntry
from certa_core.store.storage import Storage
from certa_core.store.workspace import Workspace

# With this many, the largest bitmap costs each deletion about as much as the manifest does.
_MOST_RECENT = 128


class Deletions(NamedTuple):
    # None while `live` has changed by more than a manifest lists.
    entry: DeletionsEntry | None
    # None if every row is live.
    live: Bitmap | None
    live_count: int

    def are_live(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        if self.live is None:
            return np.ones(len(rows), np.bool_)
        bits: NDArray[np.int64] = self.live.view(np.uint8)[rows >> 3] >> (rows & 7) & 1
        return bits.astype(np.bool_)

    def live_rows(self, row_count: int) -> NDArray[np.int64]:
        if self.live is None:
            return np.arange(row_count)
        return np.flatnonzero(unpack_bitmap(self.live, row_count))

    def without(self, rows: NDArray[np.int64], row_count: int) -> Deletions:
        """Delete rows that are live and distinct."""
        entry = self.entry
        if entry is not None and len(entry.recent) + len(rows) <= _MOST_RECENT:
            entry = DeletionsEntry(entry.bitmap, (*entry.recent, *rows.tolist()))
        else:
            entry = None
        return Deletions(entry, _cleared(self.live, rows, row_count), self.live_count - len(rows))

    def save(self, workspace: Workspace) -> DeletionsEntry:
        if self.entry is not None:
            return self.entry
        assert self.live is not None
        return DeletionsEntry(workspace.write("live", {}, {"live": self.live}))


def no_deletions(row_count: int) -> Deletions:
    return Deletions(DeletionsEntry(), None, row_count)


def read_deletions(
    storage: Storage, entry: DeletionsEntry, row_count: int, known: Deletions | None
) -> Deletions:
    """Load the deletions, starting from those `known` of the same segment if they lead to them."""
    start = no_deletions(row_count)
    if known is not None and known.entry is not None and _leads_to(known.entry, entry):
        start = known
    elif entry.bitmap is not None:
        content = container.map_verified(storage, entry.bitmap)
        live = container.decode(storage, entry.bitmap.name, "live", content)[1]["live"].copy()
        start = Deletions(DeletionsEntry(entry.bitmap), live, int(np.bitwise_count(live).sum()))
    assert start.entry is not None
    further = entry.recent[len(start.entry.recent) :]
    if not further:
        return start
    live = _cleared(start.live, np.array(further), row_count)
    return Deletions(entry, live, start.live_count - len(further))


def _leads_to(earlier: DeletionsEntry, later: DeletionsEntry) -> bool:
    return earlier.bitmap == later.bitmap and earlier.recent == later.recent[: len(earlier.recent)]


def _cleared(live: Bitmap | None, rows: NDArray[np.int64], row_count: int) -> Bitmap:
    if live is None:
        live = np.full(-(-row_count // 64), 2**64 - 1, np.uint64)
        live[-1] >>= np.uint64(-row_count % 64)
    else:
        live = live.copy()
    np.bitwise_and.at(live.view(np.uint8), rows >> 3, (~(1 << (rows & 7))).astype(np.uint8))
    return live
