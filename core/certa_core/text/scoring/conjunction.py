"""AND and phrase, in bulk.

The first pass only intersects a window of the rarest word with the others. The second gathers the
lengths of what is left back to back, then scores and prunes.
"""

from certa_core.native.compiler import step
from certa_core.text.scoring.batch import (
    Batch,
    flag_present,
    keep_allowed,
    keep_flagged,
    score_words,
)
from certa_core.text.scoring.driving import keep_best_expansion, next_candidates
from certa_core.text.scoring.source import Source
from certa_core.text.scoring.windows import score_driver


@step
def next_conjunction(source: Source, batch: Batch, floor: float) -> bool:
    scorer, driver = source.scorer, source.driver
    if not next_candidates(source, batch, 1, floor):
        return False
    for word in scorer.words[1:]:
        # A driver with a bitmap has applied the other bitmaps already.
        if not (driver.postings.dense and word.postings[0].dense):
            flag_present(batch, word)
            keep_flagged(batch, True)
        if batch.count == 0:
            return True
    if source.masks_first:
        keep_allowed(batch, scorer.index.rows, source.allowed.bitmap)
    score_driver(driver, batch)
    score_words(batch, scorer, 1, floor)
    keep_best_expansion(source, batch)
    return True
