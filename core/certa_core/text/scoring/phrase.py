"""Checks that candidates, which have every word of a phrase, have them in the right places."""

from certa_core.native.compiler import inline, step
from certa_core.native.deadline import should_stop
from certa_core.native.layout import Span, Struct, i64
from certa_core.native.memory import Arena, take
from certa_core.text.index.positions import position_at, seek_positions
from certa_core.text.index.postings import Postings, frequency_at, locate
from certa_core.text.scoring.batch import Batch, keep_flagged
from certa_core.text.scoring.scorer import Scorer, WordPostings
from certa_model.call import Call

# A candidate's tally has a bit for each place at which the phrase may still start, but that the
# top bit stands for all places from there on.
_FAR_START = 63
_STARTS_PER_CHECK = 256


class _Positions(Struct):
    sorted: Span[i64]


@step
def keep_phrases(arena: Arena, batch: Batch, scorer: Scorer, call: Call) -> None:
    starts = batch.tallies
    for i in range(batch.count):
        starts[i] = -1
    narrowed = scorer.clause.node.slop == 0
    # Rarest word first, as it rules out the most.
    for word in range(len(scorer.words) if narrowed else 0):
        if len(scorer.words[word].postings) > 1:
            narrowed = False
            continue
        for slot in scorer.clause.slots:
            if slot.word == word and not should_stop(call):
                _narrow_starts(batch, scorer.words[word].postings[0], slot.offset)
    for i in range(batch.count):
        is_certain = narrowed and starts[i] << 1 != 0
        batch.flags[i] = is_certain or (
            starts[i] != 0 and _has_phrase(arena, scorer, batch.docs[i], call)
        )
    keep_flagged(batch, True)


@step
def _narrow_starts(batch: Batch, postings: Postings, offset: int) -> None:
    """Keep the starts that have this term `offset` positions on. It allocates nothing."""
    index, starts = postings.index, batch.tallies
    for i in range(batch.count):
        if starts[i]:
            posting = postings.first + locate(postings, batch.docs[i])[1]
            bit, width = seek_positions(index, posting)
            allowed = 0
            for _ in range(frequency_at(index, posting)):
                start = position_at(index.positions, bit, width) - offset
                allowed |= int(start >= 0) << (min(start, _FAR_START) & 63)
                bit += width
            starts[i] &= allowed


@step
def _has_phrase(arena: Arena, scorer: Scorer, doc: int, call: Call) -> bool:
    mark, slots = arena.used, scorer.clause.slots
    positions = take(arena, _Positions, len(scorer.words))
    for word in range(len(scorer.words)):
        positions[word].sorted = _read_positions(arena, scorer.words[word], doc)
    cursors = take(arena, i64, len(slots))
    for i in range(len(slots)):
        cursors[i] = 0
    longest = slots[len(slots) - 1].offset + scorer.clause.node.slop
    found, tried = False, 0
    # Taking each word at its earliest place gives the shortest phrase from a start. Those places
    # only move forwards as the start does.
    for start in positions[slots[0].word].sorted:
        if (tried + 1) % _STARTS_PER_CHECK == 0 and should_stop(call):
            break
        place, tried = start, tried + 1
        for i in range(1, len(slots)):
            earliest, mine = (
                place + slots[i].offset - slots[i - 1].offset,
                positions[slots[i].word].sorted,
            )
            while cursors[i] < len(mine) and mine[cursors[i]] < earliest:
                cursors[i] += 1
            place = mine[cursors[i]] if cursors[i] < len(mine) else start + longest + 1
            if place - start > longest:
                break
        if place - start <= longest:
            found = True
            break
    arena.used = mark
    return found


@inline
def _read_positions(arena: Arena, word: WordPostings, doc: int) -> Span[i64]:
    """Return the positions of all of a word's terms, ascending."""
    merged = take(arena, i64, 0)
    for postings in word.postings:
        found, at = locate(postings, doc)
        if not found:
            continue
        index, earlier, taken = postings.index, merged, 0
        count = frequency_at(index, postings.first + at)
        bit, width = seek_positions(index, postings.first + at)
        merged = take(arena, i64, len(earlier) + count)
        for i in range(count):
            position = position_at(index.positions, bit + i * width, width)
            while taken < len(earlier) and earlier[taken] < position:
                merged[i + taken] = earlier[taken]
                taken += 1
            merged[i + taken] = position
        for i in range(taken, len(earlier)):
            merged[count + i] = earlier[i]
    return merged
