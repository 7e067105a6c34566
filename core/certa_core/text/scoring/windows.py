"""Walks one term's postings zone by zone, and batches those that may reach the floor.

From the floor and the zone's bounds follows the least frequency worth looking at. It is tested on
a vector of postings at a time, so most are never decoded. A term with a bitmap also applies the
bitmaps and least frequencies of the other common words, 64 docs at a time.
"""

import math

from certa_core.native.bits import count_ones, deposit_bits, low_bits, lowest_one
from certa_core.native.compiler import inline, step
from certa_core.native.lanes import compress, convert, load, splat, store
from certa_core.native.layout import Span, Struct, f32, i32, i64, u64
from certa_core.native.memory import stack
from certa_core.text.bm25 import least_frequency, length_norm, term_score
from certa_core.text.index.format import LARGE, doc_length
from certa_core.text.index.postings import LANES, Postings, frequency_in, high_bits
from certa_core.text.scoring.batch import FULL_BATCH, RUN_DOCS, Batch, gather_norms
from certa_core.text.scoring.scorer import Scorer

_RUN_WORDS = RUN_DOCS // 64
_MOST_SIEVES = 6
# Covers the rounding in `least_frequency`.
_FREQUENCY_MARGIN = 1 - 2.0**-16


class Driver(Struct):
    scorer: Scorer
    word: int
    postings: Postings
    # A bit for each zone still to visit.
    zones: int
    zone: int
    # What is left of the zone, in postings or in words of the bitmap.
    at: int
    end: int
    # Batches and runs start small and double, so that the floor rises before much is scored.
    batch_size: int
    run_words: int


@step
def start_driver(driver: Driver, word: int, postings: Postings, floor: float) -> None:
    later = driver.scorer.words[word].later
    driver.word, driver.postings, driver.run_words = word, postings, 1
    driver.zones = driver.zone = driver.at = driver.end = 0
    for zone in range(0, len(later), LANES):
        bounds = load(postings.bounds, zone, LANES)
        driver.zones |= ((bounds > 0) & (bounds + load(later, zone, LANES) >= floor)) << zone


@step
def fill_batch(driver: Driver, batch: Batch, floor: float) -> bool:
    """Fill the batch with docs, and their frequencies as `scores`. Return False at the end."""
    postings, later = driver.postings, driver.scorer.words[driver.word].later
    batch.count = 0
    while batch.count < driver.batch_size:
        if driver.at >= driver.end or postings.bounds[driver.zone] + later[driver.zone] < floor:
            if driver.zones == 0:
                break
            _enter_next_zone(driver)
        elif postings.dense:
            _fill_dense(driver, batch, floor)
        else:
            _fill_sparse(driver, batch, floor - later[driver.zone])
    if batch.count >= driver.batch_size:
        driver.batch_size = min(2 * driver.batch_size, FULL_BATCH)
    return batch.count > 0


@step
def score_driver(driver: Driver, batch: Batch) -> None:
    """Turn the frequencies that `fill_batch` left into the driving term's scores."""
    postings, scores = driver.postings, batch.scores
    store(scores, batch.count, splat(1, f32, LANES))
    gather_norms(batch, driver.scorer)
    for at in range(0, batch.count, LANES):
        large = load(scores, at, LANES) == LARGE
        while large:
            i = at + lowest_one(large)
            large &= large - 1
            scores[i] = frequency_in(postings, batch.docs[i])
        frequencies = load(scores, at, LANES)
        store(scores, at, term_score(postings.weight, frequencies, load(batch.norms, at, LANES)))


@inline
def _enter_next_zone(driver: Driver) -> None:
    postings, zone_shift = driver.postings, driver.scorer.index.zone_shift
    zone = driver.zone = lowest_one(driver.zones)
    driver.zones &= driver.zones - 1
    if postings.dense:
        driver.at = zone << zone_shift - 6
        driver.end = min(zone + 1 << zone_shift - 6, len(postings.bits))
    else:
        starts, shift = postings.starts, zone_shift - postings.shift
        driver.at, driver.end = (
            starts[zone << shift],
            starts[min(zone + 1 << shift, len(starts) - 1)],
        )


