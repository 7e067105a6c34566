"""The sections that time searches."""

import statistics
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import faiss

from benchmarks.data import Half
from benchmarks.report import print_table, print_target
from benchmarks.timing import abba, one_core
from benchmarks.vectors import contender
from benchmarks.vectors.peers import FaissHnsw, FaissIvf, Lance, Peer, Scann
from benchmarks.vectors.plots import Curves, plot_curves
from benchmarks.vectors.scann_process import scann_process
from benchmarks.vectors.sets import (
    LOTS,
    SETS,
    Matrix,
    Search,
    VectorSet,
    Workload,
    mean_recall,
    run,
)
from benchmarks.vectors.sweep import Sweep

RECALLS = (0.9, 0.95, 0.99)
_TARGET_RECALLS = (0.95, 0.99)
_SHARES = (1, 0.5, 0.05, 0.01, 0.0001)
_PEERS = (Scann, FaissHnsw, FaissIvf)
# For searches that take milliseconds.
_FEW_QUERIES = 100
# Its graphs take too long to build on the larger sets.
_LANCE_BEST = {
    "fashion-mnist": ("IVF_SQ", "IVF_RQ", "IVF_HNSW_SQ"),
    "word-vectors": ("IVF_SQ",),
    "passages": ("IVF_RQ",),
}
_KINDS = {
    "IVF_FLAT": ("none", "flat"),
    "IVF_SQ": ("sq", "flat"),
    "IVF_PQ": ("pq", "flat"),
    "IVF_RQ": ("rq", "flat"),
    "IVF_HNSW_FLAT": ("none", "hnsw"),
    "IVF_HNSW_SQ": ("sq", "hnsw"),
    "IVF_HNSW_PQ": ("pq", "hnsw"),
}


def _race(searches: Mapping[str, Search], workload: Workload, *pids: int) -> dict[str, float]:
    """Return each search's microseconds a query, on a core that the processes `pids` share."""

    def seconds_of(search: Search) -> float:
        return run(search, workload.queries).seconds

    passes = {name: partial(seconds_of, search) for name, search in searches.items()}
    with one_core(*pids):
        for search in searches.values():
            search(workload.queries[:20])
        seconds = abba(passes)
    return {name: 1e6 * each / len(workload.queries) for name, each in seconds.items()}


def _tuned(
    peers: Sequence[Peer], workload: Workload, recall: float, *, singly: bool = False
) -> dict[str, tuple[Search, float]]:
    """Return each peer's fastest search that reaches the recall, and the recall that it has."""
    tuned = {}
    for peer in peers:
        if peer.is_left_out:
            continue
        if trial := Sweep(peer, workload).best(recall):
            make = peer.single if singly else peer.batch
            tuned[peer.name] = make(workload.k, trial.width, trial.rerank), trial.recall
    return tuned


def _against_peers(
    data: VectorSet, half: Half, recalls: Sequence[float], curves: Curves, *, singly: bool
) -> list[list[object]]:
    """Return a table row for each recall. Its last two cells are Certa's speed-ups."""
    workload, peers = data.workload(half, 10), [kind(data) for kind in _PEERS]
    rows: list[list[object]] = []
    for asked in recalls:
        make = contender.single if singly else contender.batch
        certa = make(contender.collection_of(data), 10, recall=asked)
        got = workload.recall(certa)
        equal = _tuned(peers, workload, got, singly=singly)
        enough = _tuned(peers, workload, min(asked, got), singly=singly)
        entrants = {"Certa": (certa, got), **equal, **{f"{n}*": e for n, e in enough.items()}}
        searches = {name: search for name, (search, _) in entrants.items()}
        micros = _race(searches, workload, scann_process().pid)
        for name, (_, recall) in entrants.items():
            curves.setdefault(name.rstrip("*"), []).append((recall, 1e6 / micros[name]))
        best = [min(micros[name] for name in equal), min(micros[f"{name}*"] for name in enough)]
        figures = [micros.get(name, "-") for name in ("Certa", *(peer.name for peer in peers))]
        rows.append(
            [data.name, asked, f"{got:.3f}", *figures, *(x / micros["Certa"] for x in best)]
        )
    return rows


def _print_speed_ups(title: str, rows: list[list[object]]) -> list[float]:
    names = [kind.name for kind in _PEERS]
    header = ["Set", "Asked", "Got", "Certa", *names, "Speed-up", "Peers at asked"]
    print_table(f"{title}: microseconds a query at equal recall@10", header, rows)
    return [float(str(row[-1])) for row in rows if row[1] in _TARGET_RECALLS]


def batches(half: Half, plots: Path | None) -> None:
    rows = []
    for data in SETS.values():
        curves: Curves = {}
        rows += _against_peers(data, half, RECALLS, curves, singly=False)
        if plots:
            plot_curves(data.name, curves, plots / f"vectors-{data.name}.svg")
    ratios = _print_speed_ups("search_batch", rows)
    print_target("geometric mean, peers at asked", statistics.geometric_mean(ratios), at_least=2)
    print_target("worst cell, peers at asked", min(ratios), at_least=1)


def singles(half: Half) -> None:
    rows = _against_peers(SETS["passages"], half, _TARGET_RECALLS, {}, singly=True)
    print_target("worst cell, peers at asked", min(_print_speed_ups("search", rows)), at_least=2)


def _against_lance(
    data: VectorSet, kinds: Sequence[str], workload: Workload, **options: str
) -> list[object]:
    certa = contender.single(contender.collection_of(data, None, **options), workload.k)
    got = workload.recall(certa)
    tuned = _tuned([Lance(data, kind) for kind in kinds], workload, min(got, 0.95))
    micros = _race({"Certa": certa, **{name: each for name, (each, _) in tuned.items()}}, workload)
    if not tuned:
        return [workload.k, f"{got:.3f}", micros["Certa"], "-", "-", "-"]
    best = min(tuned, key=micros.__getitem__)
    return [
        workload.k,
        f"{got:.3f}",
        micros["Certa"],
        best,
        micros[best],
        micros[best] / micros["Certa"],
    ]


