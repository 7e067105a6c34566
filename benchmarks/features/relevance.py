"""Whether Hybrid and fuzzy matching find what people judged relevant, on SciFact."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks.data import DATA, atomic
from benchmarks.report import print_table, print_target
from benchmarks.text.corpora import SCIFACT, scifact_claims, scifact_judgements
from benchmarks.text.exactness import mean_ndcg
from benchmarks.text.run import Run
from benchmarks.text.workloads import misspelt
from certa_client import Collection, Hybrid, Match, Nearest, TextIndex, VectorIndex
from certa_client.embedding.model import load_model
from certa_model.indexes import Index

_MODEL = "Xenova/all-MiniLM-L6-v2"


def relevance(run: Run) -> None:
    """nDCG@10 on SciFact: Hybrid against its legs, and fuzziness against typing errors."""
    claims, judgements = scifact_claims(), scifact_judgements()
    texts = [claims[claim] for claim in judgements]
    papers = _papers(run)
    words = [Match(text, "body") for text in texts]
    meanings = [Nearest(vector, "embedding") for vector in _embedded("scifact-claims", texts)]
    legs = list(zip(words, meanings, strict=True))
    rng = random.Random(42)
    mistyped = [_with_typos(text, rng) for text in texts]
    queries: dict[str, Sequence[Any]] = {
        "BM25": words,
        "MiniLM": meanings,
        "Hybrid, rrf": [Hybrid(pair) for pair in legs],
        "Hybrid, weighted": [Hybrid(pair, "weighted") for pair in legs],
        "BM25, with typos": [Match(text, "body") for text in mistyped],
        "BM25, with typos, fuzzy": [Match(text, "body", fuzziness="auto") for text in mistyped],
        "BM25, no typos, fuzzy": [Match(text, "body", fuzziness="auto") for text in texts],
    }
    ndcg = {
        name: mean_ndcg(papers.search_batch(batch, select=[]), judgements)
        for name, batch in queries.items()
    }
    print_table("SciFact", ["Query", "nDCG@10"], ndcg.items())
    for name in ("Hybrid, rrf", "Hybrid, weighted"):
        lead = ndcg[name] / max(ndcg["BM25"], ndcg["MiniLM"])
        print_target(f"{name} over its better leg", lead, at_least=1)
    kept = ndcg["BM25, with typos, fuzzy"] / ndcg["BM25"]
    print_target("kept under typing errors", kept, at_least=0.9)


def _papers(run: Run) -> Collection:
    name = "scifact-hybrid"
    if name not in run.database.list_collections():
        rows = SCIFACT.table(["paper", "body"])
        matrix = _embedded("scifact-papers", rows["body"].to_pylist())
        vectors = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
        indexes: list[Index] = [
            TextIndex("body", language="english"),
            VectorIndex("embedding", "cosine"),
        ]
        run.database.create_collection(
            name, rows.append_column("embedding", vectors), "paper", indexes
        )
    return run.database.collection(name)


def _embedded(name: str, texts: Sequence[str]) -> NDArray[np.float32]:
    path = DATA / "vectors" / f"{name}-minilm.npy"
    if not path.exists():
        with atomic(path) as target:
            np.save(target, load_model(_MODEL).embed(texts))
    return np.asarray(np.load(path), np.float32)


def _with_typos(text: str, rng: random.Random) -> str:
    """Drop, add, replace or swap a letter in every third word, however short it is."""
    words = text.split()
    for at in range(2, len(words), 3):
        words[at] = misspelt(words[at], rng) if len(words[at]) > 1 else words[at] * 2
    return " ".join(words)
