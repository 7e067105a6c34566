"""The vector sets, each with 1,000 queries and their exact neighbours."""

import gzip
from pathlib import Path

import numpy as np
import wordllama
from numpy.typing import NDArray

from benchmarks.make_data.corpus import column
from benchmarks.make_data.queries import N_QUERIES, SEED, marco_queries
from benchmarks.tools import conda_package, debian_package

Matrix = NDArray[np.float32]

TOP_K = 100


def unit(vectors: Matrix) -> Matrix:
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def save_vectors(target: Path, base: Matrix, queries: Matrix, *, cosine: bool) -> None:
    """Save a set with its exact neighbours: float64 brute force, ties by lower row."""
    exact = base.astype(np.float64)
    squares = np.einsum("ij,ij->i", exact, exact)
    neighbors = []
    for batch in np.array_split(queries.astype(np.float64), 20):
        for dots in batch @ exact.T:
            distance = -dots / np.sqrt(squares) if cosine else squares - 2 * dots
            near = np.flatnonzero(distance <= np.partition(distance, TOP_K)[TOP_K])
            neighbors.append(near[np.argsort(distance[near], kind="stable")[:TOP_K]])
    target.mkdir()
    np.save(target / "base.npy", base)
    np.save(target / "queries.npy", queries)
    np.save(target / "neighbors.npy", np.array(neighbors, dtype=np.int32))


def make_passages(target: Path) -> None:
    # The wheel holds the weights and the tokenizer, laid out like a cache folder.
    folder = Path(wordllama.__file__).parent
    model = wordllama.WordLlama.load(dim=256, cache_dir=folder, disable_download=True)
    texts = [f"{t} {b}" for t, b in zip(column("title"), column("body"), strict=True)]
    order = np.argsort([len(text) for text in texts], kind="stable")  # less padding
    base = np.empty((len(texts), 256), dtype=np.float32)
    base[order] = model.embed([texts[i] for i in order])
    save_vectors(target, unit(base), unit(model.embed(marco_queries())), cosine=True)


def make_fashion_mnist(target: Path) -> None:
    def images(split: str) -> Matrix:
        path = next(debian_package("dataset-fashion-mnist").rglob(f"{split}-images-*.gz"))
        pixels = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16)
        return pixels.reshape(-1, 784).astype(np.float32)

    save_vectors(target, images("train"), images("t10k")[:N_QUERIES], cosine=False)


def make_word_vectors(target: Path) -> None:
    root = conda_package("spacy-model-en_core_web_lg", "3.8.0", dependencies=False)
    vectors = np.unique(np.load(next(root.rglob("vocab/vectors"))), axis=0)
    vectors = unit(vectors[vectors.any(axis=1)])
    vectors = vectors[np.random.RandomState(SEED).permutation(len(vectors))]
    save_vectors(target, vectors[N_QUERIES:], vectors[:N_QUERIES], cosine=True)
