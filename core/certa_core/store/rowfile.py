"""A segment's rows: an uncompressed Arrow IPC file, verified block by block as it is used.

A file of more than one block has a companion with each block's checksum and the numbers of the
blocks that hold Arrow's own structure. Those are verified before Arrow reads anything, and a
column's blocks before the column is handed out. So a query pays only for what it touches, once.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from certa_core.store import container
from certa_core.store.container import FORMAT_VERSION, check_version, damaged
from certa_core.store.gather import gather
from certa_core.store.keys import contiguous, kernel_keys
from certa_core.store.manifest import RowsEntry
from certa_core.store.schema import is_vector
from certa_core.store.storage import Storage, new_id
from certa_core.store.vectors import zero_missing_vectors
from certa_core.store.workspace import Workspace

# Hashing a block takes about 10 us, ten times the interpreter's share.
BLOCK_BYTES = 256 << 10
_VERSION_KEY = b"certa.format"
_MOST_BATCH_ROWS = 1 << 16
_TARGET_BATCH_BYTES = 32 << 20


class RowFile:
    def __init__(self, storage: Storage, entry: RowsEntry, key: str) -> None:
        self.entry = entry
        self._storage = storage
        # Mapped now, so that a snapshot can read its rows for as long as it is held.
        self._content = container.map_file(storage, entry.name, entry.size)
        self._sums = None if entry.checksums is None else self._map_checksums(entry.checksums)
        self._verified = np.zeros(-(-entry.size // BLOCK_BYTES), np.bool_)
        self._columns: dict[str, pa.ChunkedArray] = {}
        # Only the structure of these is verified.
        self._batches = self._read_structure()
        self.schema: pa.Schema = self._batches[0].schema
        self._names = frozenset(self.schema.names)
        self._columns[key] = self._column(key)
        self.key_array = contiguous(self._columns[key].chunks)
        self.keys = kernel_keys(self.key_array)

    def column(self, name: str) -> pa.ChunkedArray | None:
        column = self._columns.get(name)
        if column is None and name in self._names:
            column = self._columns[name] = self._column(name)
        return column

    def batches(self) -> Sequence[pa.RecordBatch]:
        """Verify the whole file and return all its rows."""
        self._verify(range(len(self._verified)))
        return self._batches

    def take(self, names: Sequence[str], rows: NDArray[np.int64]) -> pa.RecordBatch:
        """Return some rows of those of the columns that this file has."""
        present = [name for name in names if name in self._names]

        def verified_batch(number: int) -> pa.RecordBatch:
            batch = self._batches[number].select(present)
            for name in present:
                if name not in self._columns:
                    self._verify_array(batch.column(name))
            return batch

        starts = np.arange(0, self.entry.row_count, len(self._batches[0]))
        return gather(verified_batch, starts, rows)

    def _read_structure(self) -> list[pa.RecordBatch]:
        self._verify([0] if self._sums is None else self._sums["structure"].tolist())
        reader = pa.ipc.open_file(self._content)
        check_version(self._storage, self.entry.name, int(reader.schema.metadata[_VERSION_KEY]))
        return [batch.replace_schema_metadata() for batch in _read_batches(reader)]

    def _column(self, name: str) -> pa.ChunkedArray:
        chunks = [batch.column(name) for batch in self._batches]
        for chunk in chunks:
            self._verify_array(chunk)
        return pa.chunked_array(chunks)

    def _map_checksums(self, file: container.StoredFile) -> dict[str, NDArray[Any]]:
        content = container.map_verified(self._storage, file)
        return container.decode(self._storage, file.name, "checksums", content)[1]

    def _verify_array(self, array: pa.Array) -> None:
        if self._sums is not None:
            for start, end in _extents(self._content, [array]):
                self._verify(_blocks_of(start, end))

    def _verify(self, blocks: Iterable[int]) -> None:
        content = memoryview(self._content)
        for block in blocks:
            if self._verified[block]:
                continue
            start = block * BLOCK_BYTES
            expected = (
                int(self.entry.checksum or "0", 16)
                if self._sums is None
                else self._sums["blocks"].item(block)
            )
            if xxh3_64_intdigest(content[start : start + BLOCK_BYTES]) != expected:
                fault = f"the checksum of the block at byte {start:,} does not match"
                raise damaged(self._storage, self.entry.name, fault)
            self._verified[block] = True


def batch_rows(row_count: int, value_bytes: int) -> int:
    """Return the length of a file's batches, a power of two, so kernels find rows by shifts."""
    fitting = _TARGET_BATCH_BYTES * row_count // max(1, value_bytes)
    return min(_MOST_BATCH_ROWS, 1 << max(0, fitting.bit_length() - 1))


def write_rows(
    workspace: Workspace, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> RowsEntry:
    """Write at least one row, in key order and in batches of `batch_rows`."""
    count, column_bytes = 0, np.zeros(len(schema), np.int64)
    vectors = [is_vector(field.type) for field in schema]
    stored_schema = schema.with_metadata({_VERSION_KEY: str(FORMAT_VERSION)})
    with workspace.new_file("arrow") as (name, file), pa.ipc.new_file(file, stored_schema) as out:
        for batch in batches:
            out.write_batch(zero_missing_vectors(batch) if any(vectors) else batch)
            count += len(batch)
            column_bytes += [column.nbytes for column in batch.columns]
    content = workspace.storage.map(name)
    whole = content.size <= BLOCK_BYTES
    return RowsEntry(
        id=new_id(),
        row_count=count,
        value_bytes=int(column_bytes.sum()),
        text_bytes=int(column_bytes[np.logical_not(vectors)].max()),
        name=name,
        size=content.size,
        checksum=container.checksum(content) if whole else None,
        checksums=None if whole else workspace.write("checksums", {}, _checksums(content)),
    )


def _checksums(content: pa.Buffer) -> dict[str, NDArray[Any]]:
    view = memoryview(content)
    blocks = [
        xxh3_64_intdigest(view[start : start + BLOCK_BYTES])
        for start in range(0, content.size, BLOCK_BYTES)
    ]
    # The structure is all that lies outside the batches' bodies.
    structure: set[int] = set()
    position = 0
    for batch in _read_batches(pa.ipc.open_file(content)):
        extents = list(_extents(content, batch.columns))
        structure.update(_blocks_of(position, min(extents)[0]))
        position = max(extents)[1]
    structure.update(_blocks_of(position, content.size))
    return {
        "blocks": np.array(blocks, np.uint64),
        "structure": np.array(sorted(structure), np.int64),
    }


def _read_batches(reader: pa.ipc.RecordBatchFileReader) -> Iterator[pa.RecordBatch]:
    return map(reader.get_batch, range(reader.num_record_batches))


def _extents(content: pa.Buffer, arrays: Iterable[pa.Array]) -> Iterator[tuple[int, int]]:
    """Yield the ranges of the file's bytes that hold the arrays."""
    for array in arrays:
        for buffer in array.buffers():
            if buffer is not None and buffer.size:
                start = buffer.address - content.address
                yield start, start + buffer.size


def _blocks_of(start: int, end: int) -> range:
    return range(start // BLOCK_BYTES, -(-end // BLOCK_BYTES))
