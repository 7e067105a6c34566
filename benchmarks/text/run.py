"""One run of the benchmark: its options, its collections, and the comparison that it repeats."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from statistics import geometric_mean

from benchmarks.data import Half
from benchmarks.report import print_table
from benchmarks.text.corpora import Corpus
from benchmarks.text.lucene import Lucene
from benchmarks.text.oracle import is_top, true_scores
from benchmarks.text.workloads import Searcher, Workload
from benchmarks.timing import abba, one_core
from certa_client import Collection, Database, TextIndex, connect

# The least: on a fast machine the JIT compiler has done its work after about 6 s.
_JVM_WARM_UP_SECONDS = 8
# Brute force takes some milliseconds a query. The "exact" section checks many more.
_CHECKED_QUERIES = 10


@dataclass
class Run:
    half: Half
    ks: Sequence[int]
    # Only workloads whose name it matches are timed.
    only: re.Pattern[str]
    rounds: int
    with_lance: bool
    # Holds Certa's collections. One that is already there is used as it is.
    folder: Path

    @cached_property
    def database(self) -> Database:
        return connect(self.folder)

    def collection(self, corpus: Corpus, fields: Sequence[str]) -> Collection:
        name = "-".join([corpus.name, *fields])
        if name not in self.database.list_collections():
            indexes = [TextIndex(field) for field in fields]
            self.database.create_collection(name, corpus.table(fields), "id", indexes)
        return self.database.collection(name)

    def chosen(self, workloads: Sequence[Workload]) -> list[Workload]:
        return [workload for workload in workloads if self.only.search(workload.name)]

    def check(self, certa: Searcher, corpus: Corpus, workloads: Sequence[Workload]) -> None:
        """Stop unless the first queries of each workload give the oracle's hits."""
        for workload in self.chosen(workloads):
            sample = Workload(workload.name, workload.kind, workload.texts[:_CHECKED_QUERIES])
            if (wrong := wrong_cases(certa, corpus, sample, self.ks)) != []:
                raise SystemExit(f"{workload.name}: Certa differs from the oracle on {wrong}")

    def compare(
        self, title: str, engines: Mapping[str, Searcher], workloads: Sequence[Workload]
    ) -> dict[str, dict[str, float]]:
        """Print the engines' times. Return, per rival and cell, its time over the first's."""
        cells = {f"{w.name}, k={k}": (w, k) for w in self.chosen(workloads) for k in self.ks}
        if not cells:
            raise SystemExit(f"{title}: --only leaves no queries to time")
        jvms = [engine for engine in engines.values() if isinstance(engine, Lucene)]
        for jvm in jvms:
            warm_up(jvm, list(cells.values()))
        first, *rivals = engines
        ratios: dict[str, dict[str, float]] = {rival: {} for rival in rivals}
        rows = []
        with one_core(*(jvm.pid for jvm in jvms)):
            for cell, (workload, k) in cells.items():
                passes = {name: partial(e.seconds, workload, k) for name, e in engines.items()}
                for warming_pass in passes.values():
                    warming_pass()
                seconds = abba(passes, rounds=self.rounds)
                for rival in rivals:
                    ratios[rival][cell] = seconds[rival] / seconds[first]
                micros = [seconds[name] / len(workload.texts) * 1e6 for name in engines]
                rows.append([cell, *micros, *(f"{ratios[r][cell]:.2f}x" for r in rivals)])
        header = ["Queries", *engines, *(f"{rival} / {first}" for rival in rivals)]
        print_table(f"{title}: mean microseconds a query, on one core", header, rows)
        return ratios


def wrong_cases(
    certa: Searcher, corpus: Corpus, workload: Workload, ks: Sequence[int]
) -> list[tuple[str, int]]:
    """Return each (query, k) whose hits are not the oracle's."""
    answers = {k: certa.search(workload, k) for k in ks}
    wrong = []
    for number, text in enumerate(workload.texts):
        scores = true_scores(corpus, workload.kind, text)
        wrong += [(text, k) for k in ks if not is_top(answers[k][number], scores, k)]
    return wrong


def warm_up(jvm: Lucene, cells: Sequence[tuple[Workload, int]]) -> None:
    """Run the cells until their times stop falling, with a core left free for the JIT compiler."""
    passes = {str(n): partial(jvm.seconds, *cell) for n, cell in enumerate(cells)}
    earliest_end, best, falling = time.monotonic() + _JVM_WARM_UP_SECONDS, math.inf, True
    while falling or time.monotonic() < earliest_end:
        mean = geometric_mean(abba(passes, turn_seconds=0.5 / len(cells)).values())
        falling, best = mean < 0.95 * best, min(mean, best)
