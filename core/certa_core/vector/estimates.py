"""Estimates the distances of entries from a query: a block at a time, or one by one."""

import math

from certa_core.native.bits import float_from_bits
from certa_core.native.compiler import inline, step
from certa_core.native.lanes import Lanes, convert, load, maximum, splat, store, total
from certa_core.native.layout import Span, Struct, f32, i8, i32, u8, u16, u32
from certa_core.native.memory import Arena, prefetch, reinterpret, take
from certa_core.vector.entries import Entries, code_of, trailer_of
from certa_core.vector.instructions import (
    dot_bytes,
    fold,
    interleave,
    least,
    look_up,
    magnitude,
    multiply_add,
    recast,
    rounded,
)
from certa_core.vector.panels import BLOCK, Probe, four_levels
from certa_core.vector.quantizers import NONE, PQ, SQ, Quantizer, dot


class Estimator(Struct):
    """A query, in the form that its products with codes need.

    A product is `(sum - excess) * step`, where the sum runs over the code.
    """

    quantizer: Quantizer
    point: Span[f32]
    # For sq the query's levels. For pq and rq, its product with each word in each subspace.
    levels: Span[u8]
    unrounded: Span[f32]
    excess: f32
    step: f32
    # The standard error that rounding the query adds to a product.
    table_noise: float
    # The same for a coordinate of the probe, which gave the distances of the centroids.
    probe_noise: float
    # Set for each partition: an entry's distance is likely to be above
    # `base + offset + scale * (slope * sum + lift)`.
    base: f32
    slope: f32
    lift: f32


@step
def new_estimator(arena: Arena, quantizer: Quantizer, width: int) -> Estimator:
    estimator = take(arena, Estimator, 1)[0]
    size = 32 * quantizer.code_bytes if quantizer.kind >= PQ else width + -width % 64
    estimator.quantizer, estimator.levels = quantizer, take(arena, u8, size)
    estimator.unrounded = take(arena, f32, size)
    store(estimator.levels, size - 64, splat(0, u8, 64))
    return estimator


