"""How a residual becomes a code and a scale.

| Name | Code | Bits per coordinate |
| --- | --- | --- |
| none | the residual itself | 32 |
| sq | whole steps, of which the largest coordinate takes 63 | 8 |
| pq | for each pair of coordinates, the nearest of 16 trained points | 2 |
| rq | the signs (Gao and Long, "RaBitQ", 2024) | 1 |

pq and rq are one format: four bits name a word of the codebook, and byte j holds subspace j in its
low half and subspace `j + code_bytes` in its high one. The rotation makes all subspaces alike, so
they share the codebook. Their scale makes the estimate exact along the residual itself.
"""

import math

import numpy as np

from certa_core.native.bits import float_bits, float_from_bits, lowest_one
from certa_core.native.compiler import inline, kernel, step
from certa_core.native.lanes import blend, convert, load, splat, store, total
from certa_core.native.layout import Span, Struct, f32, i32, u8
from certa_core.native.memory import Arena, reinterpret, take
from certa_core.vector.centroids import Assigner
from certa_core.vector.columns import Column, prefetch_vector
from certa_core.vector.entries import Entries, code_of, trailer_of
from certa_core.vector.instructions import least, multiply_add
from certa_core.vector.panels import BIAS, PANEL_LEVELS, Probe, new_probes, round_into
from certa_core.vector.space import Matrix, project_row

NAMES = ("none", "sq", "pq", "rq")
NONE, SQ, PQ, RQ = range(4)
BITS = (32, 8, 2, 1)
_TRAINING_PAIRS, _TRAINING_ROUNDS = 8192, 12


class Quantizer(Struct):
    kind: int
    code_bytes: int
    # The root mean square error of a coordinate, as a multiple of the scale.
    noise: float
    # For pq and rq: coordinate i of each of the 16 words, for each i of a subspace.
    codebook: Span[f32]


def train_quantizer(kind: int, residuals: Matrix, rng: np.random.Generator) -> Quantizer:
    codebook, noise = np.empty((16, 0), np.float32), 0.0
    if kind == SQ:
        noise = math.sqrt(1 / 12)
    elif kind == PQ:
        codebook, noise = _train_pairs(residuals, rng)
    elif kind == RQ:
        codebook = ((np.arange(16)[:, None] >> np.arange(4) & 1) * 2 - 1).astype(np.float32)
        noise = math.sqrt(1 - 2 / math.pi)
    code_bytes = residuals.shape[1] * BITS[kind] // 8
    words = codebook.T.astype(np.float32, order="C")
    return Quantizer(kind=kind, code_bytes=code_bytes, noise=noise, codebook=words)


