"""Reads a caller's Arrow data, refusing a small message that stands for a huge table."""

import struct
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from certa.codec.arrow import check_row_count, reporting_malformed
from certa_model import limits
from certa_model.errors import InvalidArgument, ResourceExhausted

# The places of fields in the tables of Arrow's Message.fbs.
_MESSAGE_HEADER, _DICTIONARY_DATA, _BATCH_COMPRESSION = 2, 1, 3
# Arrow still honours this key, which named the codec before the format had a field for it.
_OLD_COMPRESSION_KEY = b"ARROW:experimental_compression"
# What is counted for a value that takes no room, such as a null in a column of nulls.
_LEAST_BYTES = 1 / 8


def read_bounded_ipc(data: bytes) -> pa.Table:
    """Read and validate rows that fit in a message even with all that they share written out."""
    batches, rows, held, expanded = [], 0, 0, 0.0
    with reporting_malformed():
        if any(map(_is_compressed, pa.ipc.MessageReader.open_stream(data))):
            raise InvalidArgument(
                "compressed Arrow data is not accepted; write it with no compression, "
                "and let gRPC compress the message if you wish"
            )
        reader = pa.ipc.open_stream(data)
        str(reader.schema)  # decodes the names, which validation leaves out
        for batch in reader:
            check_row_count(rows := rows + len(batch))
            # Columns and batches can share a buffer, which is validated once for each.
            _check_size(held := held + sum(part.get_total_buffer_size() for part in batch.columns))
            batch.validate(full=True)
            for column in batch.columns:
                _check_size(expanded := expanded + _total(_sizes(column), len(column)))
            batches.append(batch)
        return pa.Table.from_batches(batches, reader.schema)


def _is_compressed(message: pa.ipc.Message) -> bool:
    """PyArrow has no way to ask this, but it has verified the flatbuffer that says so."""
    if message.type not in ("record batch", "dictionary"):
        return False
    metadata = message.metadata.to_pybytes()
    table = _child(metadata, struct.unpack_from("<I", metadata)[0], _MESSAGE_HEADER)
    if table and message.type == "dictionary":
        table = _child(metadata, table, _DICTIONARY_DATA)
    if table and _child(metadata, table, _BATCH_COMPRESSION):
        return True
    return _OLD_COMPRESSION_KEY in metadata


def _child(flatbuffer: bytes, table: int, field: int) -> int | None:
    """Return where the table in a table's field starts, if the field is set."""
    directory = table - struct.unpack_from("<i", flatbuffer, table)[0]
    entry = 4 + 2 * field
    if entry >= struct.unpack_from("<H", flatbuffer, directory)[0]:
        return None
    place = table + struct.unpack_from("<H", flatbuffer, directory + entry)[0]
    return None if place == table else int(place + struct.unpack_from("<I", flatbuffer, place)[0])


def _sizes(values: pa.Array) -> Any:
    """Return the bytes of each value once written out: an array, or one number if all are alike."""
    kind = values.type
    if not len(values) or types.is_null(kind):
        return _LEAST_BYTES
    if isinstance(kind, pa.BaseExtensionType):
        return _sizes(values.storage)
    if types.is_dictionary(kind):
        sizes = _sizes(values.dictionary)
        return sizes[_integers(values.indices)] if np.ndim(sizes) else sizes
    if types.is_run_end_encoded(kind):
        if not np.ndim(sizes := _sizes(values.values)):
            return sizes
        check_row_count(len(values))
        ends = np.minimum(_integers(values.run_ends), len(values))
        return np.repeat(sizes[: len(ends)], np.diff(ends, prepend=0))
    if types.is_union(kind):
        raise InvalidArgument("a column has a union type; give it a single type")
    if types.is_struct(kind):
        sizes = _LEAST_BYTES
        for field in range(kind.num_fields):
            sizes = sizes + _sizes(values.field(field))
            _check_size(_total(sizes, len(values)))
        return sizes
    if types.is_nested(kind):
        return _list_sizes(values)
    if types.is_string_view(kind) or types.is_binary_view(kind):
        # A view is four 32-bit words, of which the first is its length.
        lengths = np.frombuffer(values.buffers()[1], "<i4", 4 * len(values))[::4]
        return np.where(values.is_valid(), lengths, 0) + _LEAST_BYTES
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return _integers(pc.binary_length(values)) + _LEAST_BYTES
    return max(kind.bit_width / 8, _LEAST_BYTES)


def _list_sizes(lists: pa.Array) -> Any:
    kind, items = lists.type, _sizes(lists.values)
    if types.is_fixed_size_list(kind):
        if not (np.ndim(items) and kind.list_size):
            return np.max(items) * kind.list_size + _LEAST_BYTES
        starts, lengths = np.arange(len(lists)) * kind.list_size, kind.list_size
    elif types.is_list_view(kind) or types.is_large_list_view(kind):
        starts, lengths = _integers(lists.offsets), _integers(lists.sizes)
    else:
        offsets = _integers(lists.offsets)
        starts, lengths = offsets[:-1], np.diff(offsets)
    if not np.ndim(items):
        return items * lengths + _LEAST_BYTES
    before = np.concatenate([[0], np.cumsum(items)])
    return before[starts + lengths] - before[starts] + _LEAST_BYTES


def _integers(values: pa.Array) -> Any:
    return (values.fill_null(0) if values.null_count else values).to_numpy()


def _total(sizes: Any, count: int) -> float:
    return float(sizes.sum() if np.ndim(sizes) else sizes * count)


def _check_size(size: float) -> None:
    if size > limits.MAX_MESSAGE_BYTES:
        raise ResourceExhausted(
            f"a message's rows take at least {size:,.0f} bytes once dictionaries, runs and views "
            f"are written out, and the limit is {limits.MAX_MESSAGE_BYTES:,}; send them in several"
        )
