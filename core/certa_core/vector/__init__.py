"""Vector search. The package itself is the IndexKind through which the store keeps its indexes."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from certa_core.native.compiler import load_kernels
from certa_core.snapshot import Snapshot
from certa_core.vector.model import VERSION
from certa_core.vector.opened import OpenedVectors
from certa_core.vector.pipeline import build
from certa_core.vector.search import check_vector_type, search_vectors
from certa_model.indexes import VectorIndex

__all__ = ["build", "check_column", "is_current", "open_index", "search_vectors", "warm_up"]


def check_column(index: VectorIndex, column_type: pa.DataType) -> None:
    check_vector_type(index.column, column_type)


def is_current(index: VectorIndex, meta: Mapping[str, Any]) -> bool:
    return meta.get("version") == VERSION


def open_index(
    index: VectorIndex, snapshot: Snapshot, other: OpenedVectors | None
) -> OpenedVectors:
    return OpenedVectors(index.column, snapshot, other)


def warm_up() -> None:
    load_kernels()
