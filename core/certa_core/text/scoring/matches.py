"""Hands out one clause's matches in one segment, by whichever algorithm suits it."""

import math

from certa_core.filter.restrictions import Restriction
from certa_core.native.compiler import inline, step
from certa_core.native.deadline import should_stop
from certa_core.native.layout import Span, Struct, f32, i64, u8
from certa_core.native.memory import Arena, compare_bytes, take
from certa_core.ranking import SegmentKeys
from certa_core.text.scoring.batch import Batch, flag_present, keep_allowed, keep_flagged
from certa_core.text.scoring.conjunction import next_conjunction
from certa_core.text.scoring.filtering import keep_passing, mask_if_cheaper
from certa_core.text.scoring.leapfrog import next_leapfrog
from certa_core.text.scoring.listed import next_listed
from certa_core.text.scoring.maxscore import next_disjunction
from certa_core.text.scoring.phrase import keep_phrases
from certa_core.text.scoring.scorer import Scorer, words_worth_driving
from certa_core.text.scoring.source import Source
from certa_core.text.scoring.summing import next_summed, start_summing, summing_pays, words_to_drive
from certa_core.text.scoring.windows import Driver
from certa_model.call import Call

_NOTHING, _DISJUNCTION, _CONJUNCTION, _SUMMING, _LEAPFROG, _LISTED = range(6)
_FIRST_BATCH = 32
# Rough costs, against that of walking one posting: scoring a row of a mask, per word, and
# passing over one word of its bitmap.
_LISTED_ROW_COST, _LISTED_WORD_COST = 3, 0.25


# Where hits go: their addresses, key values and scores.
Output = tuple[Span[i64], Span[i64], Span[f32]]


class Search(Struct):
    """What all the queries of one kernel call share."""

    arena: Arena
    call: Call
    restrictions: Span[Restriction]
    bulk_and: bool
    batch: Batch
    # Rows count if they score less than this, or as much and have a greater key than the one here
    # that is of their kind. The score is infinite on a first page.
    after_score: f32
    after_number: int
    after_text: Span[u8]
    keys: Span[SegmentKeys]


@inline
def is_later_page(search: Search) -> bool:
    return search.after_score < math.inf


@inline
def is_past_cursor(search: Search, score: float, segment: int, row: int) -> bool:
    if score != search.after_score:
        return score < search.after_score
    keys = search.keys[segment]
    if keys.are_strings:
        key = keys.text[keys.values[row] : keys.values[row + 1]]
        return compare_bytes(key, search.after_text) > 0
    return keys.values[row] > search.after_number


@step
def open_source(search: Search, scorer: Scorer, segment: int) -> Source:
    source, restriction = take(search.arena, Source, 1)[0], search.restrictions[segment]
    if len(restriction.tests) and len(scorer.words):
        mask_if_cheaper(search.arena, restriction, scorer)
    allowed, source.tests = restriction.allowed, restriction.tests
    source.scorer, source.allowed, source.term, source.next = scorer, allowed, -1, 0
    source.driver = driver = take(search.arena, Driver, 1)[0]
    driver.scorer, driver.word, driver.batch_size = scorer, 0, _FIRST_BATCH
    # Under a quarter of the rows.
    source.masks_first = allowed.count < 16 * len(allowed.bitmap)
    listed_cost = allowed.count * _LISTED_ROW_COST * len(scorer.words)
    listed_cost += int(len(allowed.bitmap) * _LISTED_WORD_COST)
    if len(scorer.words) == 0 or allowed.count == 0:
        source.algorithm = _NOTHING
    elif source.masks_first and listed_cost < scorer.most_matches:
        source.algorithm = _LISTED
    elif not scorer.clause.node.needs_all:
        source.algorithm, source.driven_words = _DISJUNCTION, words_to_drive(scorer)
    elif search.bulk_and:
        source.algorithm = _CONJUNCTION
    else:
        source.algorithm, source.masks_first = _LEAPFROG, False
    return source


@step
def next_matches(search: Search, source: Source, raw_floor: float) -> bool:
    """Fill `search.batch` with allowed matches and their exact, unboosted scores.

    Each match that may reach the floor comes once; some others may come too. Return False at the
    end, or when the call should stop.
    """
    batch, scorer, floor = search.batch, source.scorer, f32(raw_floor)
    while source.algorithm != _NOTHING and not should_stop(search.call):
        if source.algorithm == _DISJUNCTION:
            has_more = next_disjunction(source, batch, floor)
            if not has_more and source.driven_words < words_worth_driving(scorer):
                _choose_for_other_words(search.arena, source, floor)
                continue
        elif source.algorithm == _SUMMING:
            has_more = next_summed(source, batch, floor)
        elif source.algorithm == _CONJUNCTION:
            has_more = next_conjunction(source, batch, floor)
        elif source.algorithm == _LEAPFROG:
            has_more = next_leapfrog(source, batch, floor)
        else:
            has_more = next_listed(source, batch, floor)
        if not has_more:
            break
        if batch.count and len(source.allowed.bitmap) and not source.masks_first:
            keep_allowed(batch, scorer.index.rows, source.allowed.bitmap)
        for test in source.tests:
            keep_passing(batch, scorer.index.rows, test)
        keep_true_matches(search, batch, scorer)
        if batch.count:
            return True
    return False


@inline
def _choose_for_other_words(arena: Arena, source: Source, floor: float) -> None:
    if summing_pays(source, floor):
        source.algorithm = _SUMMING
        start_summing(arena, source)
    else:
        source.driven_words = words_worth_driving(source.scorer)


@step
def keep_true_matches(search: Search, batch: Batch, scorer: Scorer) -> None:
    """Apply the conditions that scoring does not: enough of the words, and a phrase's order."""
    node = scorer.clause.node
    if batch.count and node.is_phrase and len(scorer.clause.slots) > 1:
        keep_phrases(search.arena, batch, scorer, search.call)
    if batch.count and node.minimum > 1:
        for i in range(batch.count):
            batch.tallies[i] = 0
        for word in scorer.words:
            flag_present(batch, word)
            for i in range(batch.count):
                batch.tallies[i] += batch.flags[i] * word.repeats
        for i in range(batch.count):
            batch.flags[i] = batch.tallies[i] >= node.minimum
        keep_flagged(batch, True)
