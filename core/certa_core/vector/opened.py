"""A vector column over every segment of a snapshot, ready for the kernel."""

from collections.abc import Mapping

import pyarrow as pa

from certa_core.ranking import key_table
from certa_core.snapshot import Segment, Snapshot
from certa_core.vector.batch import Searchable
from certa_core.vector.columns import Column, open_column


class OpenedVectors:
    def __init__(self, name: str, snapshot: Snapshot, other: "OpenedVectors | None") -> None:
        # A column that has only ever held nulls has no type yet, and so no dimensions.
        self.dimensions: int = getattr(snapshot.schema.field(name).type, "list_size", 0)
        known = other.columns if other else {}
        self.columns: dict[str, Column] = {
            segment.id: known.get(segment.id) or _open(segment, name)
            for segment in snapshot.segments
        }
        self.searchable = Searchable(
            dimensions=self.dimensions,
            columns=Column.table(list(self.columns.values())),
            keys=key_table(snapshot),
        )

    @property
    def nbytes(self) -> int:
        return 0

    def figures(self) -> Mapping[str, int | float | str]:
        return {}


def _open(segment: Segment, name: str) -> Column:
    column = segment.column(name)
    return Column() if column is None or pa.types.is_null(column.type) else open_column(column)
