"""Telling the kinds of data apart."""

import os
import sys
from collections.abc import Iterable, Mapping, Sized
from itertools import chain
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from certa_client.loading.values import as_array, table_of_columns, table_of_rows
from certa_model.errors import InvalidArgument, shown


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Data: TypeAlias = str | os.PathLike[str] | ArrowStream | Iterable[Any] | pa.Schema
Keys: TypeAlias = int | str | Iterable[Any]


def open_rows(data: Data) -> pa.RecordBatchReader:
    if isinstance(data, str | os.PathLike):
        import pyarrow.parquet as pq

        file = pq.ParquetFile(data)
        return pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())
    if isinstance(data, pa.RecordBatchReader):
        return data
    if isinstance(data, pa.Table):
        return data.to_reader()
    if isinstance(data, pa.Schema):
        return pa.RecordBatchReader.from_batches(data, [])
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame):
        named_index = any(name is not None for name in data.index.names)
        return pa.Table.from_pandas(data, preserve_index=named_index).to_reader()
    if hasattr(data, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(data)
    if isinstance(data, Mapping):
        is_columns = all(_is_many(value) for value in data.values())
        return (table_of_columns(data) if is_columns else table_of_rows([data])).to_reader()
    if _is_many(data) or isinstance(data, Iterable):
        return _open_items(data)
    raise InvalidArgument(
        f"expected a file, an Arrow table or stream, a frame or a list of dicts, not {shown(data)}"
    )


def _open_items(data: Iterable[Any]) -> pa.RecordBatchReader:
    items = iter(data)
    first = next(items, None)
    if first is None:
        return pa.table({}).to_reader()
    if isinstance(first, pa.RecordBatch):
        return pa.RecordBatchReader.from_batches(first.schema, chain([first], items))
    return table_of_rows([first, *items]).to_reader()


def key_array(keys: Keys) -> pa.Array:
    if not isinstance(keys, Iterable) or isinstance(keys, str | bytes):
        keys = [keys]
    elif not hasattr(keys, "__array__"):
        keys = list(keys)
    array = as_array("keys", keys)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _is_many(value: object) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | bytes | Mapping)
