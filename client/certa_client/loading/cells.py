"""Typing the cells of text files. Arrow parses them, and the whole load decides a column's type."""

import json
from bisect import bisect_left
from collections.abc import Callable
from datetime import datetime
from itertools import takewhile

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from certa_client.files import Files
from certa_client.loading.columns import folded
from certa_client.loading.values import CONVERSION_ERRORS
from certa_model.description import type_name
from certa_model.errors import InvalidArgument, shown

# A column takes the first type that all of its values fit.
JSON_STRING_TYPES = (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.string())
CELL_TYPES: tuple[pa.DataType, ...] = (
    pa.int64(),
    pa.uint64(),
    pa.float64(),
    pa.bool_(),
    pa.list_(pa.float64()),
    *JSON_STRING_TYPES,
)

# Among numbers and dates, "n/a" and its like stand for no value. In text they are text.
_NO_VALUE = pa.array(pyarrow.csv.ConvertOptions().null_values)
# What would not come back from a number as it was typed: 007, +4420, 0x1F.
_LOST_IN_A_NUMBER = r"^(\+|-?0[0-9xX])"
_LOST_IN_A_FLOAT = rf"{_LOST_IN_A_NUMBER}|^-?\d{{16,}}$"
# Digits, alone or after letters. Letters after them are as often a unit or a slip.
_CODE = r"^(\+?\d+|0[xX]\w+|\pL[\w/-]*\d\w*)$"

# Numbers and dates as any country writes them.
_NUMBER = r"^-?(\d+|[1-9]\d{0,2}([., \x{a0}\x{202f}]\d{3})+)([.,]\d+)?([eE][+-]?\d+)?$"
_DATE = (
    r"^(\d\d?[./-]\d\d?[./-]\d{4}|\d\d?/\d\d?/\d\d|\d{4}/\d\d?/\d\d?|\d{4}-\d\d-\d\d)"
    r"([ T]\d\d?:[\d:.+-]+ ?(Z|AM|PM)?)?$"
)
# Where semicolons part the fields, 1.234 is as likely a thousand and more.
_THOUSANDS = r"^-?(\d+|[1-9]\d{0,2}\.\d{3})$"

# Names the file and line at which a column holds a value.
Locate = Callable[[str, str], str]


def asked_type(files: Files, name: str) -> str | None:
    """Return the name of the type that the caller gives a column."""
    return {folded(column): alias for column, alias in files.types.items()}.get(folded(name))


