"""The query files: one query a line, in lower-case plain words."""

import json
import random
from pathlib import Path

from benchmarks.data import data_path
from benchmarks.make_data.corpus import column, words

SEED, N_QUERIES = 42, 1000


def marco_queries() -> list[str]:
    lines = data_path("sources/queries/msmarco-dev-1000.tsv").read_text("utf-8").splitlines()
    return [line.split("\t")[1] for line in lines]


def spans(bodies: list[str]) -> list[str]:
    """Distinct runs of 2-4 plain words that only spaces part, so tokenizers agree on them."""
    rng = random.Random(SEED)
    found: dict[str, None] = {}
    while len(found) < N_QUERIES:
        tokens, length = rng.choice(bodies).split(), rng.randint(2, 4)
        start = rng.randrange(len(tokens))
        run = tokens[start : start + length]
        if len(run) == length and all(word.isascii() and word.isalpha() for word in run):
            found[" ".join(run).lower()] = None
    return list(found)


def make_queries(target: Path) -> None:
    lines = data_path("sources/queries/game-queries.jsonl").read_text("utf-8").splitlines()
    game = [json.loads(line) for line in lines]
    sets = {"marco-or": marco_queries(), "spans": spans(column("body"))}
    for name, tag in [("or", "union"), ("and", "intersection"), ("phrase", "phrase")]:
        sets[f"game-{name}"] = [query["query"] for query in game if tag in query["tags"]]
    target.mkdir()
    for name, queries in sets.items():
        text = "".join(" ".join(words(query)) + "\n" for query in queries)
        (target / f"{name}.txt").write_text(text, "utf-8")
