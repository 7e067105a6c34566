"""Turns the messages of a load into one stream of Arrow rows."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from certa.codec.expansion import read_bounded_ipc
from certa.codec.plain_rows import decode_columns, decode_rows
from certa.v1 import rows_pb2
from certa.v1 import service_pb2 as wire
from certa_model.description import Description
from certa_model.errors import InvalidArgument, shown

type Upload = wire.CreateCollectionRequest | wire.UpsertRowsRequest | wire.UpdateRowsRequest
type _Types = dict[str, pa.DataType | None]


class _Part(NamedTuple):
    """A message's rows, taken out once: protobuf copies `arrow` each time that it is read."""

    arrow: bytes = b""
    values: Sequence[rows_pb2.Row] = ()


def open_upload(
    first: Upload, rest: Iterator[Upload], describe: Callable[[], Description] | None
) -> pa.RecordBatchReader:
    """Return the rows. The reader fails, so that nothing is written, unless a commit ends them."""
    parts = _committed_parts(first, rest)
    head = next(parts, _Part())
    if head.arrow:
        _refuse_mixed(bool(head.values))
        table = read_bounded_ipc(head.arrow)
        later = (_read_arrow(part, table.schema) for part in parts)
    else:
        is_update = isinstance(first, wire.UpdateRowsRequest)
        types = _plain_types(first, head, describe() if describe else None, is_update)
        table = _read_plain(head, types, is_update)
        settled = dict(zip(table.schema.names, table.schema.types, strict=True))
        later = (_read_plain(part, settled, is_update) for part in parts)
    batches = (batch for part in chain((table,), later) for batch in part.to_batches())
    return pa.RecordBatchReader.from_batches(table.schema, batches)


def _committed_parts(first: Upload, rest: Iterator[Upload]) -> Iterator[_Part]:
    # gRPC can show a broken stream as one that ended, so only the flag is trusted.
    committed = False
    for request in chain((first,), rest):
        if request.collection not in ("", first.collection):
            raise InvalidArgument("a load goes to one collection; nothing was written")
        if committed:
            raise InvalidArgument("only the last message may set `commit`; nothing was written")
        committed = request.commit
        part = _Part(request.rows.arrow, request.rows.values)
        if part.arrow or part.values:
            yield part
    if not committed:
        raise InvalidArgument("the last message did not set `commit`, so nothing was written")


def _read_arrow(part: _Part, schema: pa.Schema) -> pa.Table:
    _refuse_mixed(bool(part.values))
    table = read_bounded_ipc(part.arrow)
    if not table.schema.equals(schema):
        raise InvalidArgument("every message of a load must have the Arrow schema of the first")
    return table


def _read_plain(part: _Part, types: _Types, is_update: bool) -> pa.Table:
    _refuse_mixed(bool(part.arrow))
    if is_update:
        for row in part.values:
            # Filling the gap with null would erase a value that the caller meant to keep.
            if absent := types.keys() - set(row.fields):
                raise InvalidArgument(
                    f"a row lacks the column {shown(min(absent))}; "
                    "every row of an update must have the same columns"
                )
    return decode_rows(part.values, types)


def _refuse_mixed(has_other_form: bool) -> None:
    if has_other_form:
        raise InvalidArgument("a load must send either `values` or `arrow` throughout")


def _plain_types(first: Upload, head: _Part, stored: Description | None, is_update: bool) -> _Types:
    """Choose the columns: those declared, those in the first rows, and for an upsert all stored."""
    declared = decode_columns(first.columns)
    types: _Types = dict.fromkeys(declared)
    types |= dict.fromkeys(sorted({name for row in head.values for name in row.fields}))
    if stored and types:
        for field in stored.schema:
            if field.name in types or not (is_update or field.name == stored.key):
                types[field.name] = _any_length(field.type)
    return types | declared


def _any_length(kind: pa.DataType) -> pa.DataType:
    """Let a vector of the wrong length through to the engine, whose error names the row."""
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(pa.float64() if pa.types.is_floating(kind.value_type) else kind.value_type)
    return kind
