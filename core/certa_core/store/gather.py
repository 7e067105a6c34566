"""Taking rows from many batches. Arrow's own `take` would first join them all in memory."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# Fewer are copied. Arrow writes a slice whose lists are all empty with its parent's whole offsets.
_FEWEST_SLICED_ROWS = 256


def gather(
    batch_at: Callable[[int], pa.RecordBatch], starts: NDArray[np.int64], rows: NDArray[np.int64]
) -> pa.RecordBatch:
    """Return at least one row of batches laid end to end, where batch i begins at `starts[i]`.

    The result has every column that one of the batches it drew on has.
    """
    ascending = len(rows) == 1 or bool((rows[1:] > rows[:-1]).all())
    if len(starts) == 1 and not ascending:
        return batch_at(0).take(rows)
    order = None if ascending else np.argsort(rows)
    ordered = rows if order is None else rows[order]
    bounds = [*ordered.searchsorted(starts).tolist(), len(rows)]
    parts = []
    for number, start in enumerate(starts.tolist()):
        first, end = bounds[number], bounds[number + 1]
        if first == end:
            continue
        is_run = ascending and ordered[end - 1] - ordered[first] == end - 1 - first
        if is_run and end - first >= _FEWEST_SLICED_ROWS:
            parts.append(batch_at(number).slice(ordered[first] - start, end - first))
        else:
            parts.append(batch_at(number).take(ordered[first:end] - start))
    joined = join_batches(parts)
    if order is None:
        return joined
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return joined.take(inverse)


def join_batches(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """Concatenate batches, with nulls where one lacks a column of another."""
    if len(batches) == 1:
        return batches[0]
    schema = batches[0].schema
    if any(batch.schema != schema for batch in batches):
        schema = pa.unify_schemas([batch.schema for batch in batches])
        batches = [with_schema(batch, schema) for batch in batches]
    return pa.concat_batches(batches)


def with_schema(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Put the columns in the schema's order, with nulls for those that the batch lacks."""
    if batch.schema == schema:
        return batch
    present = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns = [
        present[field.name] if field.name in present else pa.nulls(len(batch), field.type)
        for field in schema
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def batch_starts(lengths: Sequence[int]) -> NDArray[np.int64]:
    return np.cumsum([0, *lengths[:-1]], dtype=np.int64)
