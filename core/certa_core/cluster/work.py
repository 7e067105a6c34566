"""What a node does with its share of a snapshot: each is a step of a search on one machine."""

from collections.abc import Sequence
from typing import Any

from certa_core import text, vector
from certa_core.cluster.statistics import Statistics, WithStatistics, Words, list_terms
from certa_core.masks import Bitmap, RowMask
from certa_core.ranking import Ranking
from certa_core.search.matches import Scored, TextMatches
from certa_core.snapshot import Snapshot
from certa_model.call import Call
from certa_model.queries import Nearest, TextQuery

# A share's part of a RowMask. None stands for the live rows, which the node knows itself.
Rows = tuple[Sequence[Bitmap | None], Sequence[int]] | None


def warm_up() -> None:
    """Load every kernel that this module leads to."""
    text.warm_up()


def find_terms(share: Snapshot, call: Call, _: Rows, words: Words) -> Statistics:
    return list_terms(share, words, False, call)


def search_text(
    share: Snapshot,
    call: Call,
    rows: Rows,
    statistics: Statistics,
    queries: Sequence[TextQuery],
    k: int,
    after: Any,
) -> Ranking:
    snapshot: Any = WithStatistics(share, share, statistics)
    return _without_keys(text.search_text(snapshot, queries, k, _mask(share, rows), call, after))


def search_vectors(
    share: Snapshot, call: Call, rows: Rows, queries: Sequence[Nearest], k: int
) -> Ranking:
    return _without_keys(vector.search_vectors(share, queries, k, _mask(share, rows), call))


def score_matches(
    share: Snapshot, call: Call, rows: Rows, statistics: Statistics, query: TextQuery
) -> Scored:
    snapshot: Any = WithStatistics(share, share, statistics)
    return text.match_text(snapshot, query, _mask(share, rows), call)


def mask_matches(
    share: Snapshot, call: Call, rows: Rows, statistics: Statistics, query: TextQuery
) -> Rows:
    snapshot: Any = WithStatistics(share, share, statistics)
    mask = TextMatches(snapshot, query, _mask(share, rows), call).mask
    return mask.bitmaps, mask.counts


def count_matches(
    share: Snapshot, call: Call, rows: Rows, statistics: Statistics, query: TextQuery
) -> int:
    snapshot: Any = WithStatistics(share, share, statistics)
    return TextMatches(snapshot, query, _mask(share, rows), call).count()


def describe_index(share: Snapshot, call: Call, _: Rows, column: str) -> dict[str, Any]:
    return dict(share.opened(column).figures())


def _mask(share: Snapshot, rows: Rows) -> RowMask:
    return share.live if rows is None else RowMask(*rows)


def _without_keys(ranking: Ranking) -> Ranking:
    """The server has the keys, and strings are slow to send."""
    return ranking._replace(keys=ranking.keys[:0])
