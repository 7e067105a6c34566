"""Drives from one term after another, and gives each doc to exactly one of them."""

from certa_core.native.compiler import step
from certa_core.native.layout import f32
from certa_core.text.bm25 import term_score
from certa_core.text.index.postings import frequency_in
from certa_core.text.scoring.batch import Batch, flag_present, keep_flagged, score_terms
from certa_core.text.scoring.source import Source
from certa_core.text.scoring.windows import fill_batch, start_driver


@step
def next_candidates(source: Source, batch: Batch, word_count: int, floor: float) -> bool:
    """Fill the batch from the terms of the first `word_count` words. Return False at the end."""
    driver, words = source.driver, source.scorer.words
    while source.term < 0 or not fill_batch(driver, batch, floor):
        word, term = driver.word, source.term + 1
        if term == len(words[word].postings):
            word, term = word + 1, 0
        if word >= word_count:
            return False
        source.term = term
        start_driver(driver, word, words[word].postings[term], floor)
    return True


@step
def keep_unseen(source: Source, batch: Batch, driven_words: int) -> None:
    """Drop the docs that have a word which has already driven."""
    for word in source.scorer.words[:driven_words]:
        if batch.count == 0:
            break
        flag_present(batch, word)
        keep_flagged(batch, False)


@step
def keep_best_expansion(source: Source, batch: Batch) -> None:
    """Drop the docs in which another term of the driving word scores more, or as much and is first.

    Such a doc belongs to that term, under which its score is complete.
    """
    terms, own = source.scorer.words[source.driver.word].postings, source.driver.postings
    if len(terms) == 1 or batch.count == 0:
        return
    own_scores, beaten = batch.hopes, batch.tallies
    for i in range(batch.count):
        frequency = f32(frequency_in(own, batch.docs[i]))
        own_scores[i], beaten[i] = term_score(own.weight, frequency, batch.norms[i]), 0
    score_terms(batch, terms[source.term :])
    for i in range(batch.count):
        beaten[i] = batch.word_scores[i] > own_scores[i]
    if source.term:
        score_terms(batch, terms[: source.term])
    for i in range(batch.count):
        batch.flags[i] = beaten[i] | (source.term > 0 and batch.word_scores[i] >= own_scores[i])
    keep_flagged(batch, False)
