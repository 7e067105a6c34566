"""Spreads the stages of a build over the processor's cores. Their kernels release the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

# Each thread keeps its own tables per term, so more would cost memory for little gain.
_MOST_THREADS = 4
# Less work than this does not repay starting a thread.
TOKENS_PER_THREAD = 500_000


def thread_count(tokens: int) -> int:
    return max(1, min(tokens // TOKENS_PER_THREAD, os.cpu_count() or 1, _MOST_THREADS))


def in_threads[T](work: Callable[[int], T], threads: int) -> list[T]:
    if threads == 1:
        return [work(0)]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, range(threads)))


def even_cuts(starts: NDArray[np.int64], threads: int) -> list[int]:
    """Cut items that cover `starts[i]:starts[i + 1]` into runs that cover about as much."""
    shares = range(1, threads)
    inner = [int(np.searchsorted(starts, starts[-1] * share // threads)) for share in shares]
    return [0, *inner, len(starts) - 1]
