"""The calls that Certa answers.

The engine implements them, the server puts them on the wire, and the remote client takes them off
it again. So a program sees the same results and errors whichever of the two it holds.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from certa_model.call import Call
from certa_model.description import Description
from certa_model.indexes import Index
from certa_model.options import Filter, SearchOptions
from certa_model.queries import Query, TextQuery
from certa_model.results import Results

if TYPE_CHECKING:
    import pyarrow as pa


class Service(Protocol):
    """`name` is a collection or an alias. Every write is atomic, and durable when it returns."""

    def create_collection(
        self,
        name: str,
        rows: pa.RecordBatchReader,
        key: str | None,
        indexes: Sequence[Index],
        call: Call,
    ) -> int:
        """Create a collection from a stream, which may be empty. Return the rows written."""

    def list_collections(self, call: Call) -> list[str]: ...

    def drop_collection(self, name: str, call: Call) -> None: ...

    def describe(self, name: str, call: Call) -> Description: ...

    def set_alias(self, alias: str, collection: str | None, call: Call) -> None:
        """Point an alias at a collection in one step, or remove it."""

    def list_aliases(self, call: Call) -> Mapping[str, str]: ...

    def upsert(self, name: str, rows: pa.RecordBatchReader, call: Call) -> int:
        """Add or replace whole rows. Return how many were written."""

    def update(self, name: str, rows: pa.RecordBatchReader, call: Call) -> int:
        """Change the given columns of existing rows. Return how many were written."""

    def delete(self, name: str, rows: pa.Array | Filter, call: Call) -> int:
        """Delete the rows with these keys, or that pass this filter. Return how many there were."""

    def create_index(self, name: str, index: Index, call: Call) -> None: ...

    def drop_index(self, name: str, column: str, call: Call) -> None: ...

    def optimize(self, name: str, call: Call) -> None: ...

    def search(
        self, name: str, queries: Sequence[Query], options: SearchOptions, call: Call
    ) -> Results:
        """Answer every query from one snapshot."""

    def get(self, name: str, keys: pa.Array, select: Sequence[str] | None, call: Call) -> pa.Table:
        """Return the key and selected columns of the rows that exist, in the order asked."""

    def count(
        self, name: str, query: TextQuery | None, where: Filter | None, call: Call
    ) -> int: ...

    def scan(
        self,
        name: str,
        query: TextQuery | None,
        where: Filter | None,
        select: Sequence[str] | None,
        call: Call,
    ) -> pa.RecordBatchReader:
        """Stream every match in key order, with `_score` if there is a query."""

    def close(self) -> None: ...
