"""Making a new segment: sort its rows, write them, and index them once."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.snapshot import MergeSource
from certa_core.store.deletions import no_deletions
from certa_core.store.gather import batch_starts, gather, with_schema
from certa_core.store.keys import contiguous, key_order
from certa_core.store.manifest import Definition
from certa_core.store.rowfile import RowFile, batch_rows, write_rows
from certa_core.store.segment import Member, Segment
from certa_core.store.workspace import Workspace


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
    sources: Callable[[str], Sequence[MergeSource]] = lambda column: (),
) -> Segment:
    """Build and write the indexes that a segment has no file for."""
    files = dict(segment.index_files)
    for column, index_id in segment.definition.index_ids.items():
        if index_id in files:
            continue
        workspace.call.report(f"indexing {column}", 0, segment.row_count)
        neighbours = [other for other in others if other.can_lend(column, index_id)]
        neighbours.sort(key=lambda other: -other.row_count)
        _, scratch = workspace.storage.stage()
        data = segment.build_index(column, scratch, workspace.call, neighbours, sources(column))
        files[index_id] = data and workspace.write("index", *data)
        workspace.call.report(f"indexing {column}", segment.row_count, segment.row_count)
    return segment.redefined(segment.definition, files)