class TextColumn:
    """Narrows down one column's type as its values go by, then parses them."""

    def __init__(self, name: str, types: tuple[pa.DataType, ...], files: Files) -> None:
        self._name = name
        self._files = files
        self._types = list(types)
        self._has_text = False
        self._first_values = pa.array([], pa.string())
        # Only the caller may ask for 007 to be read as 7.
        self._keeps_codes = asked_type(files, name) is None
        self._is_stated = len(types) == 1

    def observe(self, cells: pa.Array, locate: Locate, delimiter: str | None = None) -> None:
        """Take some more values, which came from JSON strings if they had no `delimiter`."""
        self._has_text |= cells.null_count < len(cells)
        if _is_text(self._types[0]) or not len(values := _values(cells).drop_null()):
            return
        fitting = [kind for kind in self._types if self._fits(values, kind)]
        if not fitting:
            raise InvalidArgument(
                f"{self._cite(self._first_misfit(values), locate)} does not fit the type "
                f"{type_name(self._types[0])}; correct it, or say how it is written with --type, "
                "--decimal or --date-format"
            )
        if delimiter is not None and fitting[0] != self._types[0]:
            self._check_change(values, fitting[0], locate, delimiter)
        self._types = fitting
        if not len(self._first_values):
            self._first_values = values

    def decide(self) -> pa.DataType:
        """Return the type, once every value has been observed."""
        if self._is_stated or len(self._first_values):
            return self._types[0]
        return pa.string() if self._has_text else pa.null()

    def parse(self, cells: pa.Array, kind: pa.DataType) -> pa.Array:
        if _is_text(kind):
            return cells.cast(kind)
        if pa.types.is_null(kind):
            return pa.nulls(len(cells))
        values = _values(cells)
        if pa.types.is_nested(kind):
            return pa.array([cell and json.loads(cell) for cell in values.to_pylist()]).cast(kind)
        if pa.types.is_temporal(kind):
            return self._parse_times(values, kind)
        if self._files.decimal is not None and not pa.types.is_boolean(kind):
            values = _with_decimal_point(values, self._files.decimal)
        if self._is_stated and pa.types.is_integer(kind):
            # pandas writes 12.0 where a column of integers has gaps.
            values = pc.replace_substring_regex(values, r"\.0$", "")
        return values.cast(kind)

    def _parse_times(self, values: pa.Array, kind: pa.DataType) -> pa.Array:
        layout = self._files.date_format
        if layout is None or _count(values, r"^\d{4}-\d\d-\d\d") == len(values.drop_null()):
            return values.cast(kind)
        # Arrow's own strptime would take 31 February for a day in March.
        distinct = values.dictionary_encode()
        times = [datetime.strptime(text, layout) for text in distinct.dictionary.to_pylist()]
        texts = [time.isoformat().removesuffix("T00:00:00") for time in times]
        return pa.array(texts, pa.string()).cast(kind).take(distinct.indices)

    def _fits(self, values: pa.Array, kind: pa.DataType) -> bool:
        # Failing is slow, and the first value usually tells.
        if not (self._parses(values[:1], kind) and self._parses(values, kind)):
            return False
        if self._keeps_codes and pa.types.is_integer(kind):
            return not _count(values, _LOST_IN_A_NUMBER)
        if self._keeps_codes and pa.types.is_floating(kind):
            return not _count(values, _LOST_IN_A_FLOAT)
        if pa.types.is_list(kind) and not self._is_stated:
            return _count(values, r'^\[[^"]*\]$') == len(values)
        return True

    def _parses(self, cells: pa.Array, kind: pa.DataType) -> bool:
        try:
            self.parse(cells, kind)
        except (*CONVERSION_ERRORS, RecursionError):
            return False
        return True

    def _check_change(
        self, values: pa.Array, kind: pa.DataType, locate: Locate, delimiter: str
    ) -> None:
        """Refuse to let `values` turn the column into `kind` if the user hardly meant that."""
        seen = pa.concat_arrays([self._first_values, values])
        if not _is_text(kind):
            is_open = (kind, delimiter, self._files.decimal) == (pa.float64(), ";", None)
            if is_open and _count(seen, _THOUSANDS) == len(seen) and _count(values, r"\."):
                raise InvalidArgument(
                    f"{self._cite(self._first_misfit(values, kind), locate)} may have a decimal "
                    "or a thousands mark; pass --decimal . or --decimal ,"
                )
            return
        if any(map(pa.types.is_temporal, self._types)) and 2 * _count(seen, _DATE) > len(seen):
            wanted, form, hint = "date", _DATE, "--date-format, such as %d/%m/%Y or %m/%d/%Y"
        # Whole numbers among the likes of A7 and 007 are codes too.
        elif 2 * _count(seen, _NUMBER) > len(seen) > _count(seen, _CODE):
            wanted = "number" if pa.float64() in self._types else "whole number"
            form, hint = _NUMBER, "--decimal , or --decimal . for its marks"
        else:
            return
        # No option would mend a word such as "Total", so it is named before anything else.
        words = values.filter(pc.invert(pc.match_substring_regex(values, rf"{form}|^0\d+$")))
        value = self._first_misfit(words if self._is_ruled_out(words, kind) else values, kind)
        mend = f"pass {hint}" if _count(value, form) else "correct it"
        raise InvalidArgument(
            f"{self._cite(value, locate)} cannot be read as a {wanted}, in a column of {wanted}s; "
            f"{mend}, or pass --type {self._name}:string to keep the column as text"
        )

    def _first_misfit(self, values: pa.Array, before: pa.DataType | None = None) -> pa.Array:
        """Return the first value that leaves the column none of its types ahead of `before`."""
        ends = range(1, len(values) + 1)
        first = bisect_left(ends, True, key=lambda end: self._is_ruled_out(values[:end], before))
        return values.slice(first, 1)

    def _is_ruled_out(self, values: pa.Array, before: pa.DataType | None) -> bool:
        kinds = takewhile(lambda kind: kind != before, self._types)
        return not any(self._fits(values, kind) for kind in kinds)

    def _cite(self, value: pa.Array, locate: Locate) -> str:
        text = value[0].as_py()
        return f"{locate(self._name, text)}: {shown(text)}"


def _values(cells: pa.Array) -> pa.Array:
    is_absent = pc.is_in(cells, _NO_VALUE)
    return pc.if_else(is_absent, None, cells) if is_absent.true_count else cells


def _count(values: pa.Array, pattern: str) -> int:
    return int(pc.match_substring_regex(values, pattern).true_count)


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _with_decimal_point(values: pa.Array, decimal: str) -> pa.Array:
    thousands = "," if decimal == "." else "."
    mark = rf"[{thousands} \x{{a0}}\x{{202f}}]"
    is_grouped = pc.match_substring_regex(
        values, rf"^-?\d{{1,3}}({mark}\d{{3}})+([{decimal}]\d+)?$"
    )
    ungrouped = pc.if_else(is_grouped, pc.replace_substring_regex(values, mark, ""), values)
    return pc.replace_substring(ungrouped, decimal, ".")
