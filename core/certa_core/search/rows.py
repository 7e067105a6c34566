"""Reads the stored columns of given rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.filter.columns import Column, find_column
from certa_core.search.gather import column_reader
from certa_core.snapshot import Snapshot, is_vector
from certa_model.errors import InvalidArgument, unknown
from certa_model.options import check_columns

_REMEMBERED_SELECTIONS = 64


class Selection:
    """Some columns of one snapshot, ready to be read."""

    def __init__(self, snapshot: Snapshot, names: Sequence[str]) -> None:
        self.readers = [column_reader(snapshot, name) for name in names]
        self.schema = pa.schema(zip(names, (reader.type for reader in self.readers), strict=True))

    def read(self, addresses: NDArray[np.int64]) -> pa.Table:
        arrays = [reader.read(addresses) for reader in self.readers]
        return pa.Table.from_arrays(arrays, schema=self.schema)


def selection(snapshot: Snapshot, select: Sequence[str] | None, with_key: bool) -> Selection:
    """Check `select`. The key comes first if it is wanted, and otherwise not at all."""
    known: dict[object, Selection] = snapshot.derived.setdefault(Selection, {})
    if select is not None:
        check_columns("select", select)
    key = with_key, None if select is None else tuple(select)
    if (found := known.get(key)) is None:
        if len(known) >= _REMEMBERED_SELECTIONS:
            known.clear()
        names = _other_columns(snapshot, select)
        found = known[key] = Selection(snapshot, [snapshot.key, *names] if with_key else names)
    return found


def fetch_rows(
    snapshot: Snapshot, addresses: NDArray[np.int64], select: Sequence[str] | None
) -> pa.Table:
    """Return the key and the selected columns of the rows at `addresses`, in that order."""
    return selection(snapshot, select, True).read(np.ascontiguousarray(addresses, np.int64))


def ordered_column(snapshot: Snapshot, name: str, purpose: str, lists: bool = False) -> Column:
    """Find a column, or a struct's `column.field`, whose values can be put in order."""
    key = Column, name
    column: Column | None = snapshot.derived.get(key)
    if column is None:
        names, path = snapshot.schema.names, name.split(".")
        is_field = name not in names and path[0] in names
        column = snapshot.derived[key] = find_column(snapshot.schema, path if is_field else [name])
    if column.scale and column.is_list and not lists:
        raise InvalidArgument(f"cannot {purpose} by {column.name}, which holds lists")
    return column


def _other_columns(snapshot: Snapshot, select: Sequence[str] | None) -> list[str]:
    schema = snapshot.schema
    if select is None:
        select = [field.name for field in schema if not is_vector(field.type)]
    for name in select:
        if schema.get_field_index(name) < 0:
            raise InvalidArgument(unknown("column", name, schema.names))
    return [name for name in dict.fromkeys(select) if name != snapshot.key]
