"""A buffer of candidate docs, and the steps that score and thin it.

Each step runs over the whole buffer without branching on a candidate, so the processor overlaps
their cache misses.
"""

from certa_core.bitmaps import clear_bits
from certa_core.native.bits import bit_at, count_ones, low_bits, lowest_one
from certa_core.native.compiler import inline, step
from certa_core.native.lanes import Lanes, blend, compress, convert, load, maximum, splat, store
from certa_core.native.layout import Span, Struct, f32, i32, i64, u8, u64
from certa_core.native.memory import Arena, reinterpret, take
from certa_core.text.bm25 import length_norm, term_score
from certa_core.text.index.format import LARGE
from certa_core.text.index.postings import (
    LANES,
    Postings,
    frequency_in,
    locate_dense,
    locate_sparse,
    set_docs,
)
from certa_core.text.scoring.scorer import Scorer, WordPostings

# A batch is handed on once it has this many candidates. The last step of filling may add a run.
FULL_BATCH = 256
RUN_DOCS = 4096
BATCH_ROOM = FULL_BATCH + RUN_DOCS + 2 * LANES


class Batch(Struct):
    count: int
    # These three stay in step as candidates are dropped.
    docs: Span[i32]
    norms: Span[f32]
    scores: Span[f32]
    # The rest pass a value per candidate from one step to the next.
    flags: Span[u8]
    word_scores: Span[f32]
    hopes: Span[f32]
    tallies: Span[i64]


@step
def new_batch(arena: Arena) -> Batch:
    batch = take(arena, Batch, 1)[0]
    batch.docs, batch.flags = take(arena, i32, BATCH_ROOM), take(arena, u8, BATCH_ROOM)
    batch.norms, batch.scores = take(arena, f32, BATCH_ROOM), take(arena, f32, BATCH_ROOM)
    batch.word_scores, batch.hopes = take(arena, f32, BATCH_ROOM), take(arena, f32, BATCH_ROOM)
    batch.tallies, batch.count = take(arena, i64, BATCH_ROOM), 0
    return batch


@inline
def _keep(batch: Batch, at: int, scores: Lanes, wanted: int, kept: int) -> int:
    """Move the wanted candidates of one vector down to `kept`, and return where they end."""
    wanted &= low_bits(batch.count - at)
    store(batch.docs, kept, compress(load(batch.docs, at, LANES), wanted))
    store(batch.norms, kept, compress(load(batch.norms, at, LANES), wanted))
    store(batch.scores, kept, compress(scores, wanted))
    return int(kept + count_ones(wanted))


@step
def keep_flagged(batch: Batch, flagged: bool) -> None:
    """Keep the candidates whose flag is set, or those whose flag is clear."""
    kept = 0
    for at in range(0, batch.count, LANES):
        flags = load(batch.flags, at, LANES)
        wanted = flags != 0 if flagged else flags == 0
        kept = _keep(batch, at, load(batch.scores, at, LANES), wanted, kept)
    batch.count = kept


@step
def keep_allowed(batch: Batch, rows: Span[i32], allowed: Span[u64]) -> None:
    docs, flags = batch.docs, batch.flags
    for i in range(batch.count):
        flags[i] = bit_at(allowed, rows[docs[i]])
    keep_flagged(batch, True)


@step
def _flag_by_bitmap(batch: Batch, word: WordPostings) -> int:
    """Flag and count the candidates that have a word, or return -1 while it has no bitmap."""
    bitmap, docs, flags, count = word.docs, batch.docs, batch.flags, 0
    if not word.has_docs:
        word.probes_left -= batch.count * len(word.postings)
        if word.probes_left > 0:
            return -1
        clear_bits(bitmap)
        for postings in word.postings:
            set_docs(postings, bitmap)
        word.has_docs = True
    for i in range(batch.count):
        flags[i] = bit_at(bitmap, docs[i])
        count += flags[i]
    return count


@step
def flag_present(batch: Batch, word: WordPostings) -> None:
    """Flag the candidates that have any of the word's terms."""
    if len(word.docs) and _flag_by_bitmap(batch, word) >= 0:
        return
    docs, flags, count = batch.docs, batch.flags, batch.count
    keep_old = 0
    for postings in word.postings:
        bits, starts, lows, shift = postings.bits, postings.starts, postings.lows, postings.shift
        if postings.dense:
            for i in range(count):
                flags[i] = flags[i] & keep_old | bit_at(bits, docs[i])
        else:
            for i in range(count):
                flags[i] = flags[i] & keep_old | locate_sparse(starts, lows, shift, docs[i])[0]
        keep_old = 1


