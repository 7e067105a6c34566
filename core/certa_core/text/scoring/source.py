"""The state that each search algorithm keeps while it hands out one segment's matches."""

from certa_core.masks import RowMask
from certa_core.native.layout import Span, Struct, u64
from certa_core.text.scoring.scorer import Scorer
from certa_core.text.scoring.windows import Driver


class Allowed(Struct):
    """A segment's share of a RowMask. An empty bitmap allows every row."""

    bitmap: Span[u64]
    count: int


class Source(Struct):
    scorer: Scorer
    algorithm: int
    allowed: Allowed
    # Whether the mask drops so many docs that it is worth testing before they are scored.
    masks_first: bool
    driver: Driver
    # Which of the driving word's terms the driver is on.
    term: int
    # For the algorithms that have no driver: the next doc, or word of the mask, to look at.
    next: int


def allowed_table(mask: RowMask) -> Span[Allowed]:
    if (table := mask.derived.get(Allowed)) is None:
        shares = zip(mask.bitmaps, mask.counts, strict=True)
        table = Allowed.table([Allowed(bitmap=bitmap, count=count) for bitmap, count in shares])
        mask.derived[Allowed] = table
    return table
