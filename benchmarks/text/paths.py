"""Certa against itself: what each fast path gains, and how often the certificate holds."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import geometric_mean

import numpy as np

from benchmarks.report import print_table, print_target
from benchmarks.text import workloads
from benchmarks.text.corpora import PASSAGES
from benchmarks.text.embedded import Batched, Without, queries
from benchmarks.text.rivals import BODY, TITLE_AND_BODY
from benchmarks.text.run import Run
from benchmarks.text.workloads import Workload
from certa_client import Certificate, Collection

# Fewer tied queries than this give a time that is mostly the cost of the call.
_MIN_TIED_QUERIES = 10


def bulk(run: Run) -> None:
    """Bulk conjunctions against the classic loop (CERTA_FTS_BULK_AND=0)."""
    collection = run.collection(PASSAGES, BODY)
    engines = {"bulk": Batched(collection), "classic": Without(collection, "bulk_and")}
    for workload in run.chosen(workloads.six_sets(run.half)):
        if workload.name.startswith("spans"):
            _check_identical(engines, workload, run)
            gains = run.compare("Conjunctions", engines, [workload])["classic"]
            target = 1.9 if workload.kind == "and" else 1.7
            print_target(f"bulk, {workload.name}", geometric_mean(gains.values()), at_least=target)


def certificate(run: Run) -> None:
    """The certificate path against the exact scorer alone (CERTA_FTS_CERTIFICATE=0)."""
    collection = run.collection(PASSAGES, TITLE_AND_BODY)
    engines = {"certificate": Batched(collection), "exact": Without(collection, "certificate")}
    for workload in _certified(run):
        _check_identical(engines, workload, run)
    gains = run.compare("Certificate", engines, _certified(run))["exact"]
    print(f"- over the exact scorer, geometric mean: {geometric_mean(gains.values()):.2f}x")
    print_target("over the exact scorer, worst cell", min(gains.values()), at_least=1)


def ties(run: Run) -> None:
    """Queries that tie at the boundary, against their probe alone."""
    collection = run.collection(PASSAGES, TITLE_AND_BODY)
    engines = {"probe": Without(collection, "settle_ties"), "settled": Batched(collection)}
    costs: list[float] = []
    for k in run.ks:
        tied = [_tied(collection, workload, k) for workload in _certified(run)]
        enough = [workload for workload in tied if len(workload.texts) >= _MIN_TIED_QUERIES]
        costs += replace(run, ks=[k]).compare("Ties", engines, enough)["settled"].values()
    print(f"- settling a tie, geometric mean: {geometric_mean(costs):.2f}x")
    print_target("settling a tie, worst cell", max(costs), at_most=1.25)


def census(run: Run) -> None:
    """How the certificate's attempts end."""
    collection = run.collection(PASSAGES, TITLE_AND_BODY)
    rows = []
    for workload in _certified(run):
        for k in run.ks:
            each = _certificates(collection, workload, k)
            total = Certificate(*map(sum, zip(*each, strict=True)))
            with_fallback = sum(certificate.fallbacks > 0 for certificate in each)
            rows.append([f"{workload.name}, k={k}", len(each), *total[:4], with_fallback])
    header = ["Set", "Queries", "Attempts", "Strict", "Exhaustive", "Fallbacks", "With a fallback"]
    print_table("Certificate census", header, rows)


def _certified(run: Run) -> list[Workload]:
    every = *workloads.six_sets(run.half), *workloads.multi_match(run.half)
    return run.chosen([workload for workload in every if workload.kind != "phrase"])


def _certificates(collection: Collection, workload: Workload, k: int) -> list[Certificate]:
    return [hits.certificate for hits in collection.search_batch(queries(workload), k, select=[])]


def _tied(collection: Collection, workload: Workload, k: int) -> Workload:
    outcomes = zip(workload.texts, _certificates(collection, workload, k), strict=True)
    return replace(workload, texts=[text for text, outcome in outcomes if outcome.fallbacks])


def _check_identical(engines: Mapping[str, Batched], workload: Workload, run: Run) -> None:
    for k in run.ks:
        answers = [engine.search(workload, k) for engine in engines.values()]
        for text, first, second in zip(workload.texts, *answers, strict=True):
            if not all(map(np.array_equal, first, second, strict=True)):
                raise SystemExit(f"the two paths differ on {text!r} ({workload.name}, k={k})")