@inline
def _fill_table(estimator: Estimator) -> None:
    point, words, products = estimator.point, estimator.quantizer.codebook, estimator.unrounded
    subspaces, size, widest = len(products) >> 4, len(words) >> 4, splat(1e-30, f32, 16)
    for subspace in range(subspaces):
        sums = splat(0, f32, 16)
        for i in range(0, size, 2):
            pair = point[subspace * size + i :]
            sums += load(words, 16 * i, 16) * pair[0] + load(words, 16 * i + 16, 16) * pair[1]
        store(products, 16 * subspace, sums)
        widest = maximum(widest, magnitude(sums))
    # Two look-ups must add up within a byte, and all of them within 16 bits.
    levels, table = min(63, 32767 // subspaces), estimator.levels
    estimator.step, estimator.excess = least(widest * f32(-1)) / -levels, levels * subspaces
    estimator.table_noise = estimator.step * math.sqrt(subspaces / 12)
    inverse = f32(1) / estimator.step
    for i in range(0, len(products), 16):
        whole = convert(rounded(load(products, i, 16) * inverse), i32)
        store(table, i, convert(whole + levels, u8))


@step
def set_query(estimator: Estimator, point: Span[f32], probe: Probe) -> None:
    kind = estimator.quantizer.kind
    estimator.point, estimator.probe_noise = point, probe.error / math.sqrt(len(point))
    if kind >= PQ:
        _fill_table(estimator)
    elif kind == SQ:
        for i in range(0, len(point), 32):
            store(estimator.levels, i, recast(load(probe.levels, i, 32), u8))
        estimator.step, estimator.excess = probe.step, probe.excess
        # The levels of a code have a root mean square of about 24.
        estimator.table_noise = 24 * probe.error
    else:
        estimator.step, estimator.excess, estimator.table_noise = 1, 0, 0


@step
def set_partition(estimator: Estimator, distance: float, caution: float) -> None:
    """Prepare for a centroid at a squared distance, to err low by `caution` standard errors."""
    code_noise = estimator.quantizer.noise
    noise = math.sqrt(code_noise * code_noise * distance + estimator.table_noise**2)
    estimator.base = distance - 2 * caution * estimator.probe_noise * math.sqrt(distance)
    estimator.slope = -2 * estimator.step
    estimator.lift = 2 * (estimator.excess * estimator.step - caution * noise)


@inline
def _sum_look_ups(table: Span[u8], block: Span[u8], size: int, coming: Span[u8]) -> Lanes:
    """The fast scan. A row of 64 bytes holds four code bytes of 16 entries."""
    both = odd = splat(0, u16, 32)
    for at in range(0, size, 64):
        prefetch(coming, at)
        codes = load(block, at, 64)
        low = look_up(load(table, at, 64), codes & 15)
        high = look_up(load(table, size + at, 64), recast(recast(codes, u16) >> 4, u8) & 15)
        # Adding neighbouring bytes as one number, and the odd ones apart, saves widening them.
        pairs = recast(low + high, u16)
        both += pairs
        odd += pairs >> 8
    odd_sums = fold(fold(odd))
    return convert(interleave(fold(fold(both)) - (odd_sums << 8), odd_sums), f32)


@inline
def _sum_levels(levels: Span[i32], block: Span[u8], size: int, coming: Span[u8]) -> Lanes:
    even = odd = splat(0, i32, 16)
    for group in range(0, size >> 6, 2):
        prefetch(coming, 64 * group)
        prefetch(coming, 64 * group + 64)
        even = dot_bytes(even, load(block, 64 * group, 64), four_levels(levels, group))
        odd = dot_bytes(odd, load(block, 64 * group + 64, 64), four_levels(levels, group + 1))
    return convert(even + odd, f32)


@inline
def _sum_floats(point: Span[f32], block: Span[f32], coming: Span[u8]) -> Lanes:
    even = odd = splat(0, f32, 16)
    for i in range(0, len(point), 2):
        prefetch(coming, 64 * i)
        prefetch(coming, 64 * i + 64)
        even = multiply_add(load(block, 16 * i, 16), splat(point[i], f32, 16), even)
        odd = multiply_add(load(block, 16 * i + 16, 16), splat(point[i + 1], f32, 16), odd)
    return even + odd


@inline
def estimate_block(estimator: Estimator, block: Span[u8], coming: Span[u8]) -> Lanes:
    """Meanwhile ask memory for a later block, a line at a time: a burst would stall the sums."""
    kind, size = estimator.quantizer.kind, BLOCK * estimator.quantizer.code_bytes
    if kind >= PQ:
        sums = _sum_look_ups(estimator.levels, block, size, coming)
    elif kind == SQ:
        sums = _sum_levels(reinterpret(estimator.levels, i32), block, size, coming)
    else:
        sums = _sum_floats(estimator.point, reinterpret(block, f32), coming)
    prefetch(coming, size)
    prefetch(coming, size + 64)
    factors = recast(load(block, size, 64), u32)
    offsets, scales = recast(factors & 0xFFFF0000, f32), recast(factors << 16, f32)
    return (sums * estimator.slope + estimator.lift) * scales + offsets + estimator.base


@step
def estimate_entry(estimator: Estimator, entries: Entries, entry: int) -> float:
    """The same for one entry whose code is whole."""
    code, table, size = code_of(entries, entry), estimator.levels, entries.code_bytes
    if estimator.quantizer.kind == NONE:
        product = dot(estimator.point, reinterpret(code, f32))
    elif estimator.quantizer.kind == SQ:
        sums = splat(0, i32, 16)
        # This may read on past the code, where the table has zeros.
        for at in range(0, size, 64):
            sums = dot_bytes(sums, load(code, at, 64), recast(load(table, at, 64), i8))
        product = f32(total(sums))
    else:
        whole = 0
        for i in range(size):
            whole += table[16 * i + (code[i] & 15)] + table[16 * (size + i) + (code[i] >> 4)]
        product = f32(whole)
    factors = trailer_of(entries, entry)[0]
    offset: float = float_from_bits(factors & 0xFFFF0000)
    scale: float = float_from_bits(factors << 16)
    return (product * estimator.slope + estimator.lift) * scale + offset + estimator.base
