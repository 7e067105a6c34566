"""Turning a stream of any length into segments, in bounded memory.

Rows are gathered until they fill a segment, on disk once they outgrow a share of memory. Each such
run is sorted and indexed once. A key that comes again in a later run replaces its earlier row, just
as it would in a later write, so runs never need to be merged.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from certa_core import snapshot as bounds
from certa_core.snapshot import is_vector
from certa_core.store.deletions import no_deletions
from certa_core.store.jobs import Job, run_jobs
from certa_core.store.keys import ROW_ID
from certa_core.store.manifest import Definition
from certa_core.store.segment import Member, Segment
from certa_core.store.staging import stage_rows, with_indexes
from certa_core.store.workspace import Workspace

# Bounds the time that one merge takes, and the disk that it needs besides.
MAX_SEGMENT_BYTES = 16 << 30
_MOST_HELD_BYTES = 256 << 20


class Defined(Protocol):
    @property
    def definition(self) -> Definition: ...


class _Run:
    """The rows of one segment to be, in the order in which they came."""

    def __init__(self, workspace: Workspace) -> None:
        self.row_count = 0
        self._workspace = workspace
        self._bytes = self._held_bytes = 0
        self._text_bytes = Counter[str]()
        self._held: list[pa.RecordBatch] = []
        self._spilled: list[pa.RecordBatch] = []

    def add(self, batch: pa.RecordBatch) -> bool:
        """Add the batch if the segment has room for it, and say whether it had."""
        columns = zip(batch.schema, batch.columns, strict=True)
        text_bytes = self._text_bytes + Counter(
            {field.name: column.nbytes for field, column in columns if not is_vector(field.type)}
        )
        size = batch.nbytes
        largest = max(text_bytes.values(), default=0)
        if self.row_count and not fits(self.row_count + len(batch), self._bytes + size, largest):
            return False
        self.row_count += len(batch)
        self._bytes += size
        self._text_bytes = text_bytes
        self._held.append(batch)
        self._held_bytes += size
        # Once some rows are on disk, holding many more would save little.
        if self._held_bytes > (_MOST_HELD_BYTES // 8 if self._spilled else _MOST_HELD_BYTES):
            self._spill()
        return True

    def take_batches(self) -> list[pa.RecordBatch]:
        batches = self._spilled + self._held
        self._spilled, self._held = [], []
        return batches

    def _spill(self) -> None:
        """Swap the held rows for mapped ones. The file has no name, so nothing can leave it."""
        name, path = self._workspace.stage("spill")
        with open(path, "xb") as file:
            for batch in self._held:
                # A stream each, since columns may be added from one batch to the next.
                with pa.ipc.new_stream(file, batch.schema) as writer:
                    writer.write_batch(batch)
        source = pa.BufferReader(self._workspace.storage.map(name))
        self._workspace.discard(name)
        for _ in self._held:
            self._spilled.extend(pa.ipc.open_stream(source))
        self._held, self._held_bytes = [], 0


def fits(row_count: int, value_bytes: int, text_bytes: int) -> bool:
    """Say whether one segment can hold this much."""
    return (
        row_count <= bounds.MAX_SEGMENT_ROWS
        and value_bytes <= MAX_SEGMENT_BYTES
        and text_bytes <= bounds.MAX_SEGMENT_TEXT_BYTES
    )


def stage_stream(
    workspace: Workspace,
    batches: Iterable[pa.RecordBatch],
    shaped_by: Defined,
    others: Sequence[Segment],
    take_row_ids: Callable[[int], int] | None = None,
) -> list[Member]:
    """Return indexed segments, to be upserted in order.

    The definition is read anew for each one, since a stream can add columns as it goes. Rows that
    have no key are numbered through `take_row_ids`.
    """

    def jobs() -> Iterator[Job]:
        for run in _runs(workspace, batches):
            rows, definition = run.take_batches(), shaped_by.definition
            if take_row_ids and definition.key not in rows[0].schema.names:
                rows = numbered(rows, take_row_ids(run.row_count))
            yield Job(_loaded, definition, batches=rows)

    indexed = run_jobs(workspace, jobs(), others)
    return [Member(segment, no_deletions(segment.row_count)) for segment in indexed]


def numbered(batches: Iterable[pa.RecordBatch], first: int) -> list[pa.RecordBatch]:
    keyed = []
    for batch in batches:
        keys = pa.array(np.arange(len(batch), dtype=np.int64) + first)
        keyed.append(pa.record_batch([keys, *batch.columns], [ROW_ID, *batch.schema.names]))
        first += len(batch)
    return keyed


def _loaded(workspace: Workspace, job: Job) -> Segment:
    segment = stage_rows(workspace, job.definition, job.batches)
    job.batches.clear()
    return with_indexes(workspace, segment, job.others)


def _runs(workspace: Workspace, batches: Iterable[pa.RecordBatch]) -> Iterator[_Run]:
    run, rows_read = _Run(workspace), 0
    for batch in batches:
        for start in range(0, len(batch), bounds.MAX_SEGMENT_ROWS):
            part = batch.slice(start, bounds.MAX_SEGMENT_ROWS)
            if not run.add(part):
                yield run
                run = _Run(workspace)
                run.add(part)
        rows_read += len(batch)
        workspace.call.report("reading rows", rows_read)
    if run.row_count:
        yield run
