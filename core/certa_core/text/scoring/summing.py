"""OR of many words, a term at a time.

MaxScore probes every later word for each posting that it drives, which grows with the square of the
words. So in a long query only the rarest few drive, to raise the floor. The words that can still
reach it are then added up over a zone, and the rest are probed for the docs whose sums have a hope.
"""

from certa_core.native.bits import lowest_one
from certa_core.native.compiler import inline, step
from certa_core.native.lanes import load, splat, store
from certa_core.native.layout import f32
from certa_core.native.memory import Arena, take
from certa_core.text.index.postings import LANES
from certa_core.text.scoring.batch import (
    FULL_BATCH,
    Batch,
    gather_norms,
    keep_allowed,
    score_words,
)
from certa_core.text.scoring.driving import keep_unseen
from certa_core.text.scoring.scorer import Scorer, best_possible, words_worth_driving
from certa_core.text.scoring.source import Source
from certa_core.text.scoring.windows import fill_batch, score_driver, start_driver

# Summing pays from this many words that can reach the floor, with a posting for one doc in 128.
_LEAST_SUMMED_WORDS = 6
_LEAST_POSTINGS_SHIFT = 7
# The words that drive first have about one posting for each 1,024 docs.
_DRIVEN_POSTINGS_SHIFT = 10
# Words without a bitmap are cheaper to sum than to probe, until what is left is this much of the
# floor and so rules most docs out.
_PROBED_SHARE = 0.6
_SMALLEST_SUM = 2.0**-126


@inline
def words_to_drive(scorer: Scorer) -> int:
    """Return how many words should drive before summing is considered."""
    count, postings, most = 0, 0, words_worth_driving(scorer)
    for word in scorer.words:
        # A word's expansions do not add up: it scores the best of them.
        if len(word.postings) > 1:
            return most
        postings += word.postings[0].count
        count += postings <= scorer.index.doc_count >> _DRIVEN_POSTINGS_SHIFT
    return count if most - count >= _LEAST_SUMMED_WORDS else most


@inline
def summing_pays(source: Source, floor: float) -> bool:
    scorer, word, postings = source.scorer, source.driven_words, 0
    while word < len(scorer.words) and best_possible(scorer, word) >= floor:
        postings += scorer.words[word].postings[0].count
        word += 1
    has_enough_postings = postings > scorer.index.doc_count >> _LEAST_POSTINGS_SHIFT
    return word - source.driven_words >= _LEAST_SUMMED_WORDS and has_enough_postings


@inline
def start_summing(arena: Arena, source: Source) -> None:
    source.sums, source.next = take(arena, f32, 1 << source.scorer.index.zone_shift), 0
    for at in range(0, len(source.sums), LANES):
        store(source.sums, at, splat(0, f32, LANES))


@step
def next_summed(source: Source, batch: Batch, floor: float) -> bool:
    scorer = source.scorer
    zone = source.next >> scorer.index.zone_shift
    if zone == scorer.index.zone_count:
        return False
    if source.next == zone << scorer.index.zone_shift:
        _sum_zone(source, batch, zone, floor)
    if source.summed_words == source.driven_words:
        source.next, batch.count = source.next + len(source.sums), 0
        return True
    _take_hopeful(source, batch, floor - scorer.words[source.summed_words - 1].later[zone])
    if source.masks_first:
        keep_allowed(batch, scorer.index.rows, source.allowed.bitmap)
    gather_norms(batch, scorer)
    score_words(batch, scorer, source.summed_words, floor)
    keep_unseen(source, batch, source.driven_words)
    return True


@inline
def _sum_zone(source: Source, batch: Batch, zone: int, floor: float) -> None:
    driver, sums = source.driver, source.sums
    source.summed_words = source.driven_words
    for word in source.scorer.words[source.driven_words :]:
        postings, rest = word.postings[0], word.bounds[zone] + word.later[zone]
        is_optional = postings.dense or source.summed_words == source.driven_words
        if rest < (floor if is_optional else _PROBED_SHARE * floor):
            break
        start_driver(driver, source.summed_words, postings, f32(0))
        driver.zones &= 1 << zone
        driver.batch_size = FULL_BATCH
        while fill_batch(driver, batch, f32(0)):
            score_driver(driver, batch)
            docs, scores = batch.docs, batch.scores
            for i in range(batch.count):
                sums[docs[i] & len(sums) - 1] += scores[i]
        source.summed_words += 1


@inline
def _take_hopeful(source: Source, batch: Batch, needed: float) -> None:
    """Move the next docs whose sums reach `needed` into the batch, and clear the sums passed."""
    sums, docs, scores, count = source.sums, batch.docs, batch.scores, 0
    first = source.next & -len(sums)
    at, least = source.next - first, max(f32(needed), f32(_SMALLEST_SUM))
    while at < len(sums) and count < FULL_BATCH:
        hopeful = load(sums, at, 64) >= least
        while hopeful:
            doc = at + lowest_one(hopeful)
            docs[count], scores[count] = first + doc, sums[doc]
            hopeful, count = hopeful & hopeful - 1, count + 1
        store(sums, at, splat(0, f32, 64))
        at += 64
    source.next, batch.count = first + at, count
