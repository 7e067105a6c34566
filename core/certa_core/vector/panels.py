"""Dot products of a few vectors with many, in bytes.

The many form a panel: blocks of 16 vectors, in which each row of 64 bytes holds four coordinates
of every vector, as 7-bit numbers plus `BIAS`. The few are probes, in signed bytes. Centroids are a
panel, and so are the queries of an exact batch.
"""

import math

from certa_core.native.compiler import inline, step
from certa_core.native.lanes import Lanes, convert, load, maximum, splat, store, total
from certa_core.native.layout import Span, Struct, f32, i8, i32, u8
from certa_core.native.memory import Arena, reinterpret, take
from certa_core.vector.instructions import (
    dot_bytes,
    has_wide_registers,
    least,
    magnitude,
    multiply_add,
    recast,
    rounded,
)

BLOCK = 16
# A panel has a multiple of this many vectors, and a vector a multiple of this many coordinates.
PANEL_STEP = 64
WIDTH_STEP = 32
BIAS = 64
PANEL_LEVELS, PROBE_LEVELS = 63, 127
# Probes that share each load of the panel.
TILE = 4


class Panel(Struct):
    codes: Span[u8]
    # What one level of each vector is worth.
    steps: Span[f32]


class Probe(Struct):
    levels: Span[i8]
    step: f32
    # What the panel's bias adds to each of its products.
    excess: int
    # The lengths of the rounded vector, and of what rounding took from it.
    length: f32
    error: f32
    # Filled by `multiply`: its dot product with each vector of the panel.
    dots: Span[f32]


@step
def new_probes(arena: Arena, count: int, width: int, panel_size: int) -> Span[Probe]:
    probes = take(arena, Probe, count)
    for probe in probes:
        probe.levels, probe.dots = take(arena, i8, width), take(arena, f32, panel_size)
    return probes


@step
def round_into(probe: Probe, vector: Span[f32], levels: int) -> None:
    """Round a finite vector to whole steps, of which its largest coordinate takes `levels`."""
    widest = splat(1e-30, f32, 16)
    for i in range(0, len(vector), 16):
        widest = maximum(widest, magnitude(load(vector, i, 16)))
    probe.step = least(widest * f32(-1)) / f32(-levels)
    inverse, out = f32(1) / probe.step, probe.levels
    sums = squares = errors = splat(0, f32, 16)
    for i in range(0, len(vector), 16):
        scaled = load(vector, i, 16) * inverse
        whole = rounded(scaled)
        store(out, i, convert(convert(whole, i32), i8))
        sums += whole
        squares = multiply_add(whole, whole, squares)
        errors = multiply_add(scaled - whole, scaled - whole, errors)
    probe.excess = BIAS * int(total(sums))
    probe.length = math.sqrt(total(squares)) * probe.step
    probe.error = math.sqrt(total(errors)) * probe.step


@step
def place(panel: Panel, number: int, probe: Probe) -> None:
    """Make a probe that was rounded to `PANEL_LEVELS` a vector of the panel."""
    width = len(probe.levels)
    codes = panel.codes[(number & -BLOCK) * width + (number & (BLOCK - 1)) * 4 :]
    for i in range(0, width, 4):
        store(codes, i * BLOCK, recast(load(probe.levels, i, 4) + BIAS, u8))
    panel.steps[number] = probe.step


@inline
def four_levels(levels: Span[i32], group: int) -> Lanes:
    return recast(splat(levels[group], i32, 16), i8)


@inline
def _keep(probe: Probe, panel: Panel, first: int, sums: Lanes) -> None:
    steps = load(panel.steps, first, 16) * probe.step
    store(probe.dots, first, convert(sums - probe.excess, f32) * steps)


@inline
def _keep_tile(probes: Span[Probe], panel: Panel, first: int, sums: tuple[Lanes, ...]) -> None:
    for i in range(TILE):
        _keep(probes[i], panel, first, sums[i])


@step
def _multiply_one(panel: Panel, probe: Probe) -> None:
    levels, width = reinterpret(probe.levels, i32), len(probe.levels)
    size = BLOCK * width
    for first in range(0, len(panel.steps), 4 * BLOCK):
        codes = panel.codes[first * width :]
        a = b = c = d = splat(0, i32, 16)
        for group in range(len(levels)):
            four, at = four_levels(levels, group), 64 * group
            a = dot_bytes(a, load(codes, at, 64), four)
            b = dot_bytes(b, load(codes, at + size, 64), four)
            c = dot_bytes(c, load(codes, at + 2 * size, 64), four)
            d = dot_bytes(d, load(codes, at + 3 * size, 64), four)
        sums = a, b, c, d
        for i in range(4):
            _keep(probe, panel, first + i * BLOCK, sums[i])


@step
def _multiply_tile(panel: Panel, probes: Span[Probe], first: int) -> None:
    """Multiply four probes by as many blocks as leave the sums in registers: one or two."""
    a, b = reinterpret(probes[0].levels, i32), reinterpret(probes[1].levels, i32)
    c, d = reinterpret(probes[2].levels, i32), reinterpret(probes[3].levels, i32)
    codes = panel.codes[first * 4 * len(a) :]
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(0, i32, 16)
    for group in range(len(a)):
        a4, b4 = four_levels(a, group), four_levels(b, group)
        c4, d4 = four_levels(c, group), four_levels(d, group)
        row = load(codes, 64 * group, 64)
        a0, b0 = dot_bytes(a0, row, a4), dot_bytes(b0, row, b4)
        c0, d0 = dot_bytes(c0, row, c4), dot_bytes(d0, row, d4)
        if has_wide_registers():
            row = load(codes, 64 * (group + len(a)), 64)
            a1, b1 = dot_bytes(a1, row, a4), dot_bytes(b1, row, b4)
            c1, d1 = dot_bytes(c1, row, c4), dot_bytes(d1, row, d4)
    _keep_tile(probes, panel, first, (a0, b0, c0, d0))
    if has_wide_registers():
        _keep_tile(probes, panel, first + BLOCK, (a1, b1, c1, d1))


@step
def multiply(panel: Panel, probes: Span[Probe]) -> None:
    """Fill the `dots` of each probe. The panel is read once, a cached piece at a time."""
    tiled, stride = len(probes) & -TILE, 2 * BLOCK if has_wide_registers() else BLOCK
    for first in range(0, len(panel.steps) if tiled else 0, stride):
        for i in range(0, tiled, TILE):
            _multiply_tile(panel, probes[i:], first)
    for i in range(tiled, len(probes)):
        _multiply_one(panel, probes[i])
