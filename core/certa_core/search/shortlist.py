"""Answers a query under a new filter by ranking first, where that spares making a mask.

A mask takes time in proportion to all rows, and a query that needs all of its words often has few
matches. The hits that pass, in a longer unfiltered ranking, are the exact answer if there are k of
them or that ranking holds every match. Otherwise the mask is made after all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from certa_core.filter.masking import NewFilter, make_mask, read_filter
from certa_core.filter.probing import passing
from certa_core.masks import RowMask
from certa_core.ranking import Ranking
from certa_core.snapshot import Snapshot
from certa_model.call import Call
from certa_model.options import Filter
from certa_model.queries import Match

# Deep enough for a filter that a third of the rows pass.
_DEPTH_PER_HIT = 5
_LARGEST_K = 100
_LONGEST_PAUSE = 255


@dataclass(slots=True)
class _Backoff:
    """A failed try wastes a search, so each in a row doubles the requests that make none."""

    pause: int = 0
    left: int = 0


def ranking_or_mask(
    snapshot: Snapshot,
    query: Any,
    k: int,
    where: Filter,
    search: Callable[..., Ranking],
    call: Call,
) -> Ranking | RowMask:
    """Return the query's best k rows under `where`, or else the mask to search with."""
    found = read_filter(snapshot, where)
    if not isinstance(found, NewFilter):
        return found
    is_narrow = type(query) is Match and query.operator == "and" and query.wand_factor == 1
    # A filter that comes again is worth its mask.
    if is_narrow and k <= _LARGEST_K and not found.is_repeated:
        derived = snapshot.derived
        backoff = derived.get(_Backoff) or derived.setdefault(_Backoff, _Backoff())
        if backoff.left > 0:
            backoff.left -= 1
        else:
            longer = search(snapshot, [query], _DEPTH_PER_HIT * k, snapshot.live, call)
            if ranking := _thinned(snapshot, longer, k, found):
                backoff.pause = 0
                return ranking
            backoff.left, backoff.pause = backoff.pause, min(2 * backoff.pause + 1, _LONGEST_PAUSE)
    return make_mask(snapshot, found, call)


def _thinned(snapshot: Snapshot, longer: Ranking, k: int, new: NewFilter) -> Ranking | None:
    (_, count), addresses, keys, scores, certificates = longer
    if count == 0:
        return longer
    if (passed := passing(snapshot, new.predicate, addresses)) is None:
        return None
    kept = passed.nonzero()[0][:k]
    if len(kept) < k and count == _DEPTH_PER_HIT * k:
        return None
    return Ranking([0, len(kept)], addresses[kept], keys[kept], scores[kept], certificates)
