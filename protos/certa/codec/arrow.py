"""Rows as Arrow IPC, cut into messages that any gRPC peer accepts, and keys."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from certa.codec.records import Fields
from certa.codec.values import decode_value, encode_value
from certa.v1 import rows_pb2 as wire
from certa_model import limits
from certa_model.errors import InvalidArgument, ResourceExhausted

# A gRPC peer with default settings refuses messages over 4 MiB. A quarter of that leaves room for
# the plain form, and keeps both ends of a stream busy at once.
PART_BYTES = 1 << 20
# Dictionaries are expanded this many rows at a time, which bounds the memory that it takes.
_EXPANDED_ROWS = 8_192
# Arrow raises these for bytes that are not what they claim to be.
_MALFORMED = (pa.ArrowException, OSError, ValueError)


def write_ipc(rows: pa.Table | pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write(rows)
    data: bytes = sink.getvalue().to_pybytes()
    return data


def read_ipc(data: bytes) -> pa.Table:
    """Read rows and check every offset, index and string, so that no kernel can be led astray."""
    with reporting_malformed():
        table = pa.ipc.open_stream(data).read_all()
        table.validate(full=True)
        str(table.schema)  # decodes the names, which validation leaves out
    check_row_count(table.num_rows)
    return table


@contextmanager
def reporting_malformed() -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        raise InvalidArgument(f"the Arrow data is malformed: {str(error)[:500]}") from None


def check_row_count(rows: int) -> None:
    if rows > limits.MAX_MESSAGE_ROWS:
        raise ResourceExhausted(
            f"a message has {rows:,} rows and the limit is {limits.MAX_MESSAGE_ROWS:,}; "
            "send them in several"
        )


def split_rows(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], most_bytes: int = PART_BYTES
) -> Iterator[pa.Table]:
    """Regroup rows into parts of at most `most_bytes`, or of one row. There is at least one."""
    plain = pa.schema(map(_unshared_field, schema), schema.metadata)
    if not plain.equals(schema):
        batches = (piece for batch in batches for piece in _expand(batch, plain))
    part: list[pa.RecordBatch] = []
    part_bytes = 0
    for batch in batches:
        for piece in _halve(batch, most_bytes):
            if part and part_bytes + piece.nbytes > most_bytes:
                yield pa.Table.from_batches(part, plain)
                part, part_bytes = [], 0
            part.append(piece)
            part_bytes += piece.nbytes
    yield pa.Table.from_batches(part, plain)


def encode_keys(keys: pa.Array) -> Fields:
    values = keys.to_pylist()
    if not keys.null_count:
        if pa.types.is_signed_integer(keys.type):
            return {"integers": values}
        if keys.type in (pa.string(), pa.large_string(), pa.string_view()):
            return {"strings": values}
    return {"values": list(map(encode_value, values))}


def decode_keys(message: wire.Keys) -> pa.Array:
    if len(message.ListFields()) > 1:
        raise InvalidArgument("keys must be given in just one of the three lists")
    if message.integers:
        return pa.array(message.integers[:], pa.int64())
    if message.strings:
        return pa.array(message.strings[:], pa.large_string())
    return plain_array("keys", list(map(decode_value, message.values)))


def plain_array(name: str, values: list[Any], kind: pa.DataType | None = None) -> pa.Array:
    """Make an array of Python values, of the type they suggest unless one is given."""
    try:
        try:
            array = pa.array(values)
        except OverflowError:
            array = pa.array(values, kind or pa.uint64())
        # Inference stops at microseconds.
        if "timestamp" in str(array.type) and _has_nanoseconds(values):
            if not pa.types.is_timestamp(array.type):
                raise ValueError("nanoseconds inside a list or struct need Arrow")
            import pyarrow.compute as pc

            extra = pa.array([getattr(value, "nanosecond", 0) for value in values], "duration[ns]")
            array = pc.add_checked(array.cast(pa.timestamp("ns", array.type.tz)), extra)
        # A cast refuses to lose digits, where `pa.array(values, kind)` would cut 1.5 to 1.
        return array if kind is None else array.cast(kind)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        expected = "do not have one type" if kind is None else f"do not fit the type {kind}"
        raise InvalidArgument(f"the values of {name} {expected}: {str(error)[:300]}") from None


def _has_nanoseconds(value: object) -> bool:
    if isinstance(value, list | dict):
        return any(map(_has_nanoseconds, value.values() if isinstance(value, dict) else value))
    return bool(getattr(value, "nanosecond", 0))


def _halve(batch: pa.RecordBatch, most_bytes: int) -> Iterator[pa.RecordBatch]:
    if batch.nbytes > most_bytes and len(batch) > 1:
        yield from _halve(batch[: len(batch) // 2], most_bytes)
        yield from _halve(batch[len(batch) // 2 :], most_bytes)
    elif len(batch):
        yield batch


def _expand(batch: pa.RecordBatch, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for start in range(0, len(batch), _EXPANDED_ROWS):
        # Not `RecordBatch.cast`: casting a sliced run-end array to its own type loses its offset.
        columns = zip(batch.slice(start, _EXPANDED_ROWS).columns, schema.types, strict=True)
        cast = [column if column.type == kind else column.cast(kind) for column, kind in columns]
        yield pa.RecordBatch.from_arrays(cast, schema=schema)


def _unshared_field(field: pa.Field) -> pa.Field:
    """Replace dictionaries and views, because IPC repeats all that they share in every slice."""
    kind = field.type
    if pa.types.is_dictionary(kind):
        return _unshared_field(field.with_type(kind.value_type))
    if pa.types.is_string_view(kind):
        kind = pa.large_string()
    elif pa.types.is_binary_view(kind):
        kind = pa.large_binary()
    elif pa.types.is_list(kind):
        kind = pa.list_(_unshared_field(kind.value_field))
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(_unshared_field(kind.value_field))
    elif pa.types.is_fixed_size_list(kind):
        kind = pa.list_(_unshared_field(kind.value_field), kind.list_size)
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_unshared_field, kind))
    return field.with_type(kind)
