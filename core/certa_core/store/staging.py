"""Making a new segment: sort its rows, write them, and index them once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.snapshot import IndexData, MergeSource
from certa_core.store.deletions import no_deletions
from certa_core.store.gather import batch_starts, gather, with_schema
from certa_core.store.keys import contiguous, key_order
from certa_core.store.manifest import Definition
from certa_core.store.rowfile import RowFile, batch_rows, write_rows
from certa_core.store.segment import Member, Segment
from certa_core.store.storage import Storage
from certa_core.store.workspace import Workspace
from certa_model.call import Call
from certa_model.indexes import VectorIndex

Sources = Callable[[str], Sequence[MergeSource]]


class Builder(Protocol):
    """Builds indexes on other machines."""

    @property
    def width(self) -> int:
        """How many builds are worth running at once."""

    def wants(self, segment: Segment) -> bool: ...

    def build(
        self,
        segment: Segment,
        column: str,
        neighbours: Sequence[Segment],
        sources: Sources,
        call: Call,
    ) -> IndexData | None: ...


# A storage that has none here builds in this process.
builders = WeakKeyDictionary[Storage, Builder]()


def stage_rows(
    workspace: Workspace, definition: Definition, batches: Sequence[pa.RecordBatch]
) -> Member:
    """Write conformed rows as a segment with no indexes. Of rows with one key, the last counts."""
    keys = contiguous([batch.column(definition.key) for batch in batches])
    return stage_in_order(workspace, definition, batches, key_order(keys))


def stage_in_order(
    workspace: Workspace,
    definition: Definition,
    batches: Sequence[pa.RecordBatch],
    order: NDArray[np.int64],
) -> Member:
    """Write the rows at these positions of the batches laid end to end."""
    present = {name for batch in batches for name in batch.schema.names}
    schema = pa.schema([field for field in definition.schema if field.name in present])
    lengths = [len(batch) for batch in batches]
    starts = batch_starts(lengths)
    step = batch_rows(sum(lengths), sum(batch.nbytes for batch in batches))

    def ordered() -> Iterator[pa.RecordBatch]:
        for start in range(0, len(order), step):
            workspace.call.report("writing rows", start, len(order))
            rows = order[start : start + step]
            yield with_schema(gather(batches.__getitem__, starts, rows), schema)

    storage = workspace.storage
    entry = write_rows(workspace, schema, ordered())
    segment = Segment(storage, RowFile(storage, entry, definition.key), definition, {})
    return Member(segment, no_deletions(entry.row_count))


def with_indexes(
    workspace: Workspace,
    segment: Segment,
    others: Sequence[Segment],
    sources: Sources = lambda column: (),
) -> Segment:
    """Build and write the indexes that a segment has no file for."""
    files, builder = dict(segment.index_files), builders.get(workspace.storage)
    for column, index_id in segment.definition.index_ids.items():
        if index_id in files:
            continue
        workspace.call.report(f"indexing {column}", 0, segment.row_count)
        neighbours = [other for other in others if other.can_lend(column, index_id)]
        neighbours.sort(key=lambda other: -other.row_count)
        if builder and builder.wants(segment):
            data = builder.build(segment, column, neighbours, sources, workspace.call)
        else:
            _, scratch = workspace.storage.stage()
            data = segment.build_index(column, scratch, workspace.call, neighbours, sources(column))
        files[index_id] = data and workspace.write("index", *data)
        workspace.call.report(f"indexing {column}", segment.row_count, segment.row_count)
    return segment.redefined(segment.definition, files)


def all_with_indexes(
    workspace: Workspace, segments: Iterable[Segment], others: Sequence[Segment]
) -> list[Segment]:
    """Index each segment as it comes: in turn, or side by side if there is a builder."""
    neighbours = list(others)

    def index(segment: Segment, first: Future[Segment] | None = None) -> Segment:
        if first and VectorIndex in map(type, segment.definition.indexes.values()):
            # The first segment trains the model that the others inherit.
            first.result()
        neighbours.append(indexed := with_indexes(workspace, segment, neighbours))
        return indexed

    builder = builders.get(workspace.storage)
    if builder is None:
        return list(map(index, segments))
    builds: list[Future[Segment]] = []
    pool = ThreadPoolExecutor(builder.width, "certa-build")
    try:
        for segment in segments:
            builds.append(pool.submit(index, segment, *builds[:1]))
        return [build.result() for build in builds]
    finally:
        pool.shutdown(cancel_futures=True)
