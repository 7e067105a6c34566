"""A filter with its values filled in. Each node stands for the rows where it is TRUE.

NOT is pushed down to the comparisons while the filter is read. That is all that three-valued logic
needs: a row where a comparison is NULL is in neither it nor its negation.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from certa_core.filter.columns import Column
from certa_core.filter.scales import Bound


# Every new filter makes these, and a named tuple takes twice as long to make.
@dataclass(slots=True)
class Ranges:
    """Values from the first bound up to the second, from the third up to the fourth, and so on.

    An odd bound at the end has no upper limit. For a list, each range is a single value, and a
    row passes if it holds any of them.
    """

    column: Column
    bounds: Sequence[Bound]


class Missing(NamedTuple):
    """Rows that are null or, with `elements`, whose list holds a null."""

    column: Column
    elements: bool = False


class Pattern(NamedTuple):
    column: Column
    regex: str
    ignore_case: bool
    negated: bool


class ColumnsCompared(NamedTuple):
    left: Column
    operator: str
    right: Column


class AllOf(NamedTuple):
    parts: Sequence[Predicate]


class AnyOf(NamedTuple):
    parts: Sequence[Predicate]


class Others(NamedTuple):
    """The rows where `part` is FALSE or NULL."""

    part: Predicate


type Predicate = Ranges | Missing | Pattern | ColumnsCompared | AllOf | AnyOf | Others

EVERY_ROW = AllOf(())
NO_ROW = AnyOf(())


def join(parts: Sequence[Predicate], kind: type[AllOf | AnyOf]) -> Predicate:
    """Combine predicates. Ranges of one column become one, so `a > 5 AND a < 9` is one look-up."""
    kept: list[Predicate] = []
    ranges: dict[tuple[str, ...], list[Ranges]] = {}
    for part in parts:
        if type(part) is Ranges and not part.column.is_list:
            ranges.setdefault(part.column.path, []).append(part)
        else:
            kept.append(part)
    merged: list[Predicate] = [
        same[0] if len(same) == 1 else _overlap(same, len(same) if kind is AllOf else 1)
        for same in ranges.values()
    ]
    merged += kept
    return merged[0] if len(merged) == 1 else kind(merged)


def _overlap(parts: Sequence[Ranges], needed: int) -> Ranges:
    """Return the values that lie in at least `needed` of `parts`."""
    changes: defaultdict[Bound, int] = defaultdict(int)
    for part in parts:
        step = 1
        for bound in part.bounds:
            changes[bound] += step
            step = -step
    bounds: list[Bound] = []
    depth = 0
    for bound in sorted(changes):
        depth += changes[bound]
        if (depth >= needed) != len(bounds) % 2:
            bounds.append(bound)
    return Ranges(parts[0].column, bounds)
