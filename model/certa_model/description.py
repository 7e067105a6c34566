"""What `describe()` tells about a collection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from certa_model.indexes import Index

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, slots=True)
class IndexDescription:
    index: Index
    size_bytes: int
    # Figures particular to the kind of index, such as its partitions or its average length.
    figures: Mapping[str, int | float | str]


@dataclass(frozen=True, slots=True)
class Description:
    name: str
    key: str
    schema: "pa.Schema"
    rows: int
    # Rows that are deleted but not yet merged away.
    deleted_rows: int
    segments: int
    size_bytes: int
    version: int
    indexes: Sequence[IndexDescription]
    aliases: Sequence[str]
