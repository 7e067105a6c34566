"""Fills vector columns from their source text as rows stream by."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from certa_model.call import Call
from certa_model.errors import InvalidArgument, shown, unknown
from certa_model.indexes import Index, VectorIndex

# Enough for texts of equal length to meet, and few enough for progress to show.
_ROWS_PER_STEP = 512


def embedding_indexes(indexes: Iterable[Index]) -> list[VectorIndex]:
    return [index for index in indexes if isinstance(index, VectorIndex) and index.model]


def check_sources(schema: pa.Schema, indexes: Iterable[Index]) -> None:
    """Name a new collection's missing source, where the service would name the column it fills."""
    for index in embedding_indexes(indexes):
        if index.source is not None and not {index.source, index.column} & set(schema.names):
            raise InvalidArgument(unknown("column", index.source, schema.names))


def embed_rows(
    rows: pa.RecordBatchReader, indexes: Iterable[Index], call: Call
) -> pa.RecordBatchReader:
    """Add each embedded column whose source the rows have, unless they bring it themselves."""
    for index in embedding_indexes(indexes):
        if index.source in rows.schema.names and index.column not in rows.schema.names:
            rows = _with_embeddings(rows, index, call)
    return rows


def _with_embeddings(
    rows: pa.RecordBatchReader, index: VectorIndex, call: Call
) -> pa.RecordBatchReader:
    from certa_client.embedding.model import load_model

    model = load_model(index.model)
    field = pa.field(index.column, pa.list_(pa.float32(), model.dimensions))

    def batches() -> Iterator[pa.RecordBatch]:
        done = 0
        for batch in rows:
            for start in range(0, len(batch), _ROWS_PER_STEP):
                part = batch.slice(start, _ROWS_PER_STEP)
                texts = [source_text(value, index) for value in part[index.source].to_pylist()]
                is_absent = np.array([not text for text in texts])
                vectors = np.zeros((len(texts), model.dimensions), np.float32)
                vectors[~is_absent] = model.embed([text for text in texts if text])
                column = pa.FixedSizeListArray.from_arrays(
                    pa.array(vectors.reshape(-1)), type=field.type, mask=pa.array(is_absent)
                )
                done += len(part)
                call.report("embedding", done)
                yield part.append_column(field, column)

    return pa.RecordBatchReader.from_batches(rows.schema.append(field), batches())


def source_text(value: Any, index: VectorIndex) -> str:
    parts = [part for part in (value if isinstance(value, list) else [value]) if part is not None]
    if not all(isinstance(part, str) for part in parts):
        raise InvalidArgument(f"column {shown(index.source)} must hold text to be embedded")
    return "\n".join(parts)