@inline
def _least_stored(scorer: Scorer, postings: Postings, doc: int, needed: float) -> int:
    """Return the least stored frequency that scores `needed` at `doc` or in any longer row."""
    if needed <= 0:
        return 1
    norm = length_norm(scorer.norms, doc_length(scorer.index, doc))
    least = least_frequency(postings.weight, norm, needed) * _FREQUENCY_MARGIN
    return max(1, math.ceil(min(least, LARGE)))


@inline
def _fill_sparse(driver: Driver, batch: Batch, needed: float) -> None:
    postings, at, end, count = driver.postings, driver.at, driver.end, batch.count
    lows, frequencies, docs, scores = postings.lows, postings.frequencies, batch.docs, batch.scores
    high = high_bits(driver.zone << driver.scorer.index.zone_shift)
    least = _least_stored(driver.scorer, postings, high | lows[at], needed)
    while at < end and count < driver.batch_size:
        if least > 1:
            at += lowest_one(load(frequencies, at, 64) >= least)
            if at >= end:
                break
        stored = load(frequencies, at, LANES)
        wanted = (stored >= least) & low_bits(end - at)
        store(docs, count, compress(convert(load(lows, at, LANES), i32) | high, wanted))
        store(scores, count, compress(convert(stored, f32), wanted))
        at, count = at + LANES, count + count_ones(wanted)
    driver.at, batch.count = at, count


@step
def _fill_dense(driver: Driver, batch: Batch, floor: float) -> None:
    sieves, leasts, run = (
        stack(Postings, _MOST_SIEVES),
        stack(i64, _MOST_SIEVES),
        stack(u64, _RUN_WORDS),
    )
    sieve_count = _choose_sieves(driver, floor, sieves, leasts)
    while driver.at < driver.end and batch.count < driver.batch_size:
        words = min(driver.run_words, driver.end - driver.at)
        for at in range(0, _RUN_WORDS, 8):
            store(run, at, splat(-1, u64, 8))
        for i in range(sieve_count):
            _sift(sieves[i], leasts[i], driver.at, run[:words])
        _unpack(driver.postings, driver.at, run, words, batch)
        driver.at += words
        driver.run_words = min(2 * driver.run_words, _RUN_WORDS)


@inline
def _choose_sieves(driver: Driver, floor: float, sieves: Span[Postings], leasts: Span[i64]) -> int:
    """List the driving term and the other bitmaps that a doc must be in, with least frequencies."""
    scorer, zone, doc = driver.scorer, driver.zone, driver.at << 6
    later = scorer.words[driver.word].later[zone]
    sieves[0], leasts[0] = (
        driver.postings,
        _least_stored(scorer, driver.postings, doc, floor - later),
    )
    spare = driver.postings.bounds[zone] + later - floor
    count = 1
    for word in scorer.words[driver.word + 1 :]:
        needed = word.bounds[zone] - spare
        is_required = needed > 0 or scorer.clause.node.needs_all
        if (
            is_required
            and len(word.postings) == 1
            and word.postings[0].dense
            and count < len(sieves)
        ):
            sieves[count] = word.postings[0]
            leasts[count] = _least_stored(scorer, word.postings[0], doc, needed)
            count += 1
    return count


@inline
def _sift(postings: Postings, least: int, first: int, run: Span[u64]) -> None:
    bits, ranks, frequencies = postings.bits[first:], postings.ranks[first:], postings.frequencies
    if least == 1:
        for i in range(len(run)):
            run[i] &= bits[i]
    else:
        for i in range(len(run)):
            run[i] &= deposit_bits(load(frequencies, ranks[i], 64) >= least, bits[i])


@inline
def _unpack(postings: Postings, first: int, run: Span[u64], words: int, batch: Batch) -> None:
    docs, scores, count, frequencies = batch.docs, batch.scores, batch.count, postings.frequencies
    occupied = 0
    for at in range(0, _RUN_WORDS, 8):
        occupied |= (load(run, at, 8) != 0) << at
    occupied &= low_bits(words)
    while occupied:
        word = first + lowest_one(occupied)
        occupied &= occupied - 1
        wanted, present, rank = run[word - first], postings.bits[word], postings.ranks[word]
        while wanted:
            docs[count] = word << 6 | lowest_one(wanted)
            scores[count] = frequencies[rank + count_ones(present & ~wanted & (wanted - 1))]
            wanted &= wanted - 1
            count += 1
    batch.count = count
