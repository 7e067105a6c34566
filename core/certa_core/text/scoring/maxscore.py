"""OR, by block-max MaxScore.

The rarest word drives first and the commoner ones are probed. The next word then drives over the
docs that lack the first, and so on, in whichever zones the words that remain can still reach the
floor. So the long postings of common words are seldom walked at all.
"""

from certa_core.native.compiler import step
from certa_core.text.scoring.batch import Batch, keep_allowed, score_words
from certa_core.text.scoring.driving import keep_best_expansion, keep_unseen, next_candidates
from certa_core.text.scoring.source import Source
from certa_core.text.scoring.windows import score_driver


@step
def next_disjunction(source: Source, batch: Batch, floor: float) -> bool:
    scorer, driver = source.scorer, source.driver
    if not next_candidates(source, batch, source.driven_words, floor):
        return False
    if source.masks_first:
        keep_allowed(batch, scorer.index.rows, source.allowed.bitmap)
    score_driver(driver, batch)
    score_words(batch, scorer, driver.word + 1, floor)
    keep_unseen(source, batch, driver.word)
    keep_best_expansion(source, batch)
    return True
