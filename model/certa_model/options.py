"""Everything about a search but its query."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(slots=True)
class Filter:
    """A SQL predicate. Each `:name` in it stands for `params[name]`, which is never parsed.

    A value is None, a bool, int, float, str, bytes, Decimal, date or datetime, or a list of them.
    """

    sql: str
    params: Mapping[str, object] | None = None


@dataclass(slots=True)
class SearchOptions:
    """Shared by every query of a batch."""

    k: int = 10
    where: Filter | None = None
    # None selects every column but vectors.
    select: Sequence[str] | None = None
    # The cursor of the page before.
    after: str | None = None
    # The length of the one ranking that vector and hybrid pages are slices of.
    depth: int | None = None
    # Text columns in which to locate each hit's matching words.
    highlight: Sequence[str] = ()
    # Columns whose `facet_size` most frequent values are counted over all matches.
    facets: Sequence[str] = ()
    facet_size: int = 10
    # Whether to count all matches.
    total: bool = False
    # A column that orders the hits in place of the score.
    sort: str | None = None
    descending: bool = False
    # Keeps only the best `group_size` hits for each value of this column.
    group_by: str | None = None
    group_size: int = 1
    explain: bool = False
