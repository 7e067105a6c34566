"""Scores the rows of a mask directly, when they are fewer than the postings."""

from certa_core.native.bits import lowest_one
from certa_core.native.compiler import step
from certa_core.native.lanes import load
from certa_core.text.scoring.batch import FULL_BATCH, Batch, score_docs
from certa_core.text.scoring.source import Source

_SKIP_WORDS = 32


@step
def next_listed(source: Source, batch: Batch, floor: float) -> bool:
    bitmap, docs_of_rows, docs = source.allowed.bitmap, source.scorer.index.docs, batch.docs
    word, count = source.next, 0
    while word < len(bitmap) and count < FULL_BATCH:
        bits = bitmap[word]
        if bits == 0 and word + _SKIP_WORDS <= len(bitmap):
            word += min(lowest_one(load(bitmap, word, _SKIP_WORDS) != 0), _SKIP_WORDS)
            continue
        while bits:
            docs[count] = docs_of_rows[word << 6 | lowest_one(bits)]
            bits, count = bits & (bits - 1), count + 1
        word += 1
    source.next, batch.count = word, count
    score_docs(batch, source.scorer, floor)
    return count > 0
