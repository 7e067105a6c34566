"""Thins a ranking to the best few hits for each value of a column. Nulls form one group."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.filter.columns import Column
from certa_core.filter.index_cache import indexes_of
from certa_core.masks import RowMask, pack_bitmap
from certa_core.ranking import Ranking
from certa_core.search.gather import column_reader
from certa_core.search.page import Position, Ranker, join_pages, part_of
from certa_core.snapshot import Snapshot
from certa_model import limits
from certa_model.call import Call

_HIGHEST_KEY = 2**63 - 1


def grouped(snapshot: Snapshot, ranker: Ranker, column: Column, size: int, call: Call) -> Ranker:
    def rank(k: int, mask: RowMask, after: Position | None) -> Ranking:
        """Read from the top, since earlier pages have used up places in their groups."""
        taken: Counter[Any] = Counter()
        pages, position, allowed = [], None, mask
        wanted, step = k, min(2 * k + 8, limits.MAX_K)
        while True:
            call.check()
            page = ranker(step, allowed, position)
            chosen = []
            keys, groups = page.keys.tolist(), _groups(snapshot, column, page.addresses)
            for at, group in enumerate(groups):
                if taken[group] < size:
                    taken[group] += 1
                    if after is None:
                        chosen.append(at)
                    elif keys[at] == after[1]:
                        after = None
            pages.append(part_of(page, chosen[:wanted]))
            wanted -= len(chosen)
            if wanted <= 0 or len(keys) < step:
                return join_pages(pages)
            position, step = (page.scores.item(-1), keys[-1]), min(4 * step, limits.MAX_K)
            if len(pages) > 1:
                # A few large groups could otherwise make this read every match.
                full = [group for group, count in taken.items() if count == size]
                allowed = _without(snapshot, mask, column, full)

    return rank


def _groups(snapshot: Snapshot, column: Column, addresses: NDArray[np.int64]) -> list[Any]:
    """Return the key of each row's value, which is exact where a Python value may not be."""
    values = column.inside(
        pa.chunked_array([column_reader(snapshot, column.path[0]).read(addresses)])
    )
    if not values.null_count:
        return list(column.scale.keys(values).to_pylist())
    keys = iter(column.scale.keys(values.drop_null()).to_pylist())
    return [next(keys) if is_valid else None for is_valid in values.is_valid().to_pylist()]


def _without(snapshot: Snapshot, mask: RowMask, column: Column, groups: Collection[Any]) -> RowMask:
    bounds = []
    for key in sorted(group for group in groups if group is not None):
        bounds.append(key)
        if key != _HIGHEST_KEY:
            bounds.append(key + b"\0" if isinstance(key, bytes) else key + 1)
    bitmaps = []
    for segment, allowed in zip(snapshot.segments, mask.bitmaps, strict=True):
        index = indexes_of(snapshot).index(segment, column)
        dropped = index.select(bounds)
        if None in groups:
            dropped |= pack_bitmap(index.codes == index.key_count)
        if allowed is None:
            allowed = pack_bitmap(np.ones(segment.row_count, np.bool_))
        bitmaps.append(allowed & ~dropped)
    return RowMask(bitmaps, [int(np.bitwise_count(bitmap).sum()) for bitmap in bitmaps])
