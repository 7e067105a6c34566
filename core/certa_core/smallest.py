"""Sorts the smallest of some integers, for kernels."""

from certa_core.native.compiler import step
from certa_core.native.layout import Span, i64


@step
def sort_smallest(numbers: Span[i64], count: int) -> None:
    """Put the `count` smallest first, in order, by a heap. The rest are lost."""
    heap = numbers[:count]
    for at in range(count // 2 - 1, -1, -1):
        _sink(heap, at, heap[at])
    for number in numbers[count:]:
        if count and number < heap[0]:
            _sink(heap, 0, number)
    for last in range(count - 1, 0, -1):
        moved, heap[last] = heap[last], heap[0]
        _sink(heap[:last], 0, moved)


@step
def _sink(heap: Span[i64], at: int, number: int) -> None:
    child = 2 * at + 1
    while child < len(heap):
        child += child + 1 < len(heap) and heap[child + 1] > heap[child]
        if heap[child] <= number:
            break
        heap[at], at, child = heap[child], child, 2 * child + 1
    heap[at] = number
