"""AND and phrase, by the classic loop: each word in turn skips to the doc that the last reached."""

from certa_core.native.bits import lowest_one
from certa_core.native.compiler import inline, step
from certa_core.native.lanes import load
from certa_core.native.layout import f32
from certa_core.text.bm25 import length_norm, term_score
from certa_core.text.index.format import doc_length
from certa_core.text.index.postings import Postings, frequency_in, high_bits
from certa_core.text.scoring.batch import Batch
from certa_core.text.scoring.scorer import Scorer, WordPostings
from certa_core.text.scoring.source import Source

_NO_MORE_DOCS = 1 << 31
_SEEK_LANES = 32


@step
def next_leapfrog(source: Source, batch: Batch, floor: float) -> bool:
    """Hand out one doc at a time."""
    scorer, doc = source.scorer, source.next
    lead, zone_shift = scorer.words[0], scorer.index.zone_shift
    while True:
        doc = _seek_word(lead, doc)
        if doc == _NO_MORE_DOCS:
            return False
        zone = doc >> zone_shift
        if lead.bounds[zone] + lead.later[zone] < floor:
            doc = zone + 1 << zone_shift
            continue
        furthest = doc
        for word in scorer.words[1:]:
            furthest = _seek_word(word, doc)
            if furthest != doc:
                break
        if furthest == doc:
            batch.count, batch.docs[0], batch.scores[0] = 1, doc, _score(scorer, doc)
            if batch.scores[0] >= floor:
                source.next = doc + 1
                return True
        doc = max(furthest, doc + 1)


@inline
def _score(scorer: Scorer, doc: int) -> float:
    norm, score = length_norm(scorer.norms, doc_length(scorer.index, doc)), f32(0)
    for word in scorer.words:
        best = f32(0)
        for postings in word.postings:
            frequency = frequency_in(postings, doc)
            if frequency:
                best = max(best, term_score(postings.weight, f32(frequency), norm))
        score += best
    return score


@step
def _seek_word(word: WordPostings, target: int) -> int:
    """Return the first doc from `target` on that has the word."""
    doc = _NO_MORE_DOCS
    for postings in word.postings:
        if target < postings.index.doc_count:
            doc = min(
                doc,
                _seek_dense(postings, target) if postings.dense else _seek_sparse(postings, target),
            )
    return doc


@inline
def _seek_dense(postings: Postings, target: int) -> int:
    word = target >> 6
    bits = postings.bits[word] & -1 << (target & 63)
    while bits == 0:
        word += 1
        if word == len(postings.bits):
            return _NO_MORE_DOCS
        bits = postings.bits[word]
    return int(word << 6 | lowest_one(bits))


@inline
def _seek_sparse(postings: Postings, target: int) -> int:
    starts, bucket = postings.starts, target >> postings.shift
    at, end, skipped = starts[bucket], starts[bucket + 1], _SEEK_LANES
    while at < end and skipped == _SEEK_LANES:
        skipped = min(lowest_one(load(postings.lows, at, _SEEK_LANES) >= target), _SEEK_LANES)
        at = min(at + skipped, end)
    if at == postings.count:
        return _NO_MORE_DOCS
    while starts[bucket + 1] <= at:
        bucket += 1
    return high_bits(bucket << postings.shift) | postings.lows[at]
