"""What a search returns. A batch is held in columns, so that no work is done per hit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pyarrow as pa


class Certificate(NamedTuple):
    """How a query's top k were proved exact: `attempts == strict + exhaustive + fallbacks`."""

    attempts: int = 0
    strict: int = 0
    exhaustive: int = 0
    fallbacks: int = 0
    candidates: int = 0


class Highlight(NamedTuple):
    """A matching word: `text[start:end]`, in code points. `element` indexes a list of strings."""

    start: int
    end: int
    element: int = 0


class Leg(NamedTuple):
    """A hit's place (from 1) and its score or distance in one ranking of a Hybrid."""

    rank: int
    score: float


class Explanation(NamedTuple):
    """A score, what it stands for and the scores it was made from."""

    score: float
    description: str
    parts: Sequence[Explanation] = ()


@dataclass(slots=True)
class Details:
    """The optional parts of one query's result. Each sequence of hits is in rank order."""

    total: int | None = None
    # Per column: (value, matches), most frequent first.
    facets: Mapping[str, Sequence[tuple[Any, int]]] | None = None
    # Per hit, per column.
    highlights: Sequence[Mapping[str, Sequence[Highlight]]] | None = None
    # Per hit, per query of the Hybrid; None where that ranking lacks the hit.
    legs: Sequence[Sequence[Leg | None]] | None = None
    explanations: Sequence[Explanation] | None = None


@dataclass(slots=True)
class Results:
    """The hits of a batch, end to end: query i owns `offsets[i]:offsets[i + 1]`."""

    # Names the version of the collection that answered, for cursors.
    snapshot: str
    key_column: str
    offsets: list[int]
    # Integers, or an object array of strings.
    keys: NDArray[Any]
    # Distances for a Nearest query, scores for any other.
    scores: NDArray[np.float32]
    # A row of Certificate's fields per query; None if no query made an attempt.
    certificates: NDArray[np.int64] | None = None
    # The selected columns, a row per hit, without the key; None if there are none.
    rows: pa.Table | None = None
    # One per query; None if nothing optional was asked for.
    details: Sequence[Details] | None = None
