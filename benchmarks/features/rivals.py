"""Filters that have not been seen before, and nested Bool, against Lucene and Lance."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import lance
import numpy as np
from lance.query import BooleanQuery, FullTextOperator, MatchQuery, Occur

from benchmarks.data import atomic, query_texts
from benchmarks.features.catalogue import PRICES, SHARES, price_filter, text_collection
from benchmarks.report import print_target
from benchmarks.text.corpora import Corpus
from benchmarks.text.lance_peer import add_text_index
from benchmarks.text.lucene import open_lucene
from benchmarks.text.oracle import is_top, true_scores
from benchmarks.text.rivals import check_as_many_hits
from benchmarks.text.run import Run
from benchmarks.text.workloads import Hits, Searcher, Workload
from benchmarks.timing import timed
from certa_client import Bool, Collection, Match

_FIELDS = ["body", "price"]
# Lance takes milliseconds for some of these.
_QUERIES = 100
_CHECKED_QUERIES = 5
# The word that both nested shapes leave out, as in Queries.java.
_UNWANTED = "not"


@dataclass(frozen=True)
class _NewlyFiltered(Sequence[str]):
    """Texts that end in a range of prices, which is drawn afresh each time that one is read."""

    texts: Sequence[str]
    share: float
    rng: random.Random

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, number: Any) -> Any:
        width = int(self.share * PRICES)
        lowest = self.rng.randrange(PRICES - width)
        return f"{self.texts[number]}\t{lowest}\t{lowest + width}"


class _OneByOne:
    """Each query has its own filter, so each is a call of its own."""

    def search(self, workload: Workload, k: int) -> list[Hits]:
        return [Hits(*self._search(workload.kind, text, k)) for text in workload.texts]

    def seconds(self, workload: Workload, k: int) -> float:
        kind, texts = workload.kind, list(workload.texts)
        return timed(lambda: [self._search(kind, text, k) for text in texts])()

    def _search(self, kind: str, line: str, k: int) -> tuple[Any, Any]:
        text, *prices = line.split("\t")
        return self._answer(kind, text, price_filter(*prices) if prices else None, k)

    def _answer(self, kind: str, text: str, where: str | None, k: int) -> tuple[Any, Any]:
        raise NotImplementedError


class _Certa(_OneByOne):
    def __init__(self, collection: Collection) -> None:
        self._collection = collection

    def _answer(self, kind: Any, text: str, where: str | None, k: int) -> tuple[Any, Any]:
        query: Match | Bool
        if kind == "and-of-ors":
            must = [Bool(should=[Match(word, "body") for word in half]) for half in _halves(text)]
            query = Bool(must=must, must_not=[Match(_UNWANTED, "body")])
        elif kind == "or-of-ands":
            should = [Bool(must=[Match(word, "body") for word in half]) for half in _halves(text)]
            query = Bool(should=should, must_not=[Match(_UNWANTED, "body")])
        else:
            query = Match(text, "body", kind)
        hits = self._collection.search(query, k, where, [])
        return hits.keys, hits.scores


class _Lance(_OneByOne):
    def __init__(self, corpus: Corpus) -> None:
        folder = corpus.index_folder("lance", _FIELDS)
        if not folder.exists():
            with atomic(folder) as target:
                rows = corpus.table(_FIELDS)
                dataset = lance.write_dataset(rows, target, max_rows_per_file=len(rows))
                add_text_index(dataset, "body")
                dataset.create_scalar_index("price", "BTREE", name="price")
        self._dataset = lance.dataset(folder)
        for field in _FIELDS:
            self._dataset.prewarm_index(field)

    def _answer(self, kind: str, text: str, where: str | None, k: int) -> tuple[Any, Any]:
        def match(text: str, operator: str) -> MatchQuery:
            return MatchQuery(text, "body", operator=FullTextOperator(operator.upper()))

        query: Any
        if kind in ("or", "and"):
            query = match(text, kind)
        else:
            outer, inner = (Occur.MUST, "or") if kind == "and-of-ors" else (Occur.SHOULD, "and")
            clauses = [(outer, match(" ".join(half), inner)) for half in _halves(text)]
            query = BooleanQuery([*clauses, (Occur.MUST_NOT, match(_UNWANTED, "or"))])
        hits = self._dataset.to_table(
            full_text_query=query,
            filter=where,
            prefilter=True,
            columns=["_score"],
            with_row_id=True,
            limit=k,
        )
        return hits["_rowid"].to_numpy(), hits["_score"].to_numpy()


def filters(run: Run, corpus: Corpus) -> None:
    """Text queries under a range of prices not seen before, against Lucene and Lance."""
    sets: Any = [("game OR", "or", "game-or"), ("game AND", "and", "game-and")]
    sets.append(("marco OR", "or", "marco-or"))
    rng = random.Random(42)
    queries = [
        Workload(
            f"{name}, {100 * share:g}%",
            kind,
            _NewlyFiltered(query_texts(file, run.half)[:_QUERIES], share, rng),
        )
        for name, kind, file in sets
        for share in SHARES
    ]
    _compare(run, "A new filter", corpus, queries)


def nested(run: Run, corpus: Corpus) -> None:
    """Bool within Bool, less one word, against Lucene and Lance."""
    kinds: Any = "and-of-ors", "or-of-ands"
    queries = []
    for name in ("game", "marco"):
        texts = [text for text in query_texts(f"{name}-or", run.half) if len(text.split()) > 1]
        queries += [Workload(f"{name} {kind}", kind, texts[:_QUERIES]) for kind in kinds]
    _compare(run, "Nested Bool", corpus, queries)


def _compare(run: Run, title: str, corpus: Corpus, queries: Sequence[Workload]) -> None:
    certa = _Certa(text_collection(run, corpus))
    prices = corpus.table(["price"])["price"].to_numpy()
    with open_lucene(corpus, _FIELDS) as lucene:
        for workload in run.chosen(queries):
            fixed = replace(workload, texts=list(workload.texts))
            check_as_many_hits(certa, lucene, fixed)
            sample = replace(fixed, texts=fixed.texts[:_CHECKED_QUERIES])
            for line, hits in zip(sample.texts, certa.search(sample, 10), strict=True):
                if not is_top(hits, _true_scores(corpus, prices, workload.kind, line), 10):
                    raise SystemExit(f"{workload.name}: Certa differs from the oracle on {line!r}")
        engines: dict[str, Searcher] = {"Certa": certa, "Lucene": lucene}
        if run.with_lance:
            engines["Lance"] = _Lance(corpus)
        ratios = run.compare(f"{title}, {corpus.row_count:,} rows", engines, queries)
    for rival, cells in ratios.items():
        worst = min(cells, key=cells.__getitem__)
        target = 1 if rival == "Lucene" else 3
        print_target(f"over {rival}, worst cell ({worst})", cells[worst], at_least=target)


def _true_scores(corpus: Corpus, prices: Any, kind: Any, line: str) -> Any:
    text, *bounds = line.split("\t")
    if bounds:
        allowed = (prices >= int(bounds[0])) & (prices <= int(bounds[1]))
        return true_scores(corpus, kind, text) * allowed
    inner: Any = "or" if kind == "and-of-ors" else "and"
    first, second = (true_scores(corpus, inner, " ".join(half)) for half in _halves(text))
    allowed = true_scores(corpus, "or", _UNWANTED) == 0
    if kind == "and-of-ors":
        allowed &= np.minimum(first, second) > 0
    return (first + second) * allowed


def _halves(text: str) -> tuple[list[str], list[str]]:
    words = text.split()
    return words[: len(words) // 2], words[len(words) // 2 :]
