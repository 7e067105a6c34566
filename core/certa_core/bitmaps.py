"""Steps over whole bitmaps, for kernels."""

from certa_core.native.bits import count_ones
from certa_core.native.compiler import step
from certa_core.native.layout import Span, u64


@step
def clear_bits(bitmap: Span[u64]) -> None:
    for word in range(len(bitmap)):
        bitmap[word] = 0


@step
def keep_bits(bitmap: Span[u64], others: Span[u64]) -> None:
    """Clear the bits that `others` lacks, unless it is empty."""
    for word in range(len(others)):
        bitmap[word] &= others[word]


@step
def count_bits(bitmap: Span[u64]) -> int:
    count = 0
    for word in range(len(bitmap)):
        count += count_ones(bitmap[word])
    return count
