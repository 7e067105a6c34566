"""The rows of each segment that a kernel may return: a mask, and the conditions of a new filter."""

from certa_core.bitmaps import count_bits, keep_bits
from certa_core.filter.sorted_rows import Condition, Sorted, count_within, find_cuts, set_within
from certa_core.masks import Allowed
from certa_core.native.compiler import inline, step
from certa_core.native.layout import Span, Struct, i64, u64
from certa_core.native.memory import Arena, take


class Test(Struct):
    index: Sorted
    cuts: Span[i64]


class Restriction(Struct):
    allowed: Allowed
    # The conditions that `allowed` does not yet take in, and room for a mask that does.
    tests: Span[Test]
    room: Span[u64]


@inline
def new_restrictions(
    arena: Arena, allowed: Span[Allowed], conditions: Span[Condition]
) -> Span[Restriction]:
    """`conditions` has as many for each segment in turn."""
    restrictions, own = take(arena, Restriction, len(allowed)), take(arena, Allowed, len(allowed))
    for segment in range(len(allowed)):
        restriction, own[segment] = restrictions[segment], allowed[segment]
        restriction.allowed = own[segment]
        restriction.tests = tests = take(arena, Test, len(conditions) // len(allowed))
        for i in range(len(tests)):
            condition = conditions[segment * len(tests) + i]
            tests[i].index, tests[i].cuts = condition.index, find_cuts(arena, condition)
        if len(tests):
            restriction.room = take(arena, u64, (len(tests[0].index.codes) + 63) >> 6)
    return restrictions


@step
def take_in_tests(arena: Arena, restriction: Restriction) -> None:
    """Narrow `allowed` to the rows that pass the tests, of which there is at least one."""
    tests, bitmap, allowed = restriction.tests, restriction.room, restriction.allowed
    set_within(tests[0].index, tests[0].cuts, bitmap)
    for test in tests[1:]:
        mark, passing = arena.used, take(arena, u64, len(bitmap))
        set_within(test.index, test.cuts, passing)
        keep_bits(bitmap, passing)
        arena.used = mark
    if len(allowed.bitmap) == 0 and len(tests) == 1:
        allowed.count = count_within(tests[0].index, tests[0].cuts)
    else:
        keep_bits(bitmap, allowed.bitmap)
        allowed.count = count_bits(bitmap)
    allowed.bitmap, restriction.tests = bitmap, tests[:0]
