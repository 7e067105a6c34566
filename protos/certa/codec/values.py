"""Single values, to the wire and back: cells, filter parameters, keys and facet values."""

import datetime as dt
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from certa.codec.records import Fields
from certa.v1 import rows_pb2 as wire
from certa_model.errors import InvalidArgument, shown
from certa_model.values import FineMoment

_MICROSECOND = dt.timedelta(microseconds=1)
_INT64_END = 1 << 63
# Python's parsers drop these digits in silence.
_AFTER_MICROSECONDS = re.compile(r"[.,]\d{6}(\d+)")


def encode_value(value: Any) -> Fields:
    """Encode a value. A type that the wire lacks raises TypeError."""
    encode = _ENCODERS.get(type(value))
    if encode is None:
        if isinstance(value, np.generic):
            return encode_value(value.item())
        encode = next((own for kind, own in _ENCODERS.items() if isinstance(value, kind)), None)
        if encode is None:
            raise TypeError(f"a {type(value).__name__} cannot be sent")
    return encode(value)


def encode_cells(cells: Mapping[str, Any]) -> Fields:
    return {name: encode_value(value) for name, value in cells.items()}


def decode_value(message: wire.Value) -> Any:
    kind = message.WhichOneof("kind")
    if kind is None:
        return None
    value = getattr(message, kind)
    decode = _DECODERS.get(kind)
    if decode is None:
        return value
    try:
        return decode(value)
    except ValueError, ArithmeticError:
        raise InvalidArgument(f"{shown(value)} is not a valid {kind}") from None


def decode_cells(cells: Mapping[str, wire.Value]) -> dict[str, Any]:
    return {name: decode_value(cells[name]) for name in sorted(cells)}


def _encode_integer(value: int) -> Fields:
    if -_INT64_END <= value < _INT64_END:
        return {"int_value": value}
    return {"uint_value": value} if 0 < value < 2 * _INT64_END else _encode_decimal(Decimal(value))


def _encode_decimal(value: Decimal) -> Fields:
    return {"decimal_value": str(value)}


def _encode_list(values: Any) -> Fields:
    return {"list_value": {"values": list(map(encode_value, values))}}


def _encode_duration(value: dt.timedelta) -> Fields:
    if value % _MICROSECOND:
        raise TypeError("a duration with nanoseconds cannot be sent")
    return {"duration_micros": value // _MICROSECOND}


def _decode_timestamp(text: str) -> dt.datetime:
    digits = _digits_after_microseconds(text)
    if not digits:
        return dt.datetime.fromisoformat(text)
    if len(digits) > 3:
        raise InvalidArgument(f"the timestamp_value {shown(text)} is finer than a nanosecond")
    return FineMoment.of(dt.datetime.fromisoformat(text), int(digits.ljust(3, "0")))


def _decode_time(text: str) -> dt.time:
    if _digits_after_microseconds(text):
        raise InvalidArgument(
            f"the time_value {shown(text)} is finer than a microsecond; use Arrow"
        )
    return dt.time.fromisoformat(text)


def _digits_after_microseconds(text: str) -> str:
    found = _AFTER_MICROSECONDS.search(text)
    return found[1].rstrip("0") if found else ""


# A subclass comes before its base: bool before int, and datetime before date.
_ENCODERS: dict[type[Any], Callable[[Any], Fields]] = {
    type(None): lambda _: {},
    bool: lambda value: {"bool_value": value},
    int: _encode_integer,
    float: lambda value: {"double_value": value},
    str: lambda value: {"string_value": value},
    bytes: lambda value: {"bytes_value": value},
    Decimal: _encode_decimal,
    dt.datetime: lambda value: {"timestamp_value": value.isoformat()},
    dt.date: lambda value: {"date_value": value.isoformat()},
    dt.time: lambda value: {"time_value": value.isoformat()},
    dt.timedelta: _encode_duration,
    **dict.fromkeys((list, tuple), _encode_list),
    dict: lambda value: {"struct_value": {"fields": encode_cells(value)}},
}
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "decimal_value": Decimal,
    "date_value": dt.date.fromisoformat,
    "time_value": _decode_time,
    "timestamp_value": _decode_timestamp,
    "duration_micros": lambda count: count * _MICROSECOND,
    "vector_value": lambda vector: np.array(vector.values[:], np.float32),
    "list_value": lambda items: list(map(decode_value, items.values)),
    "struct_value": lambda row: decode_cells(row.fields),
}
