"""Definitions of the indexes that a collection can have, at most one per column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from certa_model.checks import check_choice, check_integer, check_list, check_number, check_text
from certa_model.errors import InvalidArgument, shown

type Metric = Literal["l2", "cosine", "dot"]
type Quantizer = Literal["auto", "none", "sq", "pq", "rq"]
type SubIndex = Literal["flat", "hnsw"]
METRICS = get_args(Metric.__value__)

_MAX_LISTED_WORDS = 100_000


@dataclass(frozen=True, slots=True)
class TextIndex:
    """A full-text index on a column of strings, or of lists of strings.

    `language` turns on stemming and that language's stop words, which `stop_words` replaces.
    The words of each group in `synonyms` count as one word.
    """

    column: str
    language: str | None = None
    positions: bool = True
    stop_words: Sequence[str] | None = None
    synonyms: Sequence[Sequence[str]] = ()
    k1: float = 1.2
    b: float = 0.75


@dataclass(frozen=True, slots=True)
class VectorIndex:
    """An IVF index on a column of vectors.

    With `model` and `source`, clients fill the column by embedding the text column `source`.
    """

    column: str
    metric: Metric = "l2"
    quantizer: Quantizer = "auto"
    sub_index: SubIndex = "flat"
    partition_size: int | None = None
    model: str | None = None
    source: str | None = None


type Index = TextIndex | VectorIndex


def check_index(index: object) -> None:
    """Refuse a malformed definition. The engine checks it against the column."""
    if isinstance(index, TextIndex):
        _check_text_index(index)
    elif isinstance(index, VectorIndex):
        _check_vector_index(index)
    else:
        raise InvalidArgument(f"expected a TextIndex or a VectorIndex, not {shown(index)}")


def _check_text_index(index: TextIndex) -> None:
    check_text("column", index.column)
    if index.language is not None:
        check_text("language", index.language)
    check_choice("positions", index.positions, (False, True))
    check_number("k1", index.k1, 0, 100)
    check_number("b", index.b, 0, 1)
    if index.stop_words is not None:
        _check_words("stop_words", index.stop_words)
    check_list("synonyms", index.synonyms, _MAX_LISTED_WORDS)
    for group in index.synonyms:
        _check_words("a group of synonyms", group)


def _check_words(name: str, words: Sequence[str]) -> None:
    check_list(name, words, _MAX_LISTED_WORDS)
    for word in words:
        check_text(f"a word in {name}", word)


def _check_vector_index(index: VectorIndex) -> None:
    check_text("column", index.column)
    check_choice("metric", index.metric, METRICS)
    check_choice("quantizer", index.quantizer, get_args(Quantizer.__value__))
    check_choice("sub_index", index.sub_index, get_args(SubIndex.__value__))
    if index.partition_size is not None:
        check_integer("partition_size", index.partition_size, 8, 10_000_000)
    if index.model is not None or index.source is not None:
        check_text("model", index.model)
        check_text("source", index.source)
