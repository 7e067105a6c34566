"""Tests a few rows against a predicate, without finding all the rows that pass it."""

import numpy as np
from numpy.typing import NDArray

from certa_core.filter.index_cache import indexes_of
from certa_core.filter.predicates import AllOf, AnyOf, Predicate, Ranges
from certa_core.snapshot import Snapshot


def passing(
    snapshot: Snapshot, predicate: Predicate, addresses: NDArray[np.int64]
) -> NDArray[np.bool_] | None:
    """Say which rows pass. Return None unless column indexes can tell, row by row."""
    if type(predicate) is Ranges and not predicate.column.is_list:
        return _in_ranges(snapshot, predicate, addresses)
    if not isinstance(predicate, AllOf | AnyOf):
        return None
    needs_all = type(predicate) is AllOf
    passed = np.full(len(addresses), needs_all)
    for part in predicate.parts:
        if (flags := passing(snapshot, part, addresses)) is None:
            return None
        passed = passed & flags if needs_all else passed | flags
    return passed


def _in_ranges(
    snapshot: Snapshot, ranges: Ranges, addresses: NDArray[np.int64]
) -> NDArray[np.bool_] | None:
    column, indexes = ranges.column, indexes_of(snapshot)
    passed, bounds = np.zeros(len(addresses), np.bool_), column.scale.stored(ranges.bounds)
    for number, segment in enumerate(snapshot.segments):
        if (index := indexes.worthwhile_index(segment, column)) is None:
            return None
        index.test(bounds, number, addresses, passed)
    return passed
