"""The query sets, in a form that every engine can run."""

import random
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import NDArray

from benchmarks.data import Half, half_of, query_texts
from benchmarks.text.corpora import PASSAGES, scifact_claims

type Kind = Literal["or", "and", "phrase", "multi", "fuzzy1", "fuzzy2"]

KS = 10, 100
FIELD_BOOSTS = {"title": 2.0, "body": 1.0}
# The default of both Certa and Lucene. A fuzzy query is one word, so each gives it all of these.
MAX_EXPANSIONS = 50
_SEED = 42


@dataclass(frozen=True)
class Workload:
    """Queries of one kind. They search `body`, except "multi", which searches FIELD_BOOSTS."""

    name: str
    kind: Kind
    texts: Sequence[str]


class Hits(NamedTuple):
    keys: NDArray[Any]
    scores: NDArray[Any]


class Searcher(Protocol):
    def search(self, workload: Workload, k: int) -> list[Hits]: ...

    def seconds(self, workload: Workload, k: int) -> float:
        """Time one pass over the workload: query text in, keys and scores out."""


def six_sets(half: Half) -> list[Workload]:
    return [
        Workload("game OR", "or", query_texts("game-or", half)),
        Workload("game AND", "and", query_texts("game-and", half)),
        Workload("game phrase", "phrase", query_texts("game-phrase", half)),
        Workload("marco OR", "or", query_texts("marco-or", half)),
        Workload("spans AND", "and", query_texts("spans", half)),
        Workload("spans phrase", "phrase", query_texts("spans", half)),
    ]


def multi_match(half: Half) -> list[Workload]:
    return [
        Workload("game MultiMatch", "multi", query_texts("game-or", half)),
        Workload("marco MultiMatch", "multi", query_texts("marco-or", half)),
    ]


def fuzzy(half: Half) -> list[Workload]:
    """Query words of five letters or more, with one or two seeded typing errors."""
    rng = random.Random(_SEED)
    words = [word for word in _query_words() if len(word) >= 5 and word.isalpha()][:400]
    once = [misspelt(word, rng) for word in words]
    twice = [misspelt(word, rng) for word in once]
    return [
        Workload("1 edit", "fuzzy1", half_of(once, half)),
        Workload("2 edits", "fuzzy2", half_of(twice, half)),
    ]


def one_word(half: Half) -> Workload:
    return Workload("one word", "or", half_of(_query_words()[:1000], half))


def thirty_words(half: Half) -> Workload:
    """The openings of passages, as a search for similar ones would send them."""
    bodies = next(PASSAGES.batches(["body"]))["body"].to_pylist()
    passages = ([w for w in body.lower().split() if w.isascii() and w.isalpha()] for body in bodies)
    texts = [" ".join(words[:30]) for words in passages if len(words) >= 30]
    return Workload("30 words", "or", half_of(texts[:200], half))


def scifact(half: Half) -> Workload:
    return Workload("SciFact claims", "or", half_of(list(scifact_claims().values()), half))


def _query_words() -> list[str]:
    """The distinct words of the real queries, in seeded order."""
    texts = *query_texts("game-or", "all"), *query_texts("marco-or", "all")
    words = sorted({word for text in texts for word in text.split()})
    random.Random(_SEED).shuffle(words)
    return words


def misspelt(word: str, rng: random.Random) -> str:
    at, letter = rng.randrange(len(word) - 1), rng.choice(string.ascii_lowercase)
    head, first, second, tail = word[:at], word[at], word[at + 1], word[at + 2 :]
    dropped, added = second, letter + first + second
    replaced, swapped = letter + second, second + first
    slips = [slip for slip in (dropped, added, replaced, swapped) if slip != first + second]
    return head + rng.choice(slips) + tail
