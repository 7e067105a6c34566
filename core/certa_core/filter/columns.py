"""A column, or a field inside a struct column, and its values in one segment."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from certa_core.filter.scales import Scale, scale_of
from certa_core.snapshot import Segment
from certa_model.errors import InvalidArgument, shown, unknown


@dataclass(frozen=True)
class Column:
    path: tuple[str, ...]
    type: pa.DataType

    @property
    def name(self) -> str:
        return shown(".".join(self.path))

    @cached_property
    def identity(self) -> str:
        """Names it in caches. A column of nulls gets its type later, and then has other keys."""
        return repr((self.path, self.type))

    @cached_property
    def is_list(self) -> bool:
        return bool(pa.types.is_list(self.type) or pa.types.is_large_list(self.type))

    @cached_property
    def scale(self) -> Scale:
        """The order of its values or, for a list, of their elements."""
        scale = scale_of(self.type.value_type if self.is_list else self.type)
        if scale is None:
            raise InvalidArgument(
                f"column {self.name} holds {self.type}, whose values cannot be compared"
            )
        return scale

    def values(self, segment: Segment) -> pa.ChunkedArray:
        values = segment.column(self.path[0])
        if values is None:
            return pa.chunked_array([pa.nulls(segment.row_count, self.type)])
        return self.inside(values)

    def inside(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        """Go from the values of the outermost column to those of this field."""
        for field in self.path[1:]:
            values = pc.struct_field(values, values.type.get_field_index(field))
        return values

    def entries(self, segment: Segment) -> tuple[pa.ChunkedArray, NDArray[np.int64]]:
        """Return the key and the row of each value, or each list element, that is not null."""
        values, rows = self.values(segment), np.arange(segment.row_count)
        if self.is_list:
            rows = np.repeat(rows, pc.list_value_length(values).fill_null(0).to_numpy())
            values = pc.list_flatten(values)
        if values.null_count:
            values, rows = values.drop_null(), rows[values.is_valid().to_numpy()]
        return self.scale.keys(values), rows


def find_column(schema: pa.Schema, path: Sequence[str]) -> Column:
    """Follow a column's name, then the names of struct fields."""
    fields, kind = schema, "column"
    for depth, name in enumerate(path):
        if depth and not pa.types.is_struct(fields):
            raise InvalidArgument(
                f"{shown('.'.join(path[:depth]))} is not a struct, so it has no field {shown(name)}"
            )
        if name not in fields.names:
            raise InvalidArgument(unknown(kind, name, fields.names))
        fields, kind = fields.field(name).type, f"field of {shown(name)}:"
    return Column(tuple(path), fields)
