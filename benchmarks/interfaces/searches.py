"""The searches that are timed: every kind of query, and every option."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from benchmarks.features.catalogue import PRICES
from benchmarks.text.workloads import FIELD_BOOSTS
from certa_client import Bool, Boost, Hybrid, Match, MultiMatch, Nearest, Phrase
from certa_model.queries import Query

_UNWANTED = Match("not", "body")
_rng = random.Random(7)


@dataclass(frozen=True)
class Search:
    name: str
    # One of the stage's query sets.
    inputs: str
    query: Callable[[Any], Query]
    # A kind of query and an option as the Lucene peer names them, or one of FAISS's indexes.
    peer: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    collection: str = "shop"
    # Each call gets a range of prices, not seen before, that allows this share of the rows.
    share: float | None = None
    pages: int = 1

    @property
    def k(self) -> int:
        return int(self.options.get("k", 10))

    @property
    def is_batchable(self) -> bool:
        """The queries of a batch or a stream share one filter and one cursor."""
        return self.share is None and self.pages == 1

    def new_prices(self) -> tuple[int, int]:
        width = int((self.share or 0) * PRICES)
        lowest = _rng.randrange(PRICES - width)
        return lowest, lowest + width


def _halves(outer: str, inner: Any, text: str) -> Bool:
    words = text.split()
    halves = words[: len(words) // 2], words[len(words) // 2 :]
    clauses: Any = {outer: [Match(" ".join(half), "body", inner) for half in halves]}
    return Bool(must_not=[_UNWANTED], **clauses)


def _operators(text: str) -> str:
    first, second, third, *rest = text.split()
    return f'"{first} {second}" +{third} {" ".join(rest)} -not'


def _hybrid(fusion: Any, both: tuple[str, Any]) -> Hybrid:
    return Hybrid([_any(both[0]), _near(both[1])], fusion)


_any = partial(Match, field="body")
_all = partial(_any, operator="and")
_phrase = partial(Phrase, field="body")
_multi = partial(MultiMatch, fields=FIELD_BOOSTS)
_near = partial(Nearest, field="embedding")
_TEXTS = ["title", "body"]
_ONE_PERCENT = {"where": f"price < {PRICES // 100}"}

SEARCHES = [
    Search("OR, claims", "claims", _any, "or"),
    Search("OR, titles", "titles", _any, "or"),
    Search("OR, common words", "common", _any, "or"),
    Search("OR, other languages", "foreign", _any, "or", collection="foreign"),
    Search("OR, string keys", "titles", _any, "or/sku", collection="skus"),
    Search("OR, k=1000", "claims", _any, "or", {"k": 1000}),
    Search("Any 3 words", "claims", partial(_any, minimum_should_match=3), "any3"),
    Search("AND, titles", "titles", _all, "and"),
    Search("AND, common words", "common", _all, "and"),
    Search("Phrase, titles", "titles", _phrase, "phrase"),
    Search("Phrase, common words", "common", _phrase, "phrase"),
    Search("Phrase, other languages", "foreign", _phrase, "phrase", collection="foreign"),
    Search("Phrase, slop 2", "titles", partial(_phrase, slop=2), "slop2"),
    Search("MultiMatch", "titles", _multi, "multi"),
    Search("MultiMatch, k=1000", "claims", _multi, "multi", {"k": 1000}),
    Search("MultiMatch, combined", "titles", partial(_multi, combined=True), "combined"),
    Search("Fuzzy, 1 edit", "misspelt", partial(_any, fuzziness=1), "fuzzy1"),
    Search("Fuzzy, 2 edits", "misspelt", partial(_any, fuzziness=2), "fuzzy2"),
    Search(
        "Fuzzy, lexicographic",
        "misspelt",
        partial(_any, fuzziness=2, expansion="lexicographic"),
        "fuzzy2",
    ),
    Search("Fuzzy phrase", "titles", partial(_phrase, fuzziness="auto")),
    Search("Prefix", "unfinished", partial(_any, prefix=True), "prefix"),
    Search("wand_factor=1.5", "claims", partial(_any, wand_factor=1.5)),
    Search("AND of ORs", "long titles", partial(_halves, "must", "or"), "and-of-ors"),
    Search("OR of ANDs", "long titles", partial(_halves, "should", "and"), "or-of-ands"),
    Search("Boost", "titles", lambda text: Boost(_any(text), _UNWANTED), "boost"),
    Search("Plain string", "titles", str, "multi"),
    Search("String with operators", "long titles", _operators, "operators"),
    Search("New filter, 50%", "titles", _any, "or", share=0.5),
    Search("New filter, 1%", "titles", _any, "or", share=0.01),
    Search("New filter, 0.01%", "titles", _any, "or", share=0.0001),
    Search("New filter alone, 1%", "titles", lambda _: None, "all", share=0.01),
    Search("Known filter, 1%", "titles", _any, None, _ONE_PERCENT),
    Search("Ten pages in turn", "titles", _any, "or/pages", pages=10),
    Search("With title and body", "titles", _any, "or/fetch", {"select": _TEXTS}),
    Search("Highlighted", "titles", _any, None, {"select": _TEXTS, "highlight": ["body"]}),
    Search("With a total", "titles", _any, "or/total", {"total": True}),
    Search("With a facet", "titles", _any, "or/facet", {"facets": ["source"]}),
    Search("Sorted", "titles", _any, "or/sort", {"sort": "price"}),
    Search("Grouped", "titles", _any, None, {"group_by": "document"}),
    Search("Explained", "titles", _any, "or/explain", {"explain": True}),
    Search("Nearest", "vectors", _near, "FAISS IVF"),
    Search("Nearest, recall 0.99", "vectors", partial(_near, recall=0.99), "FAISS IVF"),
    Search("Nearest, k=1000", "vectors", _near, "FAISS IVF", {"k": 1000}),
    Search("Nearest, exact", "vectors", partial(_near, exact=True), "FAISS flat"),
    Search("Nearest, max_distance", "vectors", partial(_near, max_distance=0.4)),
    Search("Nearest, nprobes and refine", "vectors", partial(_near, nprobes=20, refine=4)),
    Search("Nearest, known filter, 1%", "vectors", _near, None, _ONE_PERCENT),
    Search("Nearest, new filter, 50%", "vectors", _near, share=0.5),
    Search("Nearest, ten pages", "vectors", _near, pages=10),
    Search("Hybrid, by rank", "both", partial(_hybrid, "rrf")),
    Search("Hybrid, weighted", "both", partial(_hybrid, "weighted")),
]
