"""Maps each type of column onto int64 or bytes, keeping its order.

Every comparison then becomes a range of keys, worked out exactly: no integer passes through a
float, and no instant is rounded to the column's unit.
"""

import contextlib
import datetime
import math
import struct
from bisect import bisect_right
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from certa_core.filter.moments import Moment, read_instant, read_time_of_day
from certa_model.values import python_values

# A place in a scale's order. It may lie beyond every key that the column can hold.
type Bound = Any

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
# Beyond any stored number, decimals of 76 digits included.
_HUGE = 10**100
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_PER_DAY = 86_400
_INT64 = struct.Struct("<q")
_FLOAT64 = struct.Struct("<d")
_NAN_KEY = _INT64.unpack(_FLOAT64.pack(math.inf))[0] + 1


class Scale:
    """The order of one type. `family` names the kind of value that it can be compared with."""

    family: str
    lowest: Bound = -_HUGE * _HUGE

    def __init__(self, kind: pa.DataType) -> None:
        self.type = kind

    def keys(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        """Return the key of each value, none of which is null: int64 or large_binary."""
        raise NotImplementedError

    def python_values(self, keys: list[Any]) -> list[Any]:
        """Undo `keys`, for a few of them."""
        raise NotImplementedError

    def span(self, value: Any) -> tuple[Bound, Bound]:
        """Return the bounds between which keys equal `value`. Raise ValueError if none could."""
        raise NotImplementedError

    def stored(self, bounds: Sequence[Bound]) -> Sequence[Any]:
        """Turn ascending bounds into keys, dropping those that no key can reach."""
        if not bounds or (bounds[0] >= _LOWEST and bounds[-1] <= _HIGHEST):
            return bounds
        return _within(bounds, _LOWEST, _HIGHEST)


class _Integers(Scale):
    family = "a number"

    def __init__(self, kind: pa.DataType) -> None:
        super().__init__(kind)
        self._shift = _LOWEST if kind == pa.uint64() else 0

    def keys(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        keys = values.cast(pa.int64(), safe=False)
        return pc.bit_wise_xor(keys, _LOWEST) if self._shift else keys

    def python_values(self, keys: list[Any]) -> list[Any]:
        return [key - self._shift for key in keys]

    def span(self, value: Any) -> tuple[Bound, Bound]:
        if type(value) is int:
            return value + self._shift, value + self._shift + 1
        return _whole_span(_exact(value) + self._shift)


class _Booleans(_Integers):
    family = "TRUE or FALSE"

    def python_values(self, keys: list[Any]) -> list[Any]:
        return list(map(bool, keys))

    def span(self, value: Any) -> tuple[Bound, Bound]:
        if not isinstance(value, bool):
            raise ValueError
        return int(value), value + 1


class Floats(Scale):
    """NaN equals itself and is above every number, and -0 equals 0, as in PostgreSQL and DuckDB."""

    family = "a number"

    def __init__(self, kind: pa.DataType) -> None:
        super().__init__(kind)
        self._width = struct.Struct({16: "<e", 32: "<f", 64: "<d"}[kind.bit_width])

    def keys(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        numbers = values.to_numpy().astype(np.float64)
        sizes = np.abs(numbers).view(np.int64)
        keys = np.where(np.isnan(numbers), _NAN_KEY, np.where(numbers < 0, -sizes, sizes))
        return pa.chunked_array([keys])

    def python_values(self, keys: list[Any]) -> list[Any]:
        sizes = [_FLOAT64.unpack(_INT64.pack(abs(key)))[0] for key in keys]
        return list(map(math.copysign, sizes, keys, strict=True))

    def span(self, value: Any) -> tuple[Bound, Bound]:
        if type(value) not in (float, int, Decimal):
            raise ValueError
        number = float(value)
        # Rounded as the column's own values were, so that `price = 0.1` finds a float32 0.1.
        if self._width.size < _FLOAT64.size:
            with contextlib.suppress(OverflowError):
                (number,) = self._width.unpack(self._width.pack(number))
        (size,) = _INT64.unpack(_FLOAT64.pack(abs(number)))
        key = _NAN_KEY if math.isnan(number) else -size if number < 0 else size
        return key, key + 1


class Times(Scale):
    """Dates, timestamps and times of day. One with no zone is taken to be in UTC."""

    def __init__(self, kind: pa.DataType) -> None:
        super().__init__(kind)
        self._of_day = pa.types.is_time(kind)
        self.family = "a time of day" if self._of_day else "a date or an ISO 8601 timestamp"
        self._storage = pa.int32() if kind.bit_width == 32 else pa.int64()
        self.per_second = Fraction(1, _SECONDS_PER_DAY)
        if kind != pa.date32():
            self.per_second = Fraction(_PER_SECOND[getattr(kind, "unit", "ms")])

    def keys(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        return values.cast(self._storage).cast(pa.int64())

    def python_values(self, keys: list[Any]) -> list[Any]:
        return python_values(pa.array(keys, self._storage).cast(self.type))

    def span(self, value: Any) -> tuple[Bound, Bound]:
        if isinstance(value, str):
            value = read_time_of_day(value) if self._of_day else read_instant(value)
        elif isinstance(value, datetime.date):
            value = read_instant(value.isoformat())
        if not isinstance(value, Moment) or value.of_day != self._of_day:
            raise ValueError
        return _whole_span(value.seconds * self.per_second)


class _Strings(Scale):
    """Text is ordered by code point, which is the order of its UTF-8."""

    family = "a string"
    lowest = b""

    def keys(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        return values.cast(pa.large_binary())

    def python_values(self, keys: list[Any]) -> list[Any]:
        return list(map(bytes.decode, keys)) if is_text(self.type) else keys

    def span(self, value: Any) -> tuple[Bound, Bound]:
        if isinstance(value, str):
            value = value.encode()
        elif not isinstance(value, bytes):
            raise ValueError
        return value, value + b"\0"

    def stored(self, bounds: Sequence[Bound]) -> Sequence[Any]:
        return bounds


class _Decimals(Scale):
    """A key is the unscaled integer, big-endian, with its sign bit flipped."""

    family = "a number"

    def __init__(self, kind: pa.DataType) -> None:
        super().__init__(kind)
        self._half = 1 << (kind.bit_width - 1)

    def keys(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        array, width = values.combine_chunks(), self.type.byte_width
        data = np.frombuffer(array.buffers()[1] or b"", np.uint8)[array.offset * width :]
        digits = data[: len(array) * width].reshape(-1, width)[:, ::-1].copy()
        digits[:, 0] ^= 0x80
        buffers = [None, pa.py_buffer(digits.ravel())]
        keys = pa.Array.from_buffers(pa.binary(width), len(digits), buffers)
        return pa.chunked_array([keys.cast(pa.large_binary())])

    def python_values(self, keys: list[Any]) -> list[Any]:
        exponent = -self.type.scale
        return [Decimal(f"{int.from_bytes(key) - self._half}e{exponent}") for key in keys]

    def span(self, value: Any) -> tuple[Bound, Bound]:
        # The float 0.1 stands for the decimal that it prints as.
        number = _exact(Decimal(repr(value)) if isinstance(value, float) else value)
        return _whole_span(number * Fraction(10) ** self.type.scale + self._half)

    def stored(self, bounds: Sequence[Bound]) -> Sequence[Any]:
        width = self.type.byte_width
        return [bound.to_bytes(width) for bound in _within(bounds, 0, 2 * self._half - 1)]


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_large_string(kind))


def scale_of(kind: pa.DataType) -> Scale | None:
    """Return the order of a type, or None if it has none."""
    types = pa.types
    if types.is_integer(kind):
        return _Integers(kind)
    if types.is_boolean(kind):
        return _Booleans(kind)
    if types.is_floating(kind):
        return Floats(kind)
    if types.is_decimal(kind):
        return _Decimals(kind)
    if types.is_date(kind) or types.is_timestamp(kind) or types.is_time(kind):
        return Times(kind)
    is_bytes = types.is_large_binary(kind) or types.is_fixed_size_binary(kind)
    if is_text(kind) or is_bytes:
        return _Strings(kind)
    return _Strings(pa.large_string()) if types.is_null(kind) else None


def _exact(value: Any) -> int | Fraction:
    if type(value) not in (float, int, Decimal):
        raise ValueError
    if value != value or value >= _HUGE:
        return _HUGE
    if value <= -_HUGE:
        return -_HUGE
    # The exact fraction of a decimal such as 1e-999999999 would take minutes to write out.
    if isinstance(value, Decimal) and value and value.adjusted() < -100:
        return Fraction(1 if value > 0 else -1, _HUGE)
    return Fraction(value)


def _whole_span(place: int | Fraction) -> tuple[int, int]:
    return math.ceil(place), math.floor(place) + 1


def _within(bounds: Sequence[int], lowest: int, highest: int) -> Sequence[int]:
    reachable = bounds[: bisect_right(bounds, highest)]
    return [bound if bound > lowest else lowest for bound in reachable]
