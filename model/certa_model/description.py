"""What `describe()` tells about a collection."""

from __future__ import annotations

import re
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
    schema: pa.Schema
    rows: int
    # Rows that are deleted but not yet merged away.
    deleted_rows: int
    segments: int
    size_bytes: int
    version: int
    indexes: Sequence[IndexDescription]
    aliases: Sequence[str]


def type_name(kind: object) -> str:
    """Name an Arrow type without the details of its layout."""
    name = re.sub(r"large_|\b(item|element): ", "", str(kind))
    return re.sub(r"^fixed_size_list<(.*)>\[(\d+)\]$", r"vector<\1>[\2]", name)
