"""The result of one query."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from certa_client.snippets import SNIPPET_CHARACTERS, Snippet, make_snippet, marked_rows
from certa_model.cursor import make_cursor
from certa_model.errors import InvalidArgument, shown
from certa_model.options import SearchOptions
from certa_model.queries import Nearest, Query, is_approximate
from certa_model.results import Certificate, Details, Explanation, Highlight, Leg, Results
from certa_model.values import as_dicts

if TYPE_CHECKING:
    import pyarrow as pa

_PRINTED_HITS = 50


class Hits:
    """One query's hits, best first. Iterating gives a dict per hit.

    It is a view of its batch's results, and works nothing out until it is asked.
    """

    __slots__ = ("_number", "_options", "_query", "_results")

    def __init__(self, results: Results, number: int, query: Query, options: SearchOptions) -> None:
        self._results = results
        self._number = number
        self._query = query
        self._options = options

    @property
    def keys(self) -> NDArray[Any]:
        return self._own(self._results.keys)

    @property
    def scores(self) -> NDArray[np.float32]:
        if isinstance(self._query, Nearest):
            raise AttributeError("the hits of a Nearest query have `distances`, not `scores`")
        return self._own(self._results.scores)

    @property
    def distances(self) -> NDArray[np.float32]:
        if not isinstance(self._query, Nearest):
            raise AttributeError("only the hits of a Nearest query have `distances`; use `scores`")
        return self._own(self._results.scores)

    @property
    def certificate(self) -> Certificate:
        """How the ranking was proved exact. All zeros for a query that needs no such proof."""
        counts = self._results.certificates
        return Certificate() if counts is None else Certificate(*counts[self._number].tolist())

    @property
    def approximate(self) -> bool:
        """Whether a `wand_factor` let text matches be skipped."""
        return is_approximate(self._query)

    @property
    def cursor(self) -> str | None:
        """Pass it as `after=` to get the next page. None once a page is empty."""
        return make_cursor(self._results, self._number, self._query, self._options)

    @property
    def total(self) -> int | None:
        """The number of all matches, if the search had `total=True`."""
        return self._details().total

    @property
    def facets(self) -> dict[str, dict[Any, int]]:
        """For each column in `facets=`, the matches per value, most frequent first."""
        return {column: dict(counts) for column, counts in (self._details().facets or {}).items()}

    @property
    def highlights(self) -> Sequence[Mapping[str, Sequence[Highlight]]]:
        """For each hit and each column in `highlight=`, where the matching words are."""
        return self._details().highlights or ()

    @property
    def legs(self) -> Sequence[Sequence[Leg | None]]:
        """For each hit of a Hybrid, its rank and score in each leg, or None where it has none."""
        return self._details().legs or ()

    @property
    def explanations(self) -> Sequence[Explanation]:
        """How each score came about, if the search had `explain=True`."""
        return self._details().explanations or ()

    def snippets(self, column: str, length: int | None = SNIPPET_CHARACTERS) -> list[Snippet]:
        """For each hit, the stretch of `column` that has the most matches, with them marked.

        The column must be selected and in `highlight=`. With `length=None`, all of it is kept.
        """
        if column not in self._options.highlight:
            raise InvalidArgument(f"snippets need a search with highlight=[{shown(column)}]")
        rows = self.to_list()
        if rows and column not in rows[0]:
            raise InvalidArgument(f"snippets need the text: add {shown(column)} to select=")
        return [
            make_snippet(row[column], found.get(column, ()), length)
            for row, found in zip(rows, self.highlights, strict=True)
        ]

    def to_arrow(self) -> pa.Table:
        """Return the key, the selected columns, and `_score` or `_distance`."""
        import pyarrow as pa

        results, keys = self._results, self.keys
        columns = {
            results.key_column: pa.array(keys, pa.string() if keys.dtype == object else None)
        }
        if (rows := self._rows()) is not None:
            columns.update(zip(rows.column_names, rows.columns, strict=True))
        columns[self._value_column()] = pa.array(self._own(results.scores))
        return pa.table(columns)

    def to_pandas(self) -> Any:
        """Return `to_arrow()` as a pandas frame. Integers stay exact, even beside nulls."""
        import pandas as pd
        import pyarrow as pa

        table = self.to_arrow()
        with_nulls = {column.type for column in table.columns if column.null_count}
        exact = {kind: pd.ArrowDtype(kind) for kind in with_nulls if pa.types.is_integer(kind)}
        # Python's dates end at the year 9999.
        return table.to_pandas(types_mapper=exact.get, date_as_object=False)

    def to_polars(self) -> Any:
        import polars as pl

        return pl.from_arrow(self.to_arrow())

    def to_list(self) -> list[dict[str, Any]]:
        """Return a dict per hit, with the columns of `to_arrow()`."""
        rows = self._rows()
        selected = [{}] * len(self) if rows is None else as_dicts(rows)
        key_column, value_column = self._results.key_column, self._value_column()
        values = self._own(self._results.scores)
        hits = zip(self.keys.tolist(), selected, values.tolist(), strict=True)
        return [{key_column: key, **row, value_column: value} for key, row, value in hits]

    def __len__(self) -> int:
        offsets = self._results.offsets
        return offsets[self._number + 1] - offsets[self._number]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.to_list())

    def __getitem__(self, rank: int) -> dict[str, Any]:
        return self.to_list()[rank]

    def __repr__(self) -> str:
        from certa_client.display import as_text

        return as_text(self._cells(_PRINTED_HITS), len(self))

    def _repr_html_(self) -> str:
        from certa_client.display import as_html

        return as_html(self._cells(_PRINTED_HITS), len(self))

    def _cells(self, most: int) -> list[dict[str, Any]]:
        return marked_rows(self.to_list()[:most], self.highlights)

    def _own(self, column: NDArray[Any]) -> NDArray[Any]:
        """Return this query's part of an array that has the whole batch's hits."""
        offsets, number = self._results.offsets, self._number
        return column if len(offsets) == 2 else column[offsets[number] : offsets[number + 1]]

    def _value_column(self) -> str:
        return "_distance" if isinstance(self._query, Nearest) else "_score"

    def _rows(self) -> pa.Table | None:
        rows = self._results.rows
        if rows is None or not rows.num_columns:
            return None
        offsets = self._results.offsets
        return rows if len(offsets) == 2 else rows.slice(offsets[self._number], len(self))

    def _details(self) -> Details:
        details = self._results.details
        return Details() if details is None else details[self._number]
