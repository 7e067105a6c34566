"""The hits of one query, as a ranking of one, and the places that it can be continued from."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certa_core.masks import RowMask
from certa_core.ranking import Ranking

# The score and the key of the last hit seen.
type Position = tuple[float, Any]
# Gives the next k hits of one ranking. The mask may be narrowed between calls to spare it work.
type Ranker = Callable[[int, RowMask, Position | None], Ranking]


def new_page(
    addresses: NDArray[np.int64],
    keys: NDArray[Any],
    scores: NDArray[np.float32],
    certificate: NDArray[np.int64] | None = None,
) -> Ranking:
    return tuple.__new__(Ranking, ([0, len(keys)], addresses, keys, scores, certificate))


def part_of(page: Ranking, chosen: Any) -> Ranking:
    """Copy some hits. An embedded caller may change them, and the page may be cached."""
    _, addresses, keys, scores, certificate = page
    return new_page(addresses[chosen], keys[chosen].copy(), scores[chosen].copy(), certificate)


def join_pages(pages: Sequence[Ranking]) -> Ranking:
    if len(pages) == 1:
        return pages[0]
    _, addresses, keys, scores, certificates = zip(*pages, strict=True)
    return new_page(
        np.concatenate(addresses),
        np.concatenate(keys),
        np.concatenate(scores),
        total_certificate(certificates),
    )


def total_certificate(certificates: Sequence[Any]) -> NDArray[np.int64] | None:
    made = [certificate for certificate in certificates if certificate is not None]
    return sum(made[1:], made[0]) if made else None


def continue_page(whole: Ranking, k: int, after: Position | None, ascending: bool) -> Ranking:
    """Return the k hits that follow a position, which need not be one of `whole`."""
    start = 0
    if after is not None:
        score, key = np.float32(after[0]), after[1]
        start = int(np.count_nonzero(whole.scores < score if ascending else whole.scores > score))
        ties = whole.keys[start : start + np.count_nonzero(whole.scores == score)]
        start += sum(tie <= key for tie in ties.tolist())
    return part_of(whole, slice(start, start + k))