def _print_lance(title: str, rows: list[list[object]], at_least: float) -> None:
    header = ["", "k", "Recall", "Certa", "Lance's index", "Lance", "Speed-up"]
    print_table(f"{title}: microseconds a search() at recall 0.95", header, rows)
    print_target(
        "worst cell", min(float(str(row[-1])) for row in rows if row[-1] != "-"), at_least=at_least
    )


def lance(half: Half) -> None:
    rows = [
        [name, *_against_lance(data, _LANCE_BEST[name], data.workload(half, 10, _FEW_QUERIES))]
        for name, data in SETS.items()
    ]
    _print_lance("The default index", rows, at_least=10)


def kinds(half: Half) -> None:
    data, rows = SETS["fashion-mnist"], []
    for kind, (quantizer, sub_index) in _KINDS.items():
        for k in 10, 100:
            workload = data.workload(half, k, _FEW_QUERIES)
            figures = _against_lance(
                data, [kind], workload, quantizer=quantizer, sub_index=sub_index
            )
            rows.append([f"{quantizer}, {sub_index}", *figures])
    _print_lance("Each kind of index on fashion-mnist", rows, at_least=1)


def exact(half: Half) -> None:
    rows, ratios = [], []
    for data in SETS.values():
        collection, metric = contender.collection_of(data), int(data.metric == "l2")
        flat = faiss.IndexFlat(data.base.shape[1], metric)
        flat.add(data.base)
        # FAISS multiplies matrices only from 128,000 query values on, so the batch is that large.
        for how, count, make in ("singly", 8, contender.single), ("batch", 500, contender.batch):
            workload, certa = data.workload(half, 10, count), make(collection, 10, exact=True)
            assert workload.recall(certa) > 0.97  # the stored answers break ties their own way
            peer = partial(_search_flat, flat, 1 if how == "singly" else count)
            micros = _race({"Certa": certa, "FAISS": peer}, workload)
            ratios.append(micros["FAISS"] / micros["Certa"])
            rows.append([data.name, how, *micros.values(), ratios[-1]])
    header = ["Set", "Calls", "Certa", "FAISS flat", "Speed-up"]
    print_table("exact=True: microseconds a query", header, rows)
    print_target("worst cell", min(ratios), at_least=1)


def _search_flat(index: faiss.Index, together: int, queries: Matrix) -> None:
    for start in range(0, len(queries), together):
        index.search(queries[start : start + together], 10)


def scaling(half: Half) -> None:
    data, searches, recalls = SETS["passages"], {}, []
    workload = data.workload(half, 10)
    for rows in 100_000, 300_000, None:
        collection = contender.collection_of(data, rows)
        search = searches[f"{rows or len(data.base):,}"] = contender.batch(collection, 10)
        answers = contender.batch(collection, 10, exact=True)(workload.queries)
        recalls.append(f"{mean_recall(search(workload.queries), answers):.3f}")
    micros = _race(searches, workload)
    table = zip(micros, recalls, micros.values(), strict=True)
    print_table("passages: search_batch by size", ["Rows", "Recall@10", "Microseconds"], table)


def options(half: Half) -> None:
    """Time single searches under cached filters, for many hits, and within a distance."""
    data = SETS["passages"]
    collection, workload = contender.collection_of(data), data.workload(half, 10, _FEW_QUERIES)
    cases: dict[str, dict[str, Any]] = {
        "k=10": {"k": 10},
        **{f"{100 * share:g}% allowed": {"k": 10, "where": _where(share)} for share in _SHARES[1:]},
        "k=100": {"k": 100},
        "k=1000": {"k": 1000},
        "k=1000, max_distance=0.4": {"k": 1000, "max_distance": 0.4},
    }
    searches = {name: contender.single(collection, **case) for name, case in cases.items()}
    micros, rows = _race(searches, workload), []
    for name, case in cases.items():
        exact = contender.batch(collection, exact=True, **case)(workload.queries)
        got = mean_recall(searches[name](workload.queries), exact)
        rows.append([name, f"{got:.3f}", micros[name], micros[name] / micros["k=10"]])
    print_table("passages: search()", ["", "Recall", "Microseconds", "Over k=10"], rows)
    filtered = (micros[f"{share}% allowed"] for share in (50, 1, 0.01))
    print_target("50%, 1% or 0.01% allowed, over all", max(filtered) / micros["k=10"], at_most=3)


def _where(share: float) -> str | None:
    return f"lot < {round(share * LOTS)}" if share < 1 else None


def recall(half: Half) -> None:
    rows, shortfalls = [], []
    for data in SETS.values():
        collection, queries = contender.collection_of(data), data.workload(half, 10).queries
        for share in _SHARES:
            where = _where(share)
            answers, cells = contender.batch(collection, 100, where, exact=True)(queries), []
            for k in 10, 100:
                for asked in RECALLS:
                    found = contender.batch(collection, k, where, recall=asked)(queries)
                    cells.append(mean_recall(found, [each[:k] for each in answers]))
                    shortfalls.append(asked - cells[-1])
            rows.append([data.name, f"{100 * share:g}%", *(f"{cell:.3f}" for cell in cells)])
    header = ["Set", "Allowed", *(f"k={k}, {asked}" for k in (10, 100) for asked in RECALLS)]
    print_table("Recall reached, by k and the recall asked for", header, rows)
    print_target("largest shortfall", max(shortfalls), at_most=0.01, unit="")
