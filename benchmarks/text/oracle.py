"""Brute-force BM25 in NumPy and float64. It shares no code with Certa, its analyzer included."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.data import atomic
from benchmarks.text.corpora import Corpus
from benchmarks.text.workloads import FIELD_BOOSTS, Hits, Kind

_K1, _B = 1.2, 0.75
# How far a float32 sum of a few terms may lie from the float64 one, relative to it.
_ROUNDING = 1e-6
_WORD = re.compile(r"[^\W_]+")
_INVISIBLE = re.compile("[\u00ad\u200c\u200d\u2060]")
# In Thai, kana and Han, each character counts as a word.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")


def words(text: str) -> list[str]:
    if text.isascii():
        return _WORD.findall(text.lower())
    letters = unicodedata.normalize("NFD", _INVISIBLE.sub("", text))
    bare = "".join(letter for letter in letters if unicodedata.category(letter)[0] != "M")
    # Split before folding, or "4¼" would fall apart into "41" and "4".
    found = _WORD.findall(_UNSPACED.sub(r" \g<0> ", bare))
    return [unicodedata.normalize("NFKD", word).casefold() for word in found]


class Field:
    """Every word of one column, as a number, in reading order."""

    def __init__(self, folder: Path) -> None:
        vocabulary = (folder / "vocabulary.txt").read_text("utf-8").split("\n")
        self._numbers = {word: number for number, word in enumerate(vocabulary)}
        self._tokens, self._lengths, self._by_word, self._word_starts = (
            np.load(folder / f"{name}.npy", mmap_mode="r")
            for name in ("tokens", "lengths", "by_word", "word_starts")
        )
        self._row_of = np.repeat(np.arange(len(self._lengths), dtype=np.int32), self._lengths)
        self._rows_with_words = np.count_nonzero(self._lengths)

    def scores(self, kind: Kind, text: str) -> NDArray[np.float64]:
        """Return every row's score: 0 for a row that does not match."""
        query = words(text)
        scores = np.zeros(len(self._lengths))
        words_found = np.zeros(len(self._lengths), np.int16)
        mean_length = len(self._tokens) / self._rows_with_words
        for word in query:
            rows, tf = np.unique(self._row_of[self._places(word)], return_counts=True)
            idf = np.log(1 + (self._rows_with_words - len(rows) + 0.5) / (len(rows) + 0.5))
            norm = _K1 * (1 - _B + _B * self._lengths[rows] / mean_length)
            scores[rows] += idf * tf * (_K1 + 1) / (tf + norm)
            words_found[rows] += 1
        if kind == "and":
            scores[words_found < len(query)] = 0
        elif kind == "phrase":
            scores *= self._has_phrase(query)
        return scores

    def _places(self, word: str) -> NDArray[np.int32]:
        if (number := self._numbers.get(word)) is None:
            return np.empty(0, np.int32)
        return np.asarray(self._by_word[self._word_starts[number] : self._word_starts[number + 1]])

    def _has_phrase(self, query: Sequence[str]) -> NDArray[np.bool_]:
        starts = self._places(query[0])
        starts = starts[starts + len(query) <= len(self._tokens)]
        for offset, word in enumerate(query):
            starts = starts[self._tokens[starts + offset] == self._numbers.get(word, -1)]
            starts = starts[self._row_of[starts + offset] == self._row_of[starts]]
        return np.bincount(self._row_of[starts], minlength=len(self._lengths)) > 0


def true_scores(corpus: Corpus, kind: Kind, text: str) -> NDArray[np.float64]:
    if kind != "multi":
        return _field(corpus, "body").scores(kind, text)
    title, body = (_field(corpus, f).scores("or", text) * FIELD_BOOSTS[f] for f in FIELD_BOOSTS)
    return np.maximum(title, body)


def is_top(hits: Hits, scores: NDArray[np.float64], k: int) -> bool:
    """Say whether `hits` are the best k by (score descending, key ascending).

    Two rows may change places only if their true scores differ, and by less than float32 shows.
    """
    matches = np.flatnonzero(scores)
    if len(matches) > k:
        matches = matches[scores[matches] >= np.partition(scores[matches], -k)[-k]]
    best = matches[np.lexsort((matches, -scores[matches]))][:k]
    if len(hits.keys) != len(best) or len(set(hits.keys)) != len(best):
        return False
    found, expected = scores[hits.keys], scores[best]
    return bool(
        np.allclose(hits.scores, found, rtol=_ROUNDING, atol=0)
        and np.allclose(found, expected, rtol=_ROUNDING, atol=0)
        and np.array_equal(np.lexsort((hits.keys, -hits.scores)), np.arange(len(best)))
        and all(_wins_its_ties(key, hits, scores, matches) for key in hits.keys[hits.keys != best])
    )


def _wins_its_ties(
    key: int, hits: Hits, scores: NDArray[np.float64], matches: NDArray[np.intp]
) -> bool:
    ahead = matches[(scores[matches] == scores[key]) & (matches < key)]
    return bool(np.isin(ahead, hits.keys).all())


@cache
def _field(corpus: Corpus, name: str) -> Field:
    folder = corpus.index_folder("oracle", [name])
    if not folder.exists():
        with atomic(folder) as target:
            target.mkdir()
            _write_field(corpus, name, target)
    return Field(folder)


def _write_field(corpus: Corpus, name: str, folder: Path) -> None:
    numbers: dict[str, int] = defaultdict(itertools.count().__next__)
    chunks, lengths = [], list[int]()
    for batch in corpus.batches([name]):
        rows = [words(text) for text in batch[name].to_pylist()]
        lengths += map(len, rows)
        chunks.append(np.array([numbers[word] for row in rows for word in row], np.int32))
    tokens = np.concatenate(chunks)
    (folder / "vocabulary.txt").write_text("\n".join(numbers), "utf-8")
    np.save(folder / "tokens", tokens)
    np.save(folder / "lengths", lengths)
    np.save(folder / "by_word", np.argsort(tokens, kind="stable").astype(np.int32))
    np.save(folder / "word_starts", np.concatenate([[0], np.cumsum(np.bincount(tokens))]))
