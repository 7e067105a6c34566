"""What each feature adds to a search, one embedded `search()` call at a time."""

import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.data import data_path, half_of, query_texts
from benchmarks.features.catalogue import (
    PRICES,
    SHARES,
    price_filter,
    text_collection,
    vector_collection,
)
from benchmarks.report import print_table, print_target
from benchmarks.text.corpora import Corpus
from benchmarks.text.run import Run
from benchmarks.timing import abba, one_core, timed
from certa_client import Boost, Collection, Hybrid, Match, MultiMatch, Nearest
from certa_model.cursor import DEFAULT_HYBRID_DEPTH, DEFAULT_NEAREST_DEPTH

_QUERIES = 100
_PAGES = 2, 10, 50
_RANKED_AGAIN = "Nearest, ranked again for a later page on another worker"
_rng = random.Random(42)
# Takes the number of a query, and does one call's work.
Work = Callable[[int], object]


def text_features(run: Run, corpus: Corpus) -> None:
    """Highlights, facets, sorting, groups, pages and the other kinds of text query."""
    docs, texts = text_collection(run, corpus), query_texts("marco-or", run.half)[:_QUERIES]
    search = partial(docs.search, select=[])
    plain = [Match(text, "body") for text in texts]
    fields = {"title": 2.0, "body": 1.0}

    def given(**options: Any) -> Work:
        return lambda n: search(plain[n], **options)

    micros = _measure(
        run,
        f"MS MARCO questions, {corpus.row_count:,} rows",
        {
            "keys and scores": given(),
            "title and body fetched": given(select=["title", "body"]),
            "fetched and highlighted": given(select=["title", "body"], highlight=["body"]),
            "explained": given(explain=True),
            **{f"page {number}": _page(docs, plain, number) for number in _PAGES},
            "exact total": given(total=True),
            "facet on source": given(facets=["source"]),
            "sorted by price": given(sort="price"),
            "best hit per document": given(group_by="document"),
            "best hit per source": given(group_by="source"),
            "count": lambda n: docs.count(plain[n]),
            "MultiMatch": lambda n: search(MultiMatch(texts[n], fields)),
            "MultiMatch, combined": lambda n: search(MultiMatch(texts[n], fields, combined=True)),
            "plain string": lambda n: search(texts[n]),
            "plain string with operators": lambda n: search(_with_operators(texts[n])),
            "prefix": lambda n: search(Match(texts[n][:-2], "body", prefix=True)),
            "minimum_should_match=3": lambda n: search(
                Match(texts[n], "body", minimum_should_match=3)
            ),
            "Boost": lambda n: search(Boost(plain[n], Match("not", "body"))),
            "no query, new filter": lambda n: search(where=_fresh_filter(0.01)),
            "no query, sorted, facet": lambda n: search(sort="price", facets=["source"]),
        },
    )
    base = "keys and scores"
    _print_ratio("fetching and highlighting", micros, "fetched and highlighted", base, 2)
    for number in _PAGES:
        _print_ratio(f"page {number} over page 1", micros, f"page {number}", base, 2)


def vector_features(run: Run, corpus: Corpus) -> None:
    """Nearest under a cached filter, Hybrid, and their pages."""
    docs, texts = vector_collection(run, corpus), query_texts("marco-or", run.half)[:_QUERIES]
    vectors = half_of(np.load(data_path("vectors/passages/queries.npy")), run.half)
    search = partial(docs.search, select=[])
    nearest = [Nearest(vector, "embedding") for vector in vectors[:_QUERIES]]
    matches = [Match(text, "body") for text in texts]
    hybrids = [Hybrid(legs) for legs in zip(matches, nearest, strict=True)]
    filters = {f"Nearest, {100 * s:g}%": price_filter(0, int(s * PRICES)) for s in SHARES}
    micros = _measure(
        run,
        f"Vectors and Hybrid, {corpus.row_count:,} rows",
        {
            "Nearest": lambda n: search(nearest[n]),
            **{
                name: partial(lambda where, n: search(nearest[n], where=where), where)
                for name, where in filters.items()
            },
            _RANKED_AGAIN: lambda n: [search(nearest[n], k) for k in (10, DEFAULT_NEAREST_DEPTH)],
            "Nearest, page 10": _page(docs, nearest, 10),
            "both legs of a Hybrid": lambda n: [
                search(leg, DEFAULT_HYBRID_DEPTH) for leg in hybrids[n].queries
            ],
            "Hybrid": lambda n: search(hybrids[n]),
            "Hybrid, page 10": _page(docs, hybrids, 10),
        },
    )
    for name, where in filters.items():
        _print_ratio(f"{name} over unfiltered", micros, name, "Nearest", 3)
        print_target(f"{name}, recall@10", _recall(docs, vectors, where), at_least=0.95, unit="")
    _print_ratio("Hybrid over its legs", micros, "Hybrid", "both legs of a Hybrid", 1.2)
    _print_ratio("Nearest, a later page elsewhere over page 1", micros, _RANKED_AGAIN, "Nearest", 2)
    for name in ("Nearest", "Hybrid"):
        _print_ratio(f"{name}, page 10 over page 1", micros, f"{name}, page 10", name, 2)


def _measure(run: Run, title: str, features: Mapping[str, Work]) -> dict[str, float]:
    passes = {
        name: timed(partial(lambda work: list(map(work, range(_QUERIES))), work))
        for name, work in features.items()
        if run.only.search(name)
    }
    with one_core():
        for warming_pass in passes.values():
            warming_pass()
        seconds = abba(passes, rounds=run.rounds)
    micros = {name: 1e6 * spent / _QUERIES for name, spent in seconds.items()}
    print_table(f"{title}: mean microseconds a call, k=10", ["Feature", "Time"], micros.items())
    return micros


def _print_ratio(what: str, micros: Mapping[str, float], name: str, base: str, most: float) -> None:
    if {name, base} <= micros.keys():
        print_target(what, micros[name] / micros[base], at_most=most)


def _page(docs: Collection, queries: Sequence[Any], number: int) -> Work:
    """Turn the pages before it now. A query with too few hits times the page after its last."""
    cursors = []
    for query in queries:
        cursor = None
        for _ in range(number - 1):
            cursor = docs.search(query, select=[], after=cursor).cursor or cursor
        cursors.append(cursor)
    return lambda n: docs.search(queries[n], select=[], after=cursors[n])


def _with_operators(text: str) -> str:
    *words, last = text.split()
    return f'"{" ".join(words[:2])}" {" ".join(words[2:])} +{last} -not'


def _fresh_filter(share: float) -> str:
    lowest = _rng.randrange(int(PRICES * (1 - share)))
    return price_filter(lowest, lowest + int(share * PRICES))


def _recall(docs: Collection, vectors: Any, where: str) -> float:
    found, true = (
        docs.search_batch([Nearest(v, "embedding", exact=exact) for v in vectors], 10, where, [])
        for exact in (False, True)
    )
    pairs = list(zip(found, true, strict=True))
    return sum(np.isin(t.keys, f.keys).sum() for f, t in pairs) / max(1, sum(map(len, true)))
