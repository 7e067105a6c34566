"""Rows whose estimates say that they may be hits, waiting to be measured.

Measuring a row costs as much as estimating a hundred, so the most promising go first: each one
that is a hit lowers the bar that the others must pass.
"""

from certa_core.masks import Allowed
from certa_core.native.bits import bit_at, shift_right
from certa_core.native.compiler import inline, step
from certa_core.native.lanes import splat, store
from certa_core.native.layout import Span, Struct, f32, i32, i64
from certa_core.native.memory import Arena, prefetch, stack, take
from certa_core.ranking import ROW_BITS, ROW_MASK
from certa_core.vector.columns import Column, prefetch_vector
from certa_core.vector.distances import Query, offer_row
from certa_core.vector.entries import COPY_BITS
from certa_core.vector.smallest import GONE, LARGEST, MOST_TAKEN, MOST_WANTED, ROW, take_smallest
from certa_core.vector.space import Space, kth_distance

# A sub-index may add this many entries before it calls `admit`.
MOST_ADDED = 1024
# What reaching for a row or a node costs beside its own bytes, as bytes of a scan.
RANDOM_ACCESS_BYTES = 1024
_FIRST_SLOTS = 512
_FREE = -1
_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - (1 << 64)
_BYTES_AHEAD = 6144


class Pool(Struct):
    arena: Arena
    space: Space
    columns: Span[Column]
    query: Query
    # The k-th distance so far, in the index's space.
    bar: f32
    estimates: Span[f32]
    addresses: Span[i64]
    size: int
    # The tags of entries whose estimates were just added after `size`.
    tags: Span[i32]
    # Entries offered to `admit`, and those that the mask allowed.
    added: int
    admitted: int
    # A hash set of the addresses measured, since a row has several entries.
    measured: Span[i64]
    measured_count: int
    # How many more may be measured.
    allowance: int


@step
def new_pool(arena: Arena, space: Space, columns: Span[Column], k: int) -> Pool:
    pool, room = take(arena, Pool, 1)[0], 4 * MOST_ADDED + 4 * k
    pool.arena, pool.space, pool.columns = arena, space, columns
    pool.estimates, pool.addresses = take(arena, f32, room + ROW), take(arena, i64, room + ROW)
    pool.tags = take(arena, i32, MOST_ADDED + ROW)
    return pool


@step
def _free_slots(arena: Arena, count: int) -> Span[i64]:
    slots = take(arena, i64, count)
    for i in range(count):
        slots[i] = _FREE
    return slots


@step
def restart_pool(pool: Pool, query: Query, allowance: int) -> None:
    pool.query, pool.bar, pool.allowance = query, kth_distance(pool.space, query), allowance
    pool.size = pool.added = pool.admitted = pool.measured_count = 0
    pool.measured = _free_slots(pool.arena, _FIRST_SLOTS)


@inline
def _slot_for(slots: Span[i64], address: int) -> int:
    at: int = shift_right(address * _GOLDEN_RATIO, 36) & (len(slots) - 1)
    while slots[at] != _FREE and slots[at] != address:
        at = (at + 1) & (len(slots) - 1)
    return at


@step
def _is_new(pool: Pool, address: int) -> bool:
    """Note that a row is being measured, and say whether that is for the first time."""
    slots = pool.measured
    at = _slot_for(slots, address)
    if slots[at] == address:
        return False
    slots[at] = address
    pool.measured_count += 1
    if 2 * pool.measured_count > len(slots):
        pool.measured = _free_slots(pool.arena, 4 * len(slots))
        for known in slots:
            if known != _FREE:
                pool.measured[_slot_for(pool.measured, known)] = known
    return True


@step
def _measure_rows(pool: Pool, addresses: Span[i64], estimates: Span[f32]) -> None:
    fetched = 0
    for i in range(len(addresses)):
        if estimates[i] > pool.bar or pool.allowance == 0:
            return
        column = pool.columns[addresses[i] >> ROW_BITS]
        row_bytes = column.dimensions * column.item_bytes
        pool.query.work += row_bytes + RANDOM_ACCESS_BYTES
        ahead = 2 + _BYTES_AHEAD // row_bytes
        while fetched < min(i + ahead, len(addresses)) and estimates[fetched] <= pool.bar:
            address = addresses[fetched]
            prefetch_vector(pool.columns[address >> ROW_BITS], address & ROW_MASK)
            prefetch(pool.query.top.keys[address >> ROW_BITS].values, address & ROW_MASK)
            fetched += 1
        offer_row(pool.query, column, addresses[i], addresses[i] & ROW_MASK)
        pool.bar = kth_distance(pool.space, pool.query)
        pool.allowance -= 1


@inline
def _drop_hopeless(pool: Pool) -> None:
    estimates, addresses, kept, bar = pool.estimates, pool.addresses, 0, min(pool.bar, LARGEST)
    for i in range(pool.size):
        estimate = estimates[i]
        estimates[kept], addresses[kept] = estimate, addresses[i]
        kept += estimate <= bar
    pool.size = kept


@step
def measure_best(pool: Pool, wanted: int) -> None:
    """Measure about `wanted` of the most promising rows, and drop those that no longer are."""
    places, taken, chosen = stack(i32, MOST_TAKEN), stack(f32, MOST_TAKEN), stack(i64, MOST_TAKEN)
    estimates, addresses = pool.estimates, pool.addresses
    while wanted > 0 and pool.size:
        store(estimates, pool.size, splat(GONE, f32, ROW))
        rows = estimates[: pool.size + -pool.size % ROW]
        count, fresh = take_smallest(rows, min(wanted, MOST_WANTED), places, taken), 0
        taken_last = taken[max(0, count - 1)]
        for i in range(count):
            chosen[fresh], taken[fresh] = addresses[places[i]], taken[i]
            fresh += _is_new(pool, chosen[fresh])
        _measure_rows(pool, chosen[:fresh], taken)
        wanted -= fresh
        if wanted <= 0 or count == 0 or taken_last > pool.bar:
            _drop_hopeless(pool)


@step
def admit(pool: Pool, added: int, segment: int, allowed: Allowed) -> None:
    """Keep the allowed ones of the entries just added, and make room for more."""
    estimates, addresses, tags, bits = pool.estimates, pool.addresses, pool.tags, allowed.bitmap
    first = size = pool.size
    for i in range(added):
        row = tags[i] >> COPY_BITS
        estimates[size], addresses[size] = estimates[first + i], segment << ROW_BITS | row
        size += len(bits) == 0 or bit_at(bits, row) == 1
    pool.size, pool.added, pool.admitted = size, pool.added + added, pool.admitted + size - first
    while pool.size + MOST_ADDED + ROW > len(addresses):
        measure_best(pool, MOST_WANTED)
