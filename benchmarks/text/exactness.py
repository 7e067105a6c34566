"""Whether the answers are right: against brute force, pylance, and people's judgements."""

import subprocess
import tempfile
import urllib.request
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.data import data_path
from benchmarks.report import print_table, print_target
from benchmarks.server import CERTA, running_server
from benchmarks.text import workloads
from benchmarks.text.corpora import PASSAGES, SCIFACT, scifact_claims, scifact_judgements
from benchmarks.text.embedded import Batched, queries
from benchmarks.text.lance_peer import Lance
from benchmarks.text.rivals import BODY, TITLE_AND_BODY
from benchmarks.text.run import Run, wrong_cases
from certa_client import Certificate, Collection, Hits, Match, Nearest, TextIndex, connect


def exact(run: Run) -> None:
    """250 MultiMatch queries, and 100 of each other set, against the brute-force oracle."""
    certa = Batched(run.collection(PASSAGES, TITLE_AND_BODY))
    game, marco = workloads.multi_match(run.half)
    multi = replace(game, name="MultiMatch", texts=[*game.texts[:125], *marco.texts[:125]])
    others = [replace(w, texts=w.texts[:100]) for w in workloads.six_sets(run.half)]
    print()
    for workload in run.chosen([multi, *others]):
        cases = len(workload.texts) * len(run.ks)
        wrong = wrong_cases(certa, PASSAGES, workload, run.ks)
        what = f"{workload.name} cases that equal the oracle"
        print_target(what, cases - len(wrong), at_least=cases, unit="")
        for text, k in wrong[:5]:
            print(f"  - differs: {text!r}, k={k}")


def lance_scores(run: Run) -> None:
    """The scores of the six query sets, rank by rank, against pylance's."""
    engines = Batched(run.collection(PASSAGES, BODY)), Lance(PASSAGES, BODY)
    print()
    for workload in run.chosen(workloads.six_sets(run.half)):
        worst = 0.0
        for ours, theirs in zip(*(engine.search(workload, 10) for engine in engines), strict=True):
            same_count = len(ours.scores) == len(theirs.scores)
            gap = np.abs(ours.scores / theirs.scores - 1).max(initial=0) if same_count else np.inf
            worst = max(worst, gap)
        what = f"{workload.name}, largest relative difference from pylance"
        print_target(what, worst, at_most=1e-5, unit="")


def relevance(run: Run) -> None:
    """nDCG@10 on SciFact's test claims, with English stemming and stop words."""
    claims, judgements = scifact_claims(), scifact_judgements()
    rows, index = SCIFACT.table(["paper", "body"]), TextIndex("body", language="english")
    with tempfile.TemporaryDirectory() as folder, connect(folder) as database:
        papers = database.create_collection("scifact", rows, "paper", [index])
        rankings = papers.search_batch([Match(claims[c], "body") for c in judgements], select=[])
    print()
    print_target("SciFact nDCG@10", mean_ndcg(rankings, judgements), at_least=0.67, unit="")


def mean_ndcg(rankings: Sequence[Hits], judgements: Mapping[str, Mapping[str, int]]) -> float:
    discounts = 1 / np.log2(np.arange(10) + 2)
    ndcg = []
    for hits, grades in zip(rankings, judgements.values(), strict=True):
        found = [grades.get(paper, 0) for paper in hits.keys]
        ideal = sorted(grades.values(), reverse=True)[:10]
        ndcg.append((found @ discounts[: len(found)]) / (ideal @ discounts[: len(ideal)]))
    return float(np.mean(ndcg))


def served(run: Run) -> None:
    """`certa load` of the corpus and its vectors into a server, then every query over gRPC."""
    vectors = data_path("vectors/passages")
    with tempfile.TemporaryDirectory() as folder, running_server(Path(folder)) as server:
        load = [*CERTA, "load", "passages", str(PASSAGES.path), str(vectors / "base.npy")]
        indexes = ["--text", "title", "--text", "body", "--vector", "embedding:cosine"]
        subprocess.run([*load, "--key", "id", *indexes, "--target", server.target], check=True)
        with connect(server.target) as database:
            passages = database.collection("passages")
            reported = _answer_text_queries(passages)
            recall = _recall(passages, vectors)
        counted = _certificate_counters(server.metrics_url)
    rows = [["In the responses", *reported], ["At /metrics", *counted]]
    print_table("The certificate's counts", ["Where", *Certificate._fields], rows)
    if counted != reported:
        raise SystemExit("/metrics does not agree with the responses")
    print_target("vector recall@10 by default", recall, at_least=0.95, unit="")


def _answer_text_queries(passages: Collection) -> Certificate:
    rows, certificates = [], []
    for workload in (*workloads.six_sets("all"), *workloads.multi_match("all")):
        answers = [passages.search(query, select=["title"]) for query in queries(workload)]
        rows.append([workload.name, len(answers), sum(map(len, answers))])
        certificates += [hits.certificate for hits in answers]
    print_table(f"Over gRPC, on {passages.count():,} rows", ["Set", "Queries", "Hits"], rows)
    return Certificate(*map(sum, zip(*certificates, strict=True)))


def _recall(passages: Collection, vectors: Path) -> float:
    nearest = [Nearest(vector, "embedding") for vector in np.load(vectors / "queries.npy")]
    answers = zip(
        passages.search_batch(nearest, select=[]), np.load(vectors / "neighbors.npy"), strict=True
    )
    return float(np.mean([np.isin(true[:10], hits.keys).mean() for hits, true in answers]))


def _certificate_counters(metrics_url: str) -> Certificate:
    with urllib.request.urlopen(metrics_url) as response:
        families = text_string_to_metric_families(response.read().decode())
    values = {sample.name: sample.value for family in families for sample in family.samples}
    names = (f"wand_exactness_certificate_{field}_total" for field in Certificate._fields)
    return Certificate(*(int(values[name]) for name in names))
