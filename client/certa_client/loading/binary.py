"""Parquet, Arrow and NumPy files, which carry their own types."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from certa_client.loading.context import BATCH_BYTES, COMPRESSIONS, Load, open_bytes, reading
from certa_client.loading.values import vector_array
from certa_model.errors import InvalidArgument

# A column of few distinct values is far larger in memory than its file says.
_MAX_BATCH_ROWS = 32_768


class BinaryFile:
    def __init__(self, path: Path, load: Load, is_parquet: bool) -> None:
        self.path = path
        read = _read_parquet if is_parquet else _read_arrow
        self.row_count, rows = read(_uncompressed(path, load))
        self._rows = load.expected.respell(rows)

    def schema(self) -> pa.Schema:
        return self._rows.schema

    def batches(self) -> Iterator[pa.RecordBatch]:
        yield from self._rows


class VectorFiles:
    """The rows of one or more .npy matrices, end to end."""

    def __init__(self, paths: Sequence[Path], load: Load) -> None:
        self._parts: list[tuple[str, int]] = []
        kinds = set()
        for path in paths:
            with reading(path):
                plain = _uncompressed(path, load)
                matrix = np.lib.format.open_memmap(plain, mode="r")
                if matrix.ndim != 2 or matrix.dtype.kind not in "fiu" or not matrix.shape[1]:
                    raise InvalidArgument(
                        f"expected a matrix of numbers, not {matrix.dtype} of shape {matrix.shape}"
                    )
                self.type = vector_array(matrix[:0]).type
                kinds.add(self.type)
                if len(kinds) > 1:
                    raise InvalidArgument("its vectors differ in length or type from those before")
            self._parts.append((plain, len(matrix)))
        self.row_count = sum(rows for _, rows in self._parts)

    def read(self, start: int, stop: int) -> pa.Array:
        parts = []
        for plain, rows in self._parts:
            if start < rows and stop > 0:
                # Mapped afresh each time, or every page that was ever read would count as resident.
                parts.append(np.lib.format.open_memmap(plain, mode="r")[max(start, 0) : stop])
            start, stop = start - rows, stop - rows
        return vector_array(np.concatenate(parts))


def _read_parquet(path: str) -> tuple[int, pa.RecordBatchReader]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
        size = sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups))

    def batches() -> Iterator[pa.RecordBatch]:
        # By default a whole row group would be read ahead.
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield from file.iter_batches(min(_MAX_BATCH_ROWS, 1 + BATCH_BYTES * rows // (size + 1)))

    return rows, pa.RecordBatchReader.from_batches(schema, batches())


def _read_arrow(path: str) -> tuple[int, pa.RecordBatchReader]:
    def batches() -> Iterator[pa.RecordBatch]:
        with pa.OSFile(path) as source:
            for batch in _open_ipc(source)[1]:
                # Arrow trusts a file's offsets, and a damaged one would crash whoever uses it.
                batch.validate(full=True)
                yield batch

    with pa.memory_map(path) as source:
        schema, mapped = _open_ipc(source)
        return sum(map(len, mapped)), pa.RecordBatchReader.from_batches(schema, batches())


def _open_ipc(source: pa.NativeFile) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    if source.read_at(6, 0) == b"ARROW1":
        file = pa.ipc.open_file(source)
        return file.schema, map(file.get_batch, range(file.num_record_batches))
    source.seek(0)
    stream = pa.ipc.open_stream(source)
    return stream.schema, iter(stream)


def _uncompressed(path: Path, load: Load) -> str:
    """These formats need to seek, so a compressed file is unpacked first."""
    if path.suffix.lower() not in COMPRESSIONS:
        return str(path)
    plain = Path(load.resources.enter_context(TemporaryDirectory(prefix="certa-load-")), "plain")
    with open_bytes(path) as source, plain.open("wb") as target:
        shutil.copyfileobj(source, target, 1 << 20)
    return str(plain)
