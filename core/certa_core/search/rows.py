"""Reads the stored columns of given rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.snapshot import Snapshot
from certa_model.errors import InvalidArgument, unknown


def selected_columns(snapshot: Snapshot, select: Sequence[str] | None) -> list[str]:
    schema = snapshot.schema
    if select is None:
        select = [field.name for field in schema if not pa.types.is_fixed_size_list(field.type)]
    for name in select:
        if name not in schema.names:
            raise InvalidArgument(unknown("column", name, schema.names))
    return [name for name in dict.fromkeys(select) if name != snapshot.key]


def fetch_rows(
    snapshot: Snapshot, addresses: NDArray[np.int64], select: Sequence[str] | None
) -> pa.Table:
    """Return the key and the selected columns of the rows at `addresses`, in that order."""
    return fetch_columns(snapshot, addresses, [snapshot.key, *selected_columns(snapshot, select)])


def fetch_columns(snapshot: Snapshot, addresses: NDArray[np.int64], names: list[str]) -> pa.Table:
    addresses = np.asarray(addresses, np.int64)
    order = np.argsort(addresses)
    ordered = addresses[order]
    columns = []
    for name in names:
        kind = snapshot.schema.field(name).type
        parts = [pa.nulls(0, kind)]
        for number, segment in enumerate(snapshot.segments):
            rows = ordered[ordered >> 32 == number] & 0xFFFFFFFF
            column = segment.column(name)
            if column is None:
                parts.append(pa.nulls(len(rows), kind))
                continue
            length = len(column.chunk(0))
            for chunk in np.unique(rows // length).tolist():
                parts.append(column.chunk(chunk).take(rows[rows // length == chunk] % length))
        columns.append(pa.concat_arrays(parts).take(np.argsort(order)))
    return pa.table(columns, names=names)