@inline
def _flag_frequencies(batch: Batch, postings: Postings) -> None:
    docs, flags, frequencies = batch.docs, batch.flags, postings.frequencies
    # An absent doc reads the first frequency, which stays in cache.
    if postings.dense:
        bits, ranks = postings.bits, postings.ranks
        for i in range(batch.count):
            found, at = locate_dense(bits, ranks, docs[i])
            flags[i] = frequencies[at & -found] & -found
    else:
        starts, lows, shift = postings.starts, postings.lows, postings.shift
        for i in range(batch.count):
            found, at = locate_sparse(starts, lows, shift, docs[i])
            flags[i] = frequencies[at & -found] & -found


@step
def gather_norms(batch: Batch, scorer: Scorer) -> None:
    docs, gathered = batch.docs, reinterpret(batch.norms, i32)
    lengths, shift = scorer.index.lengths, scorer.index.group_shift
    # Lanes past the end are computed too, and stray bits there could give slow denormals.
    store(gathered, batch.count, splat(1, i32, LANES))
    for i in range(batch.count):
        gathered[i] = lengths[docs[i] >> shift]
    for at in range(0, batch.count, LANES):
        store(batch.norms, at, length_norm(scorer.norms, convert(load(gathered, at, LANES), f32)))


@step
def score_terms(batch: Batch, terms: Span[Postings]) -> None:
    """Set `word_scores` to the best score among the terms, or zero where there is none."""
    best = batch.word_scores
    for i in range(len(terms)):
        postings = terms[i]
        _flag_frequencies(batch, postings)
        for at in range(0, batch.count, LANES):
            stored = load(batch.flags, at, LANES)
            large = stored == LARGE
            scores = term_score(postings.weight, convert(stored, f32), load(batch.norms, at, LANES))
            scores = blend((stored != 0) & ~large, scores, 0)
            store(best, at, maximum(scores, load(best, at, LANES)) if i else scores)
            if large:
                _score_large(batch, postings, at, large & low_bits(batch.count - at))


@step
def _score_large(batch: Batch, postings: Postings, at: int, lanes: int) -> None:
    while lanes:
        i = at + lowest_one(lanes)
        lanes &= lanes - 1
        frequency = f32(frequency_in(postings, batch.docs[i]))
        score = term_score(postings.weight, frequency, batch.norms[i])
        batch.word_scores[i] = max(batch.word_scores[i], score)


@step
def _score_flagged(batch: Batch, terms: Span[Postings]) -> None:
    """Do as `score_terms` does, where only the flagged candidates have any of the terms."""
    for i in range(batch.count):
        best = f32(0)
        for postings in terms[: len(terms) * batch.flags[i]]:
            frequency = frequency_in(postings, batch.docs[i])
            if frequency:
                best = max(best, term_score(postings.weight, f32(frequency), batch.norms[i]))
        batch.word_scores[i] = best


@step
def add_word_scores(batch: Batch, scorer: Scorer, word: WordPostings, floor: float) -> None:
    """Add `word_scores` in, and drop the candidates that the later words cannot lift to `floor`."""
    docs, hopes, later, shift = batch.docs, batch.hopes, word.later, scorer.index.zone_shift
    for i in range(batch.count):
        hopes[i] = later[docs[i] >> shift]
    optional = 0 if scorer.clause.node.needs_all else -1
    kept = 0
    for at in range(0, batch.count, LANES):
        own = load(batch.word_scores, at, LANES)
        scores = load(batch.scores, at, LANES) + own
        wanted = (scores + load(hopes, at, LANES) >= floor) & ((own > 0) | optional)
        kept = _keep(batch, at, scores, wanted, kept)
    batch.count = kept


@step
def score_words(batch: Batch, scorer: Scorer, first: int, floor: float) -> None:
    """Add the words from `first` on, thinning the batch after each."""
    for word in scorer.words[first:]:
        if batch.count == 0:
            break
        if len(word.docs) and 0 <= _flag_by_bitmap(batch, word) < batch.count // 2:
            _score_flagged(batch, word.postings)
        else:
            score_terms(batch, word.postings)
        add_word_scores(batch, scorer, word, floor)


@step
def score_docs(batch: Batch, scorer: Scorer, floor: float) -> None:
    """Score any docs from nothing, and keep those that have the words and may reach `floor`."""
    for at in range(0, batch.count, LANES):
        store(batch.scores, at, splat(0, f32, LANES))
    gather_norms(batch, scorer)
    score_words(batch, scorer, 0, floor)
    kept = 0
    for at in range(0, batch.count, LANES):
        scores = load(batch.scores, at, LANES)
        kept = _keep(batch, at, scores, scores > 0, kept)
    batch.count = kept
