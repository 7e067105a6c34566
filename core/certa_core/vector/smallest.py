"""Takes the smallest few of many numbers, with hardly a branch that depends on them."""

import math
from collections.abc import Iterable

from certa_core.native.bits import float_bits, lowest_one
from certa_core.native.compiler import inline, step
from certa_core.native.lanes import Lanes, blend, load, minimum, splat, store
from certa_core.native.layout import Span, f32, i32
from certa_core.native.memory import stack
from certa_core.vector.instructions import least

# The numbers come in whole rows of this many, filled up with GONE.
ROW = 64
GONE = f32(math.inf)
MOST_WANTED = 40
MOST_TAKEN = 128
LARGEST = f32(3e38)


@inline
def _column_minima(values: Span[f32], minima: Span[f32]) -> None:
    lowest = splat(LARGEST, f32, ROW)
    for first in range(0, len(values), ROW):
        lowest = minimum(load(values, first, ROW), lowest)
    store(minima, 0, lowest)


@step
def place_of_least(values: Span[f32]) -> int:
    minima = stack(f32, ROW)
    _column_minima(values, minima)
    lowest = least(load(minima, 0, ROW))
    at: int = lowest_one(load(minima, 0, ROW) == lowest)
    while at + ROW < len(values) and values[at] != lowest:
        at += ROW
    return at


@inline
def _ranks(lanes: Lanes, values: Iterable[float]) -> Lanes:
    """Count the values below each lane. Counting a mask's bits for each value is slow on AVX2."""
    ranks = splat(0, i32, ROW)
    for value in values:
        ranks = blend(lanes > value, ranks + 1, ranks)
    return ranks


@step
def _gather(values: Span[f32], minima: Span[f32], wanted: int, places: Span[i32]) -> int:
    """List the places of all values up to the wanted-th of the minima, so at least that many."""
    columns = load(minima, 0, ROW)
    limit = -least(blend(_ranks(columns, minima) < wanted, columns * f32(-1), LARGEST))
    count = 0
    for first in range(0, len(values), ROW):
        within = load(values, first, ROW) <= limit
        while within:
            if count == MOST_TAKEN:
                return count
            places[count] = first + lowest_one(within)
            count += 1
            within &= within - 1
    return count


@step
def take_smallest(values: Span[f32], wanted: int, places: Span[i32], taken: Span[f32]) -> int:
    """Move the smallest values to `taken`, ascending, leaving GONE. Return how many.

    That is about `wanted`, which may be up to MOST_WANTED, and never more than MOST_TAKEN. Values
    that agree to five digits may come in either order.
    """
    minima, found, keys = stack(f32, ROW), stack(i32, MOST_TAKEN), stack(i32, MOST_TAKEN)
    _column_minima(values, minima)
    while True:
        count = _gather(values, minima, wanted, found)
        if count < MOST_TAKEN or wanted == 1:
            break
        wanted >>= 1
    store(keys, 0, splat(2**31 - 1, i32, MOST_TAKEN))
    for i in range(count):
        bits = float_bits(values[found[i]])
        ordered = bits if bits < 2**31 else 2**31 - 1 - bits
        keys[i] = ordered & -MOST_TAKEN | i
    ranks = stack(i32, MOST_TAKEN)
    for first in range(0, count, ROW):
        store(ranks, first, _ranks(load(keys, first, ROW), keys[:count]))
    for i in range(count):
        rank = ranks[i]
        places[rank], taken[rank] = found[i], values[found[i]]
        values[found[i]] = GONE
    return count
