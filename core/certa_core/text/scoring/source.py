"""The state that each search algorithm keeps while it hands out one segment's matches."""

from certa_core.filter.restrictions import Test
from certa_core.masks import Allowed
from certa_core.native.layout import Span, Struct, f32
from certa_core.text.scoring.scorer import Scorer
from certa_core.text.scoring.windows import Driver


class Source(Struct):
    scorer: Scorer
    algorithm: int
    allowed: Allowed
    # Whether the mask drops so many docs that it is worth testing before they are scored.
    masks_first: bool
    # What a row has to pass beside the mask.
    tests: Span[Test]
    driver: Driver
    # Which of the driving word's terms the driver is on.
    term: int
    # How many words of an OR drive. Those after them are summed, a zone at a time, in `sums`.
    driven_words: int
    summed_words: int
    sums: Span[f32]
    # For the other algorithms: the next doc, or word of the mask, to look at.
    next: int
