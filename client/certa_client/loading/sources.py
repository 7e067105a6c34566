"""Telling the kinds of data apart."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any, Protocol

import pyarrow as pa

from certa_client.files import Files
from certa_client.loading.columns import Expected
from certa_client.loading.iterators import read_batches, read_tables, tables_of_dicts
from certa_client.loading.values import CONVERSION_ERRORS, as_array, table_of_columns, table_of_rows
from certa_model.call import Call
from certa_model.errors import InvalidArgument, shown


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


type Data = str | os.PathLike[str] | Files | ArrowStream | Iterable[Any] | pa.Schema
type Keys = int | str | Iterable[Any]


def _as_files(data: Data) -> Files | None:
    """Return the files that `data` names, or None if it holds rows itself."""
    if isinstance(data, Files):
        return data
    if isinstance(data, str | os.PathLike):
        return Files(data)
    if isinstance(data, list | tuple) and data:
        return Files(data) if all(isinstance(path, str | os.PathLike) for path in data) else None
    return None


def is_in_memory(data: Data) -> bool:
    """Say whether `data` is rows that can be read more than once."""
    return isinstance(data, Sized) and _as_files(data) is None


@contextmanager
def open_rows(data: Data, expected: Expected, call: Call) -> Iterator[pa.RecordBatchReader]:
    if (files := _as_files(data)) is None:
        try:
            rows = _rows_in_memory(data, call)
        except CONVERSION_ERRORS as error:
            reason = "; ".join(map(str, error.args))[:500]
            raise InvalidArgument(f"cannot convert the rows to Arrow: {reason}") from None
        yield expected.respell(rows)
    else:
        from certa_client.loading.context import Load
        from certa_client.loading.file_rows import read_files

        with ExitStack() as resources:
            yield read_files(Load(files, expected, resources, call))


def _rows_in_memory(data: Any, call: Call) -> pa.RecordBatchReader:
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
    if isinstance(data, Iterable):
        return _open_items(data, call)
    raise InvalidArgument(
        f"expected a file, an Arrow table or stream, a frame or a list of dicts, not {shown(data)}"
    )


def _open_items(data: Iterable[Any], call: Call) -> pa.RecordBatchReader:
    items = iter(data)
    first = next(items, None)
    if first is None:
        return pa.table({}).to_reader()
    if isinstance(first, pa.RecordBatch):
        return read_batches(first, items)
    if isinstance(first, str | os.PathLike):
        raise InvalidArgument(
            f"each row must be a dict, not {shown(first)}; give several files as a list"
        )
    items = chain([first], items)
    if hasattr(first, "__arrow_c_stream__"):
        return read_tables((_rows_in_memory(part, call).read_all() for part in items), call)
    if isinstance(data, list):
        return table_of_rows(data).to_reader()
    return read_tables(tables_of_dicts(items), call)


def key_array(keys: Keys) -> pa.Array:
    if not isinstance(keys, Iterable) or isinstance(keys, str | bytes):
        keys = [keys]
    elif not hasattr(keys, "__array__"):
        keys = list(keys)
    array = as_array("keys", keys)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _is_many(value: object) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | bytes | Mapping)
