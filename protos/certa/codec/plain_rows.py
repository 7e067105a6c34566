"""Rows as protobuf values, for clients that have no Arrow library."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from certa.codec.arrow import plain_array
from certa.codec.records import Fields
from certa.codec.values import decode_value, encode_value
from certa.v1 import collection_pb2, rows_pb2
from certa_model import limits
from certa_model.errors import FailedPrecondition, InvalidArgument, ResourceExhausted, shown
from certa_model.values import python_values

_LIST = re.compile(r"(?:large_)?list<(?:\w+: )?(.+)>")
_FIXED_LIST = re.compile(r"fixed_size_list<(?:\w+: )?(.+)>\[(\d{1,4})\]")
_ZONED = re.compile(r"timestamp\[(s|ms|us|ns), tz=([\w/+:-]+)\]")
_DECIMAL = re.compile(r"decimal128\((\d\d?), ?(\d\d?)\)")
_LONGEST_TYPE_NAME = 200


def encode_rows(table: pa.Table) -> list[Fields]:
    """Return the cells of each row by column name."""
    names = table.column_names
    columns = map(_encode_column, names, table.columns, strict=True)
    return [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]


def decode_columns(columns: Iterable[collection_pb2.Column]) -> dict[str, pa.DataType]:
    types = {}
    for column in columns:
        if column.name in types:
            raise InvalidArgument(f"the column {shown(column.name)} is declared twice")
        try:
            types[column.name] = _parse_type(column.type[:_LONGEST_TYPE_NAME])
        except ValueError:
            raise InvalidArgument(
                f"the column {shown(column.name)} has the unknown type {shown(column.type)}; "
                "use a name such as int64, double, bool, string, date32, timestamp[us, tz=UTC], "
                "decimal128(10, 2), list<string> or fixed_size_list<float>[256]"
            ) from None
    return types


def decode_rows(rows: Sequence[rows_pb2.Row], types: dict[str, pa.DataType | None]) -> pa.Table:
    """Make a table of the columns in `types`, inferring those that are None. Absent means null."""
    check_cell_count(len(rows) * len(types), "send the rows in several messages")
    columns: dict[str, list[Any]] = {name: [None] * len(rows) for name in types}
    for number, row in enumerate(rows):
        cells = row.fields
        for name in cells:
            if name not in columns:
                raise InvalidArgument(
                    f"the column {shown(name)} is not in the first message of the stream; "
                    "declare it in `columns`"
                )
            columns[name][number] = decode_value(cells[name])
    return pa.table({name: _column(name, columns[name], kind) for name, kind in types.items()})


def check_cell_count(cells: int, remedy: str) -> None:
    if cells > limits.MAX_PLAIN_CELLS:
        raise ResourceExhausted(
            f"a message has {cells:,} plain values and the limit is {limits.MAX_PLAIN_CELLS:,}; "
            f"{remedy}, or use Arrow"
        )


def _column(name: str, values: list[Any], kind: pa.DataType | None) -> pa.Array:
    if kind is None:
        # Only a `vector_value` decodes to an array, and it says that the column is one of vectors.
        lengths = {len(value) for value in values if isinstance(value, np.ndarray)}
        if len(lengths) == 1 and 0 not in lengths:
            kind = pa.list_(pa.float32(), lengths.pop())
    return plain_array(f"the column {shown(name)}", values, kind)


def _encode_column(name: str, column: pa.ChunkedArray) -> list[Fields]:
    kind = column.type
    try:
        if pa.types.is_timestamp(kind):
            texts, zone = (
                _timestamp_texts(column.cast(pa.timestamp(kind.unit))),
                "Z" * bool(kind.tz),
            )
            return [{"timestamp_value": text + zone} if text else {} for text in texts]
        if pa.types.is_date(kind):
            return [{"date_value": str(day)} if day else {} for day in python_values(column)]
        if pa.types.is_time64(kind):
            # The cast refuses nanoseconds, which `time` would drop.
            column = column.cast(pa.time64("us"))
        values = column.to_pylist()
        if pa.types.is_fixed_size_list(kind) and kind.value_type in (pa.float16(), pa.float32()):
            return [{} if row is None else {"vector_value": {"values": row}} for row in values]
        return list(map(encode_value, values))
    except pa.ArrowException, TypeError, ValueError, OverflowError:
        raise FailedPrecondition(
            f"the column {shown(name)} holds a {kind} that has no plain form; "
            "leave it out of `select`, or ask for ROW_FORMAT_ARROW"
        ) from None


def _timestamp_texts(moments: pa.ChunkedArray) -> list[Any]:
    # `datetime` has no nanoseconds, and Arrow's text is wrong for years far from ours.
    if moments.type.unit == "ns":
        return list(pc.strftime(moments, "%Y-%m-%dT%H:%M:%S").to_pylist())
    digits = {"s": "seconds", "ms": "milliseconds", "us": "microseconds"}[moments.type.unit]
    values = python_values(moments)
    return [each.isoformat("T", digits) if isinstance(each, datetime) else each for each in values]


def _parse_type(text: str) -> pa.DataType:
    """Read the text that Arrow prints for a type. PyArrow itself reads only the simple ones."""
    if parts := _FIXED_LIST.fullmatch(text):
        return pa.list_(_parse_type(parts[1]), int(parts[2]))
    if parts := _LIST.fullmatch(text):
        return pa.list_(_parse_type(parts[1]))
    if parts := _ZONED.fullmatch(text):
        return pa.timestamp(parts[1], parts[2])
    if parts := _DECIMAL.fullmatch(text):
        return pa.decimal128(int(parts[1]), int(parts[2]))
    return pa.type_for_alias(text)