def _train_pairs(residuals: Matrix, rng: np.random.Generator) -> tuple[Matrix, float]:
    sizes = np.sqrt(np.square(residuals, dtype=np.float64).mean(axis=1, keepdims=True))
    pairs = (residuals / np.maximum(sizes, 1e-30)).reshape(-1, 2)
    # Some normal pairs keep the codebook fit for later rows, however alike the first ones are.
    extra = rng.normal(size=(_TRAINING_PAIRS // 4, 2))
    pairs, words = np.vstack([rng.choice(pairs, _TRAINING_PAIRS), extra]), extra[:16]
    for _ in range(_TRAINING_ROUNDS):
        nearest = (np.square(words).sum(axis=1) - 2 * pairs @ words.T).argmin(axis=1)
        members = np.eye(16)[nearest]
        words = (members.T @ pairs + words) / (members.sum(axis=0)[:, None] + 1)
    return words.astype(np.float32), math.sqrt(
        np.square(extra - words[nearest[-len(extra) :]]).mean()
    )


@step
def dot(left: Span[f32], right: Span[f32]) -> float:
    even = odd = splat(0, f32, 16)
    for i in range(0, len(left), 32):
        even = multiply_add(load(left, i, 16), load(right, i, 16), even)
        odd = multiply_add(load(left, i + 16, 16), load(right, i + 16, 16), odd)
    product: float = total(even + odd)
    return product


@inline
def _encode_signs(residual: Span[f32], code: Span[u8], decoded: Span[f32]) -> None:
    half = len(residual) >> 1
    for i in range(0, half, 16):
        low, high = load(residual, i, 16) > 0, load(residual, half + i, 16) > 0
        store(decoded, i, blend(low, splat(1, f32, 16), -1))
        store(decoded, half + i, blend(high, splat(1, f32, 16), -1))
        for j in range(4):
            code[(i >> 2) + j] = (low >> 4 * j) & 15 | ((high >> 4 * j) & 15) << 4


@inline
def _encode_pairs(
    words: Span[f32], residual: Span[f32], code: Span[u8], decoded: Span[f32]
) -> None:
    inverse = f32(math.sqrt(len(residual) / max(dot(residual, residual), 1e-30)))
    size = len(residual) >> 2
    for pair in range(2 * size):
        first = load(words, 0, 16) - residual[2 * pair] * inverse
        second = load(words, 16, 16) - residual[2 * pair + 1] * inverse
        errors = first * first + second * second
        word = lowest_one(errors == least(errors)) & 15
        decoded[2 * pair], decoded[2 * pair + 1] = words[word], words[16 + word]
        if pair < size:
            code[pair] = word
        else:
            code[pair - size] |= word << 4


@step
def _encode(quantizer: Quantizer, residual: Span[f32], code: Span[u8], work: Probe) -> float:
    """Write the code, leave what it stands for in `work.dots`, and return the scale."""
    decoded = work.dots
    if quantizer.kind == NONE:
        floats = reinterpret(code, f32)
        for i in range(len(residual)):
            floats[i] = decoded[i] = residual[i]
        return 1.0
    if quantizer.kind == SQ:
        round_into(work, residual, PANEL_LEVELS)
        for i in range(0, len(residual), 16):
            store(code, i, convert(load(work.levels, i, 16) + BIAS, u8))
            store(decoded, i, convert(load(work.levels, i, 16), f32))
    elif quantizer.kind == PQ:
        _encode_pairs(quantizer.codebook, residual, code, decoded)
    else:
        _encode_signs(residual, code, decoded)
    along = dot(residual, decoded)
    return dot(residual, residual) / along if along > 0 else 0.0


@kernel
def encode_rows(
    arena: Arena,
    assigner: Assigner,
    quantizer: Quantizer,
    column: Column,
    rows: Span[i32],
    partitions: Span[i32],
    out: Entries,
) -> None:
    """Make entry i of `out`, whose codes are whole, that of `rows[i]` in `partitions[i]`."""
    width = assigner.space.width
    room, work = take(arena, f32, 2 * width), new_probes(arena, 1, width, width)[0]
    center, residual = take(arena, f32, width), take(arena, f32, width)
    for entry in range(len(rows)):
        if entry == 0 or rows[entry] != rows[entry - 1]:
            prefetch_vector(column, rows[min(entry + 4, len(rows) - 1)])
            project_row(assigner.space, column, rows[entry], room)
        levels = assigner.levels[partitions[entry] * assigner.stride :]
        size = assigner.centroids.panel.steps[partitions[entry]]
        for i in range(0, width, 16):
            store(center, i, convert(load(levels, i, 16), f32) * size)
            store(residual, i, load(room, i, 16) - load(center, i, 16))
        scale = _encode(quantizer, residual, code_of(out, entry), work)
        scale_bits = (float_bits(f32(scale)) + 0x8000) >> 16
        scale = float_from_bits(scale_bits << 16)
        offset = f32(dot(residual, residual) + 2 * scale * dot(center, work.dots))
        # Rounded down, so that the rounding never hides a row.
        offset_bits = float_bits(offset) + (0xFFFF if offset < 0 else 0)
        trailer_of(out, entry)[0] = offset_bits & 0xFFFF0000 | scale_bits
