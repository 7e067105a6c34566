"""Parquet, Arrow and NumPy files, which carry their own types."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from certa_client.loading.context import BATCH_BYTES, COMPRESSIONS, Load, open_bytes
from certa_model.errors import InvalidArgument

# A column of few distinct values is far larger in memory than its file says.
_MAX_BATCH_ROWS = 32_768


class ParquetFile:
    def __init__(self, path: Path, load: Load) -> None:
        self.path = path
        self._plain = _uncompressed(path, load)
        with self._open() as file:
            self._schema = _respelled(file.schema_arrow, load)
            self.row_count: int = file.metadata.num_rows
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            size = sum(group.total_byte_size for group in groups)
        self._batch_rows = min(_MAX_BATCH_ROWS, 1 + BATCH_BYTES * self.row_count // max(size, 1))

    def schema(self) -> pa.Schema:
        return self._schema

    def batches(self) -> Iterator[pa.RecordBatch]:
        with self._open() as file:
            for batch in file.iter_batches(self._batch_rows):
                yield batch.rename_columns(self._schema.names)

    def _open(self) -> pq.ParquetFile:
        # By default a whole row group would be read ahead.
        return pq.ParquetFile(self._plain, buffer_size=1 << 20, pre_buffer=False)


class ArrowFile:
    """An Arrow IPC file (Feather) or stream."""

    def __init__(self, path: Path, load: Load) -> None:
        self.path = path
        self._plain = _uncompressed(path, load)
        with pa.memory_map(str(self._plain)) as source:
            schema, batches = _open_ipc(source)
            self._schema = _respelled(schema, load)
            self.row_count = sum(map(len, batches))

    def schema(self) -> pa.Schema:
        return self._schema

    def batches(self) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(self._plain)) as source:
            for batch in _open_ipc(source)[1]:
                # Arrow trusts a file's offsets, and a damaged one would crash whoever uses it.
                batch.validate(full=True)
                yield batch.rename_columns(self._schema.names)


class VectorFile:
    """A .npy matrix with a vector in each row."""

    def __init__(self, path: Path, load: Load) -> None:
        self.path = path
        self._plain = _uncompressed(path, load)
        matrix = self._map()
        if matrix.ndim != 2 or matrix.dtype.kind not in "fiu" or not matrix.shape[1]:
            raise InvalidArgument(
                f"expected a matrix of numbers, not {matrix.dtype} of shape {matrix.shape}"
            )
        self.row_count: int = matrix.shape[0]
        self.dimensions: int = matrix.shape[1]
        self.dtype = matrix.dtype.newbyteorder("=")

    def read(self, start: int, stop: int) -> np.ndarray[Any, Any]:
        # Mapped afresh each time, or every page that was ever read would count as resident.
        return np.array(self._map()[start:stop], self.dtype, order="C")

    def _map(self) -> np.memmap[Any, Any]:
        return np.lib.format.open_memmap(self._plain, mode="r")


def _open_ipc(source: pa.NativeFile) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    if source.read_at(6, 0) == b"ARROW1":
        file = pa.ipc.open_file(source)
        return file.schema, map(file.get_batch, range(file.num_record_batches))
    source.seek(0)
    stream = pa.ipc.open_stream(source)
    return stream.schema, iter(stream)


def _respelled(schema: pa.Schema, load: Load) -> pa.Schema:
    names = load.expected.spell(schema.names)
    return pa.schema(field.with_name(name) for field, name in zip(schema, names, strict=True))


def _uncompressed(path: Path, load: Load) -> Path:
    """These formats need to seek, so a compressed file is unpacked first."""
    if path.suffix.lower() not in COMPRESSIONS:
        return path
    plain = load.scratch_file()
    with open_bytes(path) as source, plain.open("wb") as target:
        shutil.copyfileobj(source, target, 1 << 20)
    return plain
