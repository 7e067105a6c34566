"""The certificate's probe: it keeps the best rows by score alone, and never reads a key.

Candidates are appended a vector at a time. Once there have been more than k, the k-th best score is
found now and then by bisection, and becomes the floor. Rows that tie at the floor are kept. That
costs next to nothing, shows whether row k + 1 ties with row k, and spares a tie a second search.
"""

from certa_core.native.bits import count_ones, float_bits, float_from_bits, low_bits
from certa_core.native.compiler import inline, step
from certa_core.native.lanes import compress, load, splat, store
from certa_core.native.layout import Span, Struct, f32, i32
from certa_core.native.memory import Arena, take
from certa_core.text.index.postings import LANES
from certa_core.text.scoring.batch import BATCH_ROOM, Batch

# Along the way a floor need only be this near to the true one, in steps of a float32.
_NEAR_ENOUGH = 1 << 13


class Probe(Struct):
    k: int
    # Whether more than k rows have matched. The floor stays at zero until they have.
    has_more: bool
    count: int
    scores: Span[f32]
    segments: Span[i32]
    docs: Span[i32]
    # At least k rows reach the floor, unless it is zero. None is above the ceiling.
    floor: f32
    ceiling: f32
    # The count at which to raise the floor again.
    next_raise: int


@inline
def most_held(probe: Probe) -> int:
    """Return how many rows may stay in the probe before the next batch."""
    return 2 * probe.k + 256


@step
def new_probe(arena: Arena, k: int, ceiling: float) -> Probe:
    probe = take(arena, Probe, 1)[0]
    probe.k, probe.has_more, probe.next_raise = k, False, k + 1
    probe.count, probe.floor, probe.ceiling = 0, 0, ceiling
    room = most_held(probe) + BATCH_ROOM
    probe.scores, probe.docs = take(arena, f32, room), take(arena, i32, room)
    probe.segments = take(arena, i32, room)
    return probe


@step
def add_batch(probe: Probe, batch: Batch, segment: int, boost: float) -> None:
    count = probe.count
    for at in range(0, batch.count, LANES):
        scores = load(batch.scores, at, LANES) * boost
        wanted = (scores >= probe.floor) & low_bits(batch.count - at)
        store(probe.scores, count, compress(scores, wanted))
        store(probe.docs, count, compress(load(batch.docs, at, LANES), wanted))
        store(probe.segments, count, splat(segment, i32, LANES))
        count += count_ones(wanted)
    probe.count = count
    if count >= probe.next_raise:
        raise_floor(probe, _NEAR_ENOUGH)


@inline
def _count_reaching(probe: Probe, score: float) -> int:
    count = 0
    for at in range(0, probe.count, LANES):
        count += count_ones(load(probe.scores, at, LANES) >= score)
    return count


@step
def raise_floor(probe: Probe, precision: int) -> None:
    """Drop what is below the k-th best score. At precision 1, only its ties stay beside the k."""
    store(probe.scores, probe.count, splat(-1, f32, LANES))
    low, high = float_bits(probe.floor), float_bits(probe.ceiling) + 1
    while high - low > precision:
        middle = (low + high) >> 1
        count = _count_reaching(probe, float_from_bits(middle))
        low, high = middle if count >= probe.k else low, high if count >= probe.k else middle
        if count == probe.k:
            break
    probe.has_more, probe.floor = True, float_from_bits(low)
    kept = 0
    for at in range(0, probe.count, LANES):
        scores = load(probe.scores, at, LANES)
        wanted = (scores >= probe.floor) & low_bits(probe.count - at)
        store(probe.scores, kept, compress(scores, wanted))
        store(probe.docs, kept, compress(load(probe.docs, at, LANES), wanted))
        store(probe.segments, kept, compress(load(probe.segments, at, LANES), wanted))
        kept += count_ones(wanted)
    if kept == probe.k:
        probe.floor = probe.ceiling
        for score in probe.scores[:kept]:
            probe.floor = min(probe.floor, score)
    # Raising the floor takes longer the more rows are held, so a large probe does it less often.
    lag = probe.k // 4 if probe.k > LANES else 0
    probe.count, probe.next_raise = kept, kept + 1 + lag
