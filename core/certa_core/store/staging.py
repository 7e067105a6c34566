"""The steps that make a new segment: sort its rows, write them, and index them once."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.snapshot import MergeSource
from certa_core.store.gather import batch_starts, gather, with_schema
from certa_core.store.keys import contiguous, key_order
from certa_core.store.manifest import Definition
from certa_core.store.rowfile import Kept, StoredRows, batch_rows, inline_rows, write_rows
from certa_core.store.segment import Segment
from certa_core.store.workspace import Workspace


def stage_rows(
    workspace: Workspace,
    definition: Definition,
    batches: Sequence[pa.RecordBatch],
    inline: bool = False,
) -> Segment:
    """Write conformed rows as a segment with no indexes. Of rows with one key, the last counts."""
    keys = contiguous([batch.column(definition.key) for batch in batches])
    return stage_in_order(workspace, definition, batches, key_order(keys), inline=inline)


def stage_in_order(
    workspace: Workspace,
    definition: Definition,
    batches: Sequence[pa.RecordBatch],
    order: NDArray[np.int64],
    keep: Callable[[pa.Schema, int], Kept] = lambda schema, step: (),
    inline: bool = False,
) -> Segment:
    """Write the rows at these positions of the batches laid end to end.

    `keep` is given the schema and the length of a batch, and returns those that are stored already.
    """
    present = {name for batch in batches for name in batch.schema.names}
    schema = pa.schema([field for field in definition.schema if field.name in present])
    lengths = [len(batch) for batch in batches]
    starts = batch_starts(lengths)
    step = batch_rows(sum(lengths), sum(batch.nbytes for batch in batches))
    kept = keep(schema, step)

    def ordered() -> Iterator[pa.RecordBatch]:
        for start in range(step * sum(count for _, count in kept), len(order), step):
            workspace.call.report("writing rows", start, len(order))
            rows = order[start : start + step]
            yield with_schema(gather(batches.__getitem__, starts, rows), schema)

    entry = (
        inline_rows(schema, ordered()) if inline else write_rows(workspace, schema, ordered(), kept)
    )
    storage = workspace.storage
    return Segment(storage, StoredRows(storage, entry, definition.key, kept), definition, {})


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
        _, scratch = workspace.storage.stage()
        neighbours = lenders(others, column, index_id)
        data = segment.build_index(column, scratch, workspace.call, neighbours, sources(column))
        files[index_id] = data and workspace.write("index", *data)
        workspace.call.report(f"indexing {column}", segment.row_count, segment.row_count)
    return segment.redefined(segment.definition, files)


def lenders(others: Sequence[Segment], column: str, index_id: str) -> list[Segment]:
    """Return the segments from whose index a build can start, largest first."""
    able = [other for other in others if other.can_lend(column, index_id)]
    return sorted(able, key=lambda other: -other.row_count)
