"""Arrow values as Python values, including those that Python's own types cannot hold.

A date, timestamp or duration that is out of their range becomes ISO 8601 text, and so does a
timestamp in a zone that this machine does not know. Without pandas, only timestamps keep their
nanoseconds.
"""

from __future__ import annotations

from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa

# An unknown zone is a KeyError from zoneinfo and pytz, or Arrow's own ValueError.
_UNFIT = OverflowError, ValueError, KeyError
_DECIMAL_PLACES = {"s": 0, "ms": 3, "us": 6, "ns": 9}


class FineMoment(datetime):
    """A `datetime` with the nanoseconds past its microsecond, as pandas has them."""

    nanosecond = 0

    @classmethod
    def of(cls, moment: datetime, nanosecond: int) -> FineMoment:
        fine = cls.combine(moment.date(), moment.timetz())
        fine.nanosecond = nanosecond
        return fine

    def isoformat(self, sep: str = "T", timespec: str = "auto") -> str:
        text, end = super().isoformat(sep, "microseconds"), len("2000-01-01T00:00:00.000000")
        return f"{text[:end]}{self.nanosecond:03}{text[end:]}"


def as_dicts(rows: pa.Table | pa.RecordBatch) -> list[dict[str, Any]]:
    names, columns = rows.column_names, map(python_values, rows.columns)
    return [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]


def python_values(values: pa.Array | pa.ChunkedArray) -> list[Any]:
    try:
        return list(values.to_pylist())
    except _UNFIT:
        return list(map(_python_value, values))


def _python_value(value: pa.Scalar) -> Any:
    import pyarrow as pa

    try:
        return value.as_py()
    except _UNFIT:
        kind = value.type
    if pa.types.is_struct(kind):
        return {name: _python_value(field) for name, field in value.items()}
    if pa.types.is_map(kind):
        return list(zip(*map(python_values, value.values.flatten()), strict=True))
    if pa.types.is_nested(kind):
        return python_values(value.values)
    unit = getattr(kind, "unit", "D" if kind == pa.date32() else "ms")
    if unit == "ns" and value.value % 1_000:
        microseconds, nanosecond = divmod(value.value, 1_000)
        coarse = _python_value(pa.scalar(microseconds, in_microseconds(kind)))
        return FineMoment.of(coarse, nanosecond) if isinstance(coarse, datetime) else coarse
    if pa.types.is_duration(kind):
        seconds = Decimal(abs(value.value)).scaleb(-_DECIMAL_PLACES[unit])
        return f"{'-' if value.value < 0 else ''}PT{seconds:f}S"
    return _moment_text(value.value, unit, pa.types.is_date(kind), getattr(kind, "tz", None))


def in_microseconds(kind: pa.DataType) -> pa.DataType:
    """Return the like of a timestamp, time or duration type that Python's own types can hold."""
    import pyarrow as pa

    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.time64("us") if pa.types.is_time(kind) else pa.duration("us")


def _moment_text(count: int, unit: str, is_date: bool, zone: str | None) -> str:
    # NumPy keeps the lowest integer for "not a time", so days are converted apart from the rest.
    days, rest = (count, 0) if unit == "D" else divmod(count, 86_400 * 10 ** _DECIMAL_PLACES[unit])
    year, month, day = str(np.datetime64(days, "D")).rsplit("-", 2)
    sign = "-" if int(year) < 0 else "+" if int(year) > 9_999 else ""
    date = f"{sign}{abs(int(year)):04}-{month}-{day}"
    if is_date:
        return date
    time = str(np.datetime64(rest, unit)).partition("T")[2]  # type: ignore[call-overload]
    return f"{date}T{time}{'Z' if zone else ''}"
