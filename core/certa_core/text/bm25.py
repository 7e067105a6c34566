"""The one definition of a score. Each function takes float32 numbers, or lanes of them.

A row's score adds its words' scores in float32, rarest word first. That order depends on the live
rows alone, so every kernel gives the same bits for any layout.
"""

import math
from typing import Any

from certa_core.native.compiler import inline
from certa_core.native.layout import Struct, f32


class Norms(Struct):
    """k1 * (1 - b + b * length / average), as a line."""

    base: f32
    slope: f32


def norms_for(k1: float, b: float, average_length: float) -> Norms:
    return Norms(base=k1 * (1 - b), slope=k1 * b / average_length)


@inline
def length_norm(norms: Norms, length: Any) -> Any:
    return length * norms.slope + norms.base


@inline
def term_score(weight: float, frequency: Any, norm: Any) -> Any:
    return frequency / (frequency + norm) * weight


@inline
def term_weight(row_count: int, df: int, k1: float) -> float:
    """Return the score that a term approaches as its frequency grows."""
    return math.log(1 + (row_count - df + 0.5) / (df + 0.5)) * (k1 + 1)


@inline
def least_frequency(weight: float, norm: float, score: float) -> float:
    """Invert `term_score`: no lower frequency reaches `score`."""
    return score * norm / (weight - score) if score < weight else f32(math.inf)
