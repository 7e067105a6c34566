"""Query speed against Lucene and Lance."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean

import numpy as np

from benchmarks.report import print_target
from benchmarks.text import workloads
from benchmarks.text.corpora import PASSAGES, SCIFACT, SMALL, Corpus
from benchmarks.text.embedded import Batched, OneByOne
from benchmarks.text.lance_peer import Lance
from benchmarks.text.lucene import open_lucene
from benchmarks.text.run import Run
from benchmarks.text.workloads import FIELD_BOOSTS, Searcher, Workload

BODY = ["body"]
TITLE_AND_BODY = list(FIELD_BOOSTS)
# A call to Lance takes about a millisecond, so a single call is timed on fewer queries.
_SINGLE_CALLS = 100


def six_sets(run: Run) -> None:
    """The six query sets, against Lucene and Lance."""
    ratios = _against_peers(run, "Six query sets", PASSAGES, BODY, workloads.six_sets(run.half))
    print_lead_over_lucene(ratios)


def multi_match(run: Run) -> None:
    """MultiMatch on title and body, against Lucene's DisjunctionMaxQuery."""
    queries = workloads.multi_match(run.half)
    ratios = _against_peers(run, "MultiMatch", PASSAGES, TITLE_AND_BODY, queries)
    print_target("MultiMatch over Lucene, geometric mean", _mean(ratios), at_least=2)


def fuzzy(run: Run) -> None:
    """Misspelt words at 1 and 2 edits, against Lucene's FuzzyQuery."""
    queries = run.chosen(workloads.fuzzy(run.half))
    certa = Batched(run.collection(PASSAGES, BODY))
    with open_lucene(PASSAGES, BODY) as lucene:
        for workload in queries:
            check_as_many_hits(certa, lucene, workload)
        ratios = run.compare("Fuzzy", {"Certa": certa, "Lucene": lucene}, queries)["Lucene"]
    for workload in queries:
        print_target(f"{workload.name} over Lucene", _mean(ratios, workload), at_least=2)


def lengths(run: Run) -> None:
    """Queries of one word and of 30 words, against Lucene and Lance."""
    queries = run.chosen([workloads.one_word(run.half), workloads.thirty_words(run.half)])
    ratios = _against_peers(run, "Short and long queries", PASSAGES, BODY, queries)
    for workload in queries:
        print_target(f"{workload.name} over Lucene", _mean(ratios, workload), at_least=1)


def single_calls(run: Run) -> None:
    """One embedded search() call per query, against pylance."""
    every = *workloads.six_sets(run.half), *workloads.multi_match(run.half)
    queries = [Workload(w.name, w.kind, w.texts[:_SINGLE_CALLS]) for w in every]
    certa = OneByOne(run.collection(PASSAGES, TITLE_AND_BODY))
    run.check(certa, PASSAGES, queries)
    engines: dict[str, Searcher] = {"Certa": certa, "Lance": Lance(PASSAGES, TITLE_AND_BODY)}
    ratios = run.compare("Single calls", engines, queries)["Lance"]
    print_target("a single call over pylance, geometric mean", _mean(ratios), at_least=5)


def small(run: Run) -> None:
    """The six query sets on 10,000 rows, where fixed costs decide."""
    ratios = _against_peers(run, "10,000 rows", SMALL, BODY, workloads.six_sets(run.half))
    print(f"- 10,000 rows, over Lucene, geometric mean: {_mean(ratios):.2f}x")


def long_documents(run: Run) -> None:
    """SciFact's claims against its abstracts."""
    ratios = _against_peers(run, "Long documents", SCIFACT, BODY, [workloads.scifact(run.half)])
    print(f"- SciFact, over Lucene, geometric mean: {_mean(ratios):.2f}x")


def print_lead_over_lucene(ratios: Mapping[str, float]) -> None:
    print_target("over Lucene, geometric mean", _mean(ratios), at_least=2)
    worst = min(ratios, key=ratios.__getitem__)
    print_target(f"over Lucene, worst cell ({worst})", ratios[worst], at_least=1)


def _against_peers(
    run: Run, title: str, corpus: Corpus, fields: Sequence[str], queries: Sequence[Workload]
) -> dict[str, float]:
    certa = Batched(run.collection(corpus, fields))
    run.check(certa, corpus, queries)
    with open_lucene(corpus, fields) as lucene:
        engines: dict[str, Searcher] = {"Certa": certa, "Lucene": lucene}
        if run.with_lance:
            engines["Lance"] = Lance(corpus, fields)
        for workload in run.chosen(queries):
            check_as_many_hits(certa, lucene, workload)
        return run.compare(title, engines, queries)["Lucene"]


def check_as_many_hits(certa: Searcher, lucene: Searcher, workload: Workload) -> None:
    """Lucene rounds lengths, so its order differs. Doing the same work, it finds as many hits."""
    ours, theirs = ([len(hits.keys) for hits in e.search(workload, 10)] for e in (certa, lucene))
    if (same := np.mean(np.equal(ours, theirs))) < 0.95:
        raise SystemExit(f"{workload.name}: only {same:.0%} of queries have Lucene's hit count")


def _mean(ratios: Mapping[str, float], of: Workload | None = None) -> float:
    return geometric_mean(r for cell, r in ratios.items() if not of or cell.startswith(of.name))
