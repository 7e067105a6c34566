"""The hits of one query, and the places that a ranking can be continued from."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from certa_core.masks import RowMask
from certa_core.ranking import Ranking

# The score and the key of the last hit seen.
type Position = tuple[float, Any]


class Page(NamedTuple):
    addresses: NDArray[np.int64]
    keys: NDArray[Any]
    scores: NDArray[np.float32]
    # One row, as in `Results.certificates`.
    certificate: NDArray[np.int64] | None = None

    def part(self, chosen: Any) -> Page:
        """Copy some hits. An embedded caller may change them, and `self` may be cached."""
        return Page(
            self.addresses[chosen],
            self.keys[chosen].copy(),
            self.scores[chosen].copy(),
            self.certificate,
        )


# Gives the next k hits of one ranking. The mask may be narrowed between calls to spare it work.
type Ranker = Callable[[int, RowMask, Position | None], Page]


def page_of(ranking: Ranking) -> Page:
    """Take the hits of a batch of one."""
    return Page(ranking.addresses, ranking.keys, ranking.scores, ranking.certificates)


def join_pages(pages: Sequence[Page]) -> Page:
    if len(pages) == 1:
        return pages[0]
    addresses, keys, scores, certificates = zip(*pages, strict=True)
    return Page(
        np.concatenate(addresses),
        np.concatenate(keys),
        np.concatenate(scores),
        total_certificate(certificates),
    )


def total_certificate(certificates: Sequence[Any]) -> NDArray[np.int64] | None:
    made = [certificate for certificate in certificates if certificate is not None]
    return sum(made[1:], made[0]) if made else None


def continue_page(whole: Page, k: int, after: Position | None, ascending: bool) -> Page:
    """Return the k hits that follow a position, which need not be one of `whole`."""
    start = 0
    if after is not None:
        score, key = np.float32(after[0]), after[1]
        start = int(np.count_nonzero(whole.scores < score if ascending else whole.scores > score))
        ties = whole.keys[start : start + np.count_nonzero(whole.scores == score)]
        start += sum(tie <= key for tie in ties.tolist())
    return whole.part(slice(start, start + k))
