"""Makes the predicate for each kind of comparison, from its operands: columns or values."""

import operator
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from certa_core.filter.columns import Column
from certa_core.filter.moments import Moment
from certa_core.filter.predicates import (
    EVERY_ROW,
    NO_ROW,
    AllOf,
    AnyOf,
    ColumnsCompared,
    Missing,
    Others,
    Pattern,
    Predicate,
    Ranges,
    join,
)
from certa_core.filter.scales import Bound, is_text
from certa_model import limits
from certa_model.checks import check_text
from certa_model.errors import InvalidArgument, shown

NEGATED = {"=": "!=", "!=": "=", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MIRRORED = {"=": "=", "!=": "!=", "<": ">", ">": "<", "<=": ">=", ">=": "<="}
# A few elements of a list are quickest found one by one, from the bitmaps of the index.
_SEPARATE_ELEMENTS = 3
_WILDCARDS = {"%": ".*", "_": "."}


def compare(left: Any, sign: str, right: Any) -> Predicate:
    if left is None or right is None:
        return NO_ROW
    if not isinstance(left, Column):
        if isinstance(right, Column):
            return compare(right, _MIRRORED[sign], left)
        return _compare_values(left, sign, right)
    if isinstance(right, Column):
        if _single(left).scale.family != _single(right).scale.family:
            raise InvalidArgument(
                f"cannot compare {left.name} ({left.type}) with {right.name} ({right.type})"
            )
        return ColumnsCompared(left, sign, right)
    low, high = _span(_single(left), right)
    if sign == "=":
        return Ranges(left, (low, high))
    if sign[0] == ">":
        return Ranges(left, (high if sign == ">" else low,))
    if sign == "!=":
        return Ranges(left, (left.scale.lowest, low, high))
    return Ranges(left, (left.scale.lowest, low if sign == "<" else high))


def between(column: Column, low: Any, low_sign: str, high: Any, high_sign: str) -> Predicate:
    """A lower and an upper limit, the commonest pair by far, in a third of the time of joining."""
    if low is None or high is None:
        return NO_ROW
    span = column.scale.span
    try:
        start, end = span(low)[low_sign == ">"], span(high)[high_sign == "<="]
    except ValueError:
        # Each by itself names the value at fault.
        return AllOf([compare(column, low_sign, low), compare(column, high_sign, high)])
    return Ranges(column, (start if start < end else end, end))


def is_null(operand: Any, negated: bool) -> Predicate:
    if isinstance(operand, Column):
        return Others(Missing(operand)) if negated else Missing(operand)
    return EVERY_ROW if (operand is None) != negated else NO_ROW


def is_same(left: Any, right: Any, negated: bool) -> Predicate:
    """IS NOT DISTINCT FROM."""
    same = AnyOf([compare(left, "=", right), AllOf([is_null(left, False), is_null(right, False)])])
    return Others(same) if negated else same


def is_in(operand: Any, choices: Sequence[Any], negated: bool) -> Predicate:
    if not choices:
        return EVERY_ROW if negated else NO_ROW
    if not isinstance(operand, Column) or any(isinstance(choice, Column) for choice in choices):
        parts = [compare(operand, "!=" if negated else "=", choice) for choice in choices]
        return join(parts, AllOf if negated else AnyOf)
    _single(operand)
    spans = sorted({_span(operand, choice) for choice in choices if choice is not None})
    bounds = [bound for span in spans for bound in span]
    if not negated:
        return Ranges(operand, bounds)
    return NO_ROW if None in choices else Ranges(operand, [operand.scale.lowest, *bounds])


def holds(
    column: Any, wanted: Sequence[Any], kind: type[AllOf | AnyOf], negated: bool
) -> Predicate:
    """Whether a list holds all or any of some values, nulls apart. NULL for a null list."""
    if column is None:
        return NO_ROW
    if not isinstance(column, Column) or not column.is_list:
        raise InvalidArgument(f"expected a column of lists, not {_described(column)}")
    spans = {_span(column, value) for value in wanted if value is not None}
    found: Predicate = kind([Ranges(column, span) for span in spans])
    if kind is AnyOf and len(spans) > _SEPARATE_ELEMENTS:
        found = Ranges(column, [bound for span in sorted(spans) for bound in span])
    if negated:
        return Others(AnyOf([found, Missing(column)]))
    return found if spans else AllOf([found, Others(Missing(column))])


def contains(column: Any, value: Any, negated: bool, nulls_count: bool) -> Predicate:
    """With `nulls_count`, a null in the list might be the value, as in `value = ANY(list)`."""
    found = holds(column, [value], AnyOf, negated)
    if value is None:
        return NO_ROW
    if negated and nulls_count:
        return AllOf([found, Others(Missing(column, elements=True))])
    return found


def like(column: Any, pattern: Any, escape: Any, ignore_case: bool, negated: bool) -> Predicate:
    if column is None or pattern is None or escape is None:
        return NO_ROW
    if not isinstance(column, Column) or not is_text(column.type):
        raise InvalidArgument(f"LIKE needs a column of strings, not {_described(column)}")
    if not isinstance(pattern, str):
        raise InvalidArgument(f"a LIKE pattern must be a string, not {_described(pattern)}")
    if not isinstance(escape, str) or len(escape) > 1:
        raise InvalidArgument(f"ESCAPE must be one character, not {_described(escape)}")
    items = list(_pattern_items(pattern, escape))
    wild = [character for character, is_wild in items if is_wild]
    if not ignore_case and (not wild or (wild == ["%"] and items[-1][1])):
        start = "".join(character for character, is_wild in items if not is_wild).encode()
        # No UTF-8 holds the byte 0xFF.
        bounds = start, start + (b"\xff" if wild else b"\0")
        return Ranges(column, (b"", *bounds) if negated else bounds)
    check_text("a LIKE pattern", pattern, limits.MAX_PATTERN_CHARACTERS)
    body = "".join(_WILDCARDS[c] if is_wild else f"\\x{{{ord(c):x}}}" for c, is_wild in items)
    # Without its outer wildcards, the search stops at the first match.
    regex = f"^{body}$".removeprefix("^.*").removesuffix(".*$")
    return Pattern(column, f"(?s){regex}", ignore_case, negated)


def _pattern_items(pattern: str, escape: str) -> Iterator[tuple[str, bool]]:
    """Yield each character, and whether it is a wildcard."""
    characters = iter(pattern)
    for character in characters:
        if character != escape:
            yield character, character in _WILDCARDS
        elif escaped := next(characters, None):
            yield escaped, False
        else:
            raise InvalidArgument(f"the pattern {shown(pattern)} ends in its escape character")


def _compare_values(left: Any, sign: str, right: Any) -> Predicate:
    kinds = {type(left), type(right)}
    try:
        if len(kinds) == 1 or kinds <= {int, float, Decimal}:
            return EVERY_ROW if OPERATORS[sign](left, right) else NO_ROW
    except TypeError, ArithmeticError:
        pass
    raise InvalidArgument(f"cannot compare {_described(left)} with {_described(right)}")


def _single(column: Column) -> Column:
    if column.is_list:
        raise InvalidArgument(
            f"column {column.name} holds lists; test them with list_contains(column, value), "
            "list_has_any or list_has_all"
        )
    return column


def _span(column: Column, value: Any) -> tuple[Bound, Bound]:
    scale = column.scale
    try:
        return scale.span(value)
    except ValueError:
        raise InvalidArgument(
            f"cannot compare {_described(column)} with {_described(value)}; it takes {scale.family}"
        ) from None


def _described(operand: Any) -> str:
    if isinstance(operand, Column):
        return f"column {operand.name} ({operand.type})"
    if isinstance(operand, Moment):
        return "a time of day" if operand.of_day else "a date or timestamp"
    return str(operand)[:80] if isinstance(operand, Decimal) else shown(operand)
