"""The program that holds ScaNN. Python 3.13 runs it, so it imports nothing of Certa's.

It reads pickled calls from its input until that ends, and writes a pickled answer to each.
"""

import pickle
import sys
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scann import scann_ops_pybind

_load = cache(scann_ops_pybind.load_searcher)


def _timed(work: Callable[[], Any]) -> tuple[Any, float, float]:
    """Return the result, the seconds that passed, and the processor's seconds."""
    start, used = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - start, time.process_time() - used


def build(base_file: str, cosine: bool, leaves: int, folder: str) -> float:
    """Save an index, and return the seconds that making it took."""
    base = np.load(base_file)
    builder = scann_ops_pybind.builder(base, 10, "dot_product" if cosine else "squared_l2")
    # ScaNN offers SOAR and the anisotropic loss for dot products only.
    soar = {"spherical": True, "soar_lambda": 1.5, "overretrieve_factor": 2.0} if cosine else {}
    builder.tree(leaves, 32, training_sample_size=250_000, quantize_centroids=True, **soar)
    builder.score_ah(2, anisotropic_quantization_threshold=0.2 if cosine else float("nan"))
    index, seconds, _ = _timed(builder.reorder(100).build)
    index.serialize(folder, relative_path=True)
    return seconds


def search(folder: str, singly: bool, settings: tuple[int, int, int], queries: Any) -> object:
    index = _load(folder)
    if singly:
        return _timed(lambda: [index.search(query, *settings)[0] for query in queries])
    return _timed(lambda: index.search_batched(queries, *settings)[0])


if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        name, *arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(globals()[name](*arguments), sys.stdout.buffer)
        sys.stdout.buffer.flush()
