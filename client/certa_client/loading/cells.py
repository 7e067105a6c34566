"""Typing the cells of text files. Arrow parses them, and the whole load decides a column's type."""

import json
from collections.abc import Callable
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from certa_client.files import Files
from certa_client.loading.values import CONVERSION_ERRORS
from certa_model.errors import InvalidArgument, shown

# A column takes the first type that all of its values fit, and failing that stays text.
TIME_TYPES = (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
CELL_TYPES = (
    pa.int64(),
    pa.uint64(),
    pa.float64(),
    pa.bool_(),
    *TIME_TYPES,
    pa.list_(pa.float64()),
)

# Among numbers and dates, "n/a" and its like stand for no value. In text they are text.
_NO_VALUE = pa.array(pyarrow.csv.ConvertOptions().null_values)
# What would not come back from a number as it was typed: 007, +4420, 0x1F.
_CODE = r"^(\+|-?0[0-9xX])"
_TOO_LONG_FOR_A_FLOAT = r"^-?\d{16,}$"

# Forms that each country reads its own way, and the option that says how.
_LOCAL_NUMBER = r"^-?(\d+|\d{1,3}([., \x{a0}\x{202f}]\d{3})+)([.,]\d+)?$"
_LOCAL_DATE = r"^(\d\d?[./-]\d\d?[./-]\d{4}|\d\d?/\d\d?/\d\d|\d{4}/\d\d?/\d\d?)( \d\d?:.*)?$"
# Where semicolons part the fields, 1.234 is as likely a thousand and more.
_THOUSANDS = r"^-?(\d+|[1-9]\d{0,2}\.\d{3})$"
_NUMBER_HINT = "has a local decimal or thousands mark; pass --decimal , or --decimal ."
_DATE_HINT = "is a date in a local order; pass --date-format, such as %d/%m/%Y or %m/%d/%Y"

# Names the file and line at which a column holds a value.
Locate = Callable[[str, str], str]


class TextColumn:
    """Narrows down one column's type as its values go by, then parses them."""

    def __init__(self, name: str, types: tuple[pa.DataType, ...], files: Files) -> None:
        self._name = name
        self._files = files
        self._types = list(types)
        self._is_fixed = len(types) == 1
        self._has_values = False
        self._points_may_group = files.decimal is None
        self._has_text = False
        # Only the caller may ask for 007 to be read as 7.
        self._keeps_codes = name.casefold() not in map(str.casefold, files.types)
        is_open = types == CELL_TYPES
        self._local_forms = (
            {_LOCAL_NUMBER: _NUMBER_HINT, _LOCAL_DATE: _DATE_HINT} if is_open else {}
        )
        self._doubt: tuple[Locate, str] | None = None

    def observe(self, cells: pa.Array, locate: Locate, may_group_by_points: bool = False) -> None:
        self._has_text |= cells.null_count < len(cells)
        if self._is_fixed:
            self._check(cells, locate)
        elif (self._types or self._local_forms) and len(values := _values(cells).drop_null()):
            self._has_values = True
            self._types = [kind for kind in self._types if self._fits(values, kind)]
            self._note_local_forms(values, locate)
            if self._points_may_group:
                self._points_may_group = may_group_by_points and _matches(
                    values, _THOUSANDS, pc.all
                )

    def decide(self) -> pa.DataType:
        """Return the type, once every value has been observed."""
        if self._is_fixed:
            return self._types[0]
        if not self._has_values:
            return pa.string() if self._has_text else pa.null()
        is_unread = not self._types or (self._types[0] == pa.float64() and self._points_may_group)
        if is_unread and self._local_forms and self._doubt is not None:
            locate, value = self._doubt
            raise InvalidArgument(
                f"{locate(self._name, value)}: {shown(value)} "
                f"{next(iter(self._local_forms.values()))}, "
                f"or --type {self._name}:string to keep it as text"
            )
        return self._types[0] if self._types else pa.string()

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
        return values.cast(kind)

    def _parse_times(self, values: pa.Array, kind: pa.DataType) -> pa.Array:
        layout = self._files.date_format
        if layout is None or _matches(values, r"^\d{4}-\d\d-\d\d", pc.all):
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
        if not self._keeps_codes:
            return True
        if pa.types.is_floating(kind):
            return not _matches(values, f"{_CODE}|{_TOO_LONG_FOR_A_FLOAT}", pc.any)
        if pa.types.is_list(kind) and not self._is_fixed:
            return _matches(values, r'^\[[^"]*\]$', pc.all)
        return not (pa.types.is_integer(kind) and _matches(values, _CODE, pc.any))

    def _parses(self, cells: pa.Array, kind: pa.DataType) -> bool:
        try:
            self.parse(cells, kind)
        except (*CONVERSION_ERRORS, RecursionError):
            return False
        return True

    def _check(self, cells: pa.Array, locate: Locate) -> None:
        kind = self._types[0]
        if _is_text(kind) or self._fits(_values(cells).drop_null(), kind):
            return
        cells = _values(cells).drop_null()
        while len(cells) > 1:
            half = len(cells) // 2
            cells = cells[half:] if self._fits(cells[:half], kind) else cells[:half]
        value = cells[0].as_py()
        raise InvalidArgument(
            f"{locate(self._name, value)}: {shown(value)} does not fit the type {kind}; correct "
            "it, or say how it is written with --type, --decimal or --date-format"
        )

    def _note_local_forms(self, values: pa.Array, locate: Locate) -> None:
        self._local_forms = {
            form: hint for form, hint in self._local_forms.items() if _matches(values, form, pc.all)
        }
        if self._local_forms and self._doubt is None:
            marked = values.filter(pc.match_substring_regex(values, r"[,/]|\.\d{3,4}\b|\d-"))
            if len(marked):
                self._doubt = locate, marked[0].as_py()


def _values(cells: pa.Array) -> pa.Array:
    is_absent = pc.is_in(cells, _NO_VALUE)
    return pc.if_else(is_absent, None, cells) if is_absent.true_count else cells


def _matches(values: pa.Array, pattern: str, quantifier: Callable[[pa.Array], pa.Scalar]) -> bool:
    return bool(quantifier(pc.match_substring_regex(values, pattern)).as_py())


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
