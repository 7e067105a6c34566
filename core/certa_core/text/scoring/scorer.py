"""A clause's postings in one segment, with the bounds that let a search skip."""

import math

from certa_core.native.compiler import inline, step
from certa_core.native.lanes import blend, load, maximum, store
from certa_core.native.layout import Span, Struct, f32, u64
from certa_core.native.memory import Arena, take
from certa_core.text.bm25 import Norms
from certa_core.text.index.format import SegmentIndex, bitmap_words
from certa_core.text.index.postings import LANES, Postings, open_postings, zero_bounds
from certa_core.text.query.clause import Clause, Word

# Bounds add the same numbers as scores in another order, so the two may round apart by this much
# of the sum for each word. A floor is lowered by that before it is held against a bound.
ROUNDING_PER_WORD = 2.0**-22
_ROUNDING_WORDS = 4
_SMALLEST_SCORE = 2.0**-149
_MANY_TERMS = 6
# A probe takes about as long as setting this many bits of a bitmap.
_BITS_PER_PROBE = 4


class WordPostings(Struct):
    postings: Span[Postings]
    repeats: int
    # Per zone: the most that this word can score, and the most that the words after it can.
    # The latter is minus infinity where one that is required is absent.
    bounds: Span[f32]
    later: Span[f32]
    # A word of many terms has room for a bitmap of their docs, which few candidates are in. It is
    # filled once probing each term has cost as much as that does.
    docs: Span[u64]
    has_docs: bool
    probes_left: int


class Scorer(Struct):
    clause: Clause
    index: SegmentIndex
    norms: Norms
    # Those of the clause's words that the segment has; none if nothing in it can match.
    words: Span[WordPostings]
    # At most this many docs match.
    most_matches: int


@step
def open_scorer(arena: Arena, clause: Clause, segment: int) -> Scorer:
    scorer = take(arena, Scorer, 1)[0]
    scorer.clause, scorer.norms, scorer.most_matches = clause, clause.field.norms, 0
    scorer.index = clause.field.parts[segment].index
    present, repeats = 0, 0
    for word in clause.words:
        if _term_count(word, segment):
            present, repeats = present + 1, repeats + word.repeats
    if repeats < clause.node.minimum or (clause.node.needs_all and present < len(clause.words)):
        present = 0
    scorer.words = take(arena, WordPostings, present)
    if present:
        _open_words(arena, scorer, segment)
    return scorer


@inline
def _term_count(word: Word, segment: int) -> int:
    count = 0
    for term in word.terms:
        count += term.numbers[segment] >= 0
    return count


@inline
def _open_words(arena: Arena, scorer: Scorer, segment: int) -> None:
    clause, count = scorer.clause, 0
    for word in clause.words:
        if _term_count(word, segment):
            postings = _open_word(arena, scorer, word, segment, scorer.words[count])
            if count == 0 or not clause.node.needs_all:
                scorer.most_matches += postings
            count += 1
    later = zero_bounds(arena, scorer.index)
    for i in range(count - 1, 0, -1):
        scorer.words[i].later = later
        later = _add_bounds(arena, later, scorer.words[i].bounds, clause.node.needs_all)
    scorer.words[0].later = later


@inline
def _open_word(arena: Arena, scorer: Scorer, word: Word, segment: int, opened: WordPostings) -> int:
    """Return how many postings the word has."""
    opened.postings, opened.repeats = (
        take(arena, Postings, _term_count(word, segment)),
        word.repeats,
    )
    count, size = 0, 0
    for term in word.terms:
        if term.numbers[segment] >= 0:
            postings = opened.postings[count]
            postings.index, postings.weight = scorer.index, term.weight
            average = scorer.clause.field.average_length
            open_postings(arena, postings, term.numbers[segment], scorer.norms, average)
            count, size = count + 1, size + postings.count
    opened.docs = take(arena, u64, bitmap_words(scorer.index) if count >= _MANY_TERMS else 0)
    opened.has_docs, opened.probes_left = False, (size + len(opened.docs)) // _BITS_PER_PROBE
    opened.bounds = opened.postings[0].bounds
    if count > 1:
        opened.bounds = best = zero_bounds(arena, scorer.index)
        for postings in opened.postings:
            for zone in range(0, len(best), LANES):
                bounds = load(postings.bounds, zone, LANES)
                store(best, zone, maximum(bounds, load(best, zone, LANES)))
    return size


@inline
def _add_bounds(arena: Arena, later: Span[f32], bounds: Span[f32], required: bool) -> Span[f32]:
    added = take(arena, f32, len(later))
    for zone in range(0, len(later), LANES):
        own = load(bounds, zone, LANES)
        possible = own > 0 if required else -1
        store(added, zone, blend(possible, own + load(later, zone, LANES), -math.inf))
    return added


@step
def best_possible(scorer: Scorer, first: int) -> float:
    """Return the most that a doc can score from the words `first` onwards."""
    best = 0.0
    for word in scorer.words[first : min(first + 1, len(scorer.words))]:
        for zone in range(len(word.bounds)):
            best = max(best, word.bounds[zone] + word.later[zone])
    return best


@step
def words_worth_driving(scorer: Scorer) -> int:
    """A doc that has only the last few words cannot have the minimum number of them."""
    count, repeats = len(scorer.words), 0
    while repeats + scorer.words[count - 1].repeats < scorer.clause.node.minimum:
        count, repeats = count - 1, repeats + scorer.words[count - 1].repeats
    return count


@inline
def rounding(word_count: int) -> float:
    return ROUNDING_PER_WORD * (word_count + _ROUNDING_WORDS)


@inline
def raw_floor(clause: Clause, floor: float, boost: float) -> float:
    """Return what a bound must reach, before boosting, for the score to have a hope of `floor`."""
    if floor <= 0 or boost == 0:
        return f32(0)
    lowered = (floor - _SMALLEST_SCORE) * (1 - rounding(len(clause.words)))
    return f32(lowered * clause.node.wand_factor / boost)
