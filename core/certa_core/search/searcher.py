"""The one way by which a request reaches indexes, so that they can be on other machines."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from certa_core import text, vector
from certa_core.masks import RowMask
from certa_core.ranking import Ranking
from certa_core.search.matches import TextMatches
from certa_core.snapshot import Snapshot
from certa_model.call import Call
from certa_model.queries import TextQuery


class Searcher(NamedTuple):
    """A snapshot's is `derived[Searcher]`. With none there, its indexes are in this process."""

    search_text: Callable[..., Ranking]
    search_vectors: Callable[[Snapshot, Any, int, RowMask, Call], Ranking]
    text_matches: Callable[[Snapshot, TextQuery, RowMask, Call], TextMatches]
    # Returns a snapshot whose opened indexes can tell the terms and statistics of some queries.
    with_terms: Callable[[Snapshot, Sequence[TextQuery], Call], Snapshot]


LOCAL = Searcher(
    text.search_text, vector.search_vectors, TextMatches, lambda snapshot, *_: snapshot
)


def searcher_of(snapshot: Snapshot) -> Searcher:
    searcher: Searcher = snapshot.derived.get(Searcher, LOCAL)
    return searcher
