"""A segment's rows: uncompressed Arrow IPC files, verified block by block as it is used.

A file of more than one block has a companion with each block's checksum and the numbers of the
blocks that hold Arrow's own structure. Those are verified before Arrow reads anything, and a
column's blocks before the column is handed out. So a query pays only for what it touches, once.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from certa_core.snapshot import is_vector
from certa_core.store import container
from certa_core.store.container import FORMAT_VERSION, check_version, damaged
from certa_core.store.gather import gather
from certa_core.store.keys import contiguous, kernel_keys
from certa_core.store.manifest import EarlierFile, RowsEntry
from certa_core.store.storage import Storage, new_id
from certa_core.store.vectors import zero_missing_vectors
from certa_core.store.workspace import Workspace

# Hashing a block takes about 10 us, ten times the interpreter's share.
BLOCK_BYTES = 256 << 10
_VERSION_KEY = b"certa.format"
_MOST_BATCH_ROWS = 1 << 16
_TARGET_BATCH_BYTES = 32 << 20
# The rest of a file that a merge keeps is wasted space.
_LEAST_KEPT_SHARE = 7 / 8


# The files that hold the first rows of a segment, each with the count of its batches that do.
Kept = Sequence[tuple["_File", int]]


class StoredRows:
    def __init__(self, storage: Storage, entry: RowsEntry, key: str, kept: Kept = ()) -> None:
        """`kept` is for whoever has the entry's earlier files open already."""
        self.entry = entry
        kept = kept or [(_File(storage, file), file.batch_count) for file in entry.earlier]
        # Each batch, with its file. Only the structure of these is verified.
        self._batches = [(file, batch) for file, count in kept for batch in file.batches[:count]]
        file = _File(storage, entry)
        self._batches += [(file, batch) for batch in file.batches]
        self._batch_rows = len(self._batches[0][1])
        self.schema: pa.Schema = file.batches[0].schema
        self._names = frozenset(self.schema.names)
        self._columns = {key: self._column(key)}
        self.key_array = contiguous(self._columns[key].chunks)
        self.keys = kernel_keys(self.key_array)

    def column(self, name: str) -> pa.ChunkedArray | None:
        column = self._columns.get(name)
        if column is None and name in self._names:
            column = self._columns[name] = self._column(name)
        return column

    def batches(self) -> Sequence[pa.RecordBatch]:
        """Verify the files whole and return all the rows."""
        for file in {file for file, _ in self._batches}:
            file.verify_all()
        return [batch for _, batch in self._batches]

    def take(self, names: Sequence[str], rows: NDArray[np.int64]) -> pa.RecordBatch:
        """Return some rows of those of the columns that this segment has."""
        present = [name for name in names if name in self._names]

        def verified_batch(number: int) -> pa.RecordBatch:
            file, batch = self._batches[number]
            for name in present:
                if name not in self._columns:
                    file.verify_array(batch.column(name))
            return batch.select(present)

        return gather(verified_batch, np.arange(0, self.entry.row_count, self._batch_rows), rows)

    def keep_first(self, row_count: int, schema: pa.Schema, batch_rows: int) -> Kept:
        """Return those of the first rows that a segment of this shape need not write again."""
        if (schema, batch_rows) != (self.schema, self._batch_rows):
            return ()
        kept = []
        for file, count in Counter(
            file for file, _ in self._batches[: row_count // batch_rows]
        ).items():
            share = count * batch_rows / sum(map(len, file.batches))
            if file.checksums is None or share < _LEAST_KEPT_SHARE:
                break
            kept.append((file, count))
        return kept

    def _column(self, name: str) -> pa.ChunkedArray:
        chunks = [file.verify_array(batch.column(name)) for file, batch in self._batches]
        return pa.chunked_array(chunks)


class _File:
    def __init__(self, storage: Storage, entry: RowsEntry | EarlierFile) -> None:
        self.name, self.size, self.checksums = entry.name, entry.size, entry.checksums
        self._storage = storage
        self._verified: set[int] = set()
        self._sums: Sequence[int]
        structure: Sequence[int]
        if isinstance(entry, RowsEntry) and entry.inline:
            # The manifest's own checksum has covered it.
            self._content, self._sums, structure = pa.py_buffer(entry.inline), [], []
        else:
            # Mapped now, so that a snapshot can read its rows for as long as it is held.
            self._content = container.map_file(storage, entry.name, entry.size)
            self._sums, structure = _read_checksums(storage, entry)
        self._verify(structure)
        reader = pa.ipc.open_file(self._content)
        check_version(storage, entry.name, int(reader.schema.metadata[_VERSION_KEY]))
        self.batches = [batch.replace_schema_metadata() for batch in _read_batches(reader)]

    def as_earlier(self, batch_count: int) -> EarlierFile:
        assert self.checksums is not None
        return EarlierFile(self.name, self.size, self.checksums, batch_count)

    def verify_all(self) -> None:
        self._verify(range(len(self._sums)))

    def verify_array(self, array: pa.Array) -> pa.Array:
        if len(self._verified) < len(self._sums):
            for start, end in _extents(self._content, [array]):
                self._verify(_blocks_of(start, end))
        return array

    def _verify(self, blocks: Iterable[int]) -> None:
        content = memoryview(self._content)
        for block in blocks:
            if block in self._verified:
                continue
            start = block * BLOCK_BYTES
            if xxh3_64_intdigest(content[start : start + BLOCK_BYTES]) != self._sums[block]:
                fault = f"the checksum of the block at byte {start:,} does not match"
                raise damaged(self._storage, self.name, fault)
            self._verified.add(block)


def batch_rows(row_count: int, value_bytes: int) -> int:
    """Return the length of a file's batches, a power of two, so kernels find rows by shifts."""
    fitting = _TARGET_BATCH_BYTES * row_count // max(1, value_bytes)
    return min(_MOST_BATCH_ROWS, 1 << max(0, fitting.bit_length() - 1))


def write_rows(
    workspace: Workspace, schema: pa.Schema, batches: Iterable[pa.RecordBatch], kept: Kept = ()
) -> RowsEntry:
    """Write at least one row, in key order and in batches of `batch_rows`."""
    with workspace.new_file("arrow") as (name, file):
        entry = _write(file, schema, batches, kept)
    content = workspace.storage.map(name)
    entry = entry._replace(name=name, size=content.size)
    if content.size <= BLOCK_BYTES:
        return entry._replace(checksum=container.checksum(content))
    return entry._replace(checksums=workspace.write("checksums", {}, _checksums(content)))


def inline_rows(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> RowsEntry:
    """Return an entry that holds the rows itself."""
    sink = pa.BufferOutputStream()
    entry = _write(sink, schema, batches, ())
    content = sink.getvalue().to_pybytes()
    return entry._replace(size=len(content), inline=content)


def _write(
    sink: Any, schema: pa.Schema, batches: Iterable[pa.RecordBatch], kept: Kept
) -> RowsEntry:
    """Return an entry that does not yet say where the rows went."""
    sizes = [_sizes(batch) for file, count in kept for batch in file.batches[:count]]
    vectors = [is_vector(field.type) for field in schema]
    with pa.ipc.new_file(sink, schema.with_metadata({_VERSION_KEY: str(FORMAT_VERSION)})) as out:
        for batch in batches:
            out.write_batch(zero_missing_vectors(batch) if any(vectors) else batch)
            sizes.append(_sizes(batch))
    row_count, *columns = map(sum, zip(*sizes, strict=True))
    text_bytes = max(size for size, vector in zip(columns, vectors, strict=True) if not vector)
    earlier = tuple(file.as_earlier(count) for file, count in kept)
    return RowsEntry(new_id(), row_count, sum(columns), text_bytes, "", 0, None, None, earlier)


def _sizes(batch: pa.RecordBatch) -> list[int]:
    """Return the count of rows, and then the bytes of each column."""
    return [len(batch), *(column.nbytes for column in batch.columns)]


def _read_checksums(storage: Storage, entry: Any) -> tuple[Sequence[int], Sequence[int]]:
    """Return each block's checksum, and the numbers of the blocks that hold the structure."""
    if entry.checksums is None:
        return [int(entry.checksum, 16)], [0]
    content = container.map_verified(storage, entry.checksums)
    _, arrays = container.decode(storage, entry.checksums.name, "checksums", content)
    return arrays["blocks"].tolist(), arrays["structure"].tolist()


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
