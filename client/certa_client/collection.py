"""Reading and writing one collection."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from certa_client.calls import OnProgress, Params, as_columns, as_filter, on_start, start_call
from certa_client.embedding.queries import embed_queries, needs_embedding
from certa_client.hits import Hits
from certa_model.call import Call
from certa_model.description import Description
from certa_model.errors import FailedPrecondition, InvalidArgument, shown, unknown
from certa_model.indexes import Index, VectorIndex, check_index
from certa_model.options import SearchOptions
from certa_model.queries import Hybrid, Nearest, Query, TextQuery
from certa_model.service import Service

if TYPE_CHECKING:
    import pyarrow as pa

    from certa_client.loading import Data, Keys

# Searches that nobody can time out or cancel share one call, which saves making one for each.
_UNLIMITED = Call()
_VECTOR_QUERIES = frozenset((Nearest, Hybrid))


class Extras(TypedDict, total=False):
    """The less common options of a search. `SearchOptions` says what each means."""

    params: Params | None
    after: str | None
    depth: int | None
    highlight: Sequence[str]
    facets: Sequence[str]
    facet_size: int
    total: bool
    sort: str | None
    descending: bool
    group_by: str | None
    group_size: int
    explain: bool


class Collection:
    """A table of rows with its indexes. It holds only a name, so it follows an alias that moves."""

    __slots__ = ("_embeds_text", "_service", "name")

    def __init__(self, service: Service, name: str) -> None:
        self._service = service
        self.name = name
        self._embeds_text = False

    def __repr__(self) -> str:
        return f"Collection({self.name!r})"

    def search(
        self,
        query: Query = None,
        k: int = 10,
        where: str | None = None,
        select: Sequence[str] | None = None,
        timeout: float | None = None,
        **extras: Unpack[Extras],
    ) -> Hits:
        """Return the best `k` rows for `query` among those that pass the SQL predicate `where`.

        `select` names the columns to return: all but vectors if left out, and none if empty.
        `params` fills each `:name` in `where`, and `after` takes the cursor of the page before.
        The other options are `highlight`, `facets`, `facet_size`, `total`, `sort`, `descending`,
        `group_by`, `group_size`, `depth` and `explain`.
        """
        if not extras and (select is None or type(select) is list):
            options = SearchOptions(k, None if where is None else as_filter(where, None), select)
        else:
            options = _search_options(k, where, select, extras)
        call = _UNLIMITED if timeout is None and on_start.get() is None else start_call(timeout)
        if type(query) in _VECTOR_QUERIES and needs_embedding(query):
            [query] = embed_queries([query], self._service.describe(self.name, call))
        return Hits(self._service.search(self.name, [query], options, call), 0, query, options)

    def search_batch(
        self,
        queries: Iterable[Query],
        k: int = 10,
        where: str | None = None,
        select: Sequence[str] | None = None,
        timeout: float | None = None,
        **extras: Unpack[Extras],
    ) -> list[Hits]:
        """Answer many queries from one snapshot, in order. It takes the options of `search`."""
        if isinstance(queries, str) or not isinstance(queries, Iterable):
            raise InvalidArgument(f"search_batch takes a list of queries, not {shown(queries)}")
        batch = list(queries)
        options = _search_options(k, where, select, extras)
        call = start_call(timeout)
        if not _VECTOR_QUERIES.isdisjoint(map(type, batch)) and any(map(needs_embedding, batch)):
            batch = embed_queries(batch, self._service.describe(self.name, call))
        results = self._service.search(self.name, batch, options, call)
        return [Hits(results, number, query, options) for number, query in enumerate(batch)]

    def search_stream(
        self,
        queries: Iterable[Query],
        k: int = 10,
        where: str | None = None,
        select: Sequence[str] | None = None,
        timeout: float | None = None,
        **extras: Unpack[Extras],
    ) -> Iterator[Hits]:
        """Answer queries in order as they come, each from the newest snapshot.

        With a server, they share one stream, and the next are sent while answers are on their way.
        """
        options, call = _search_options(k, where, select, extras), start_call(timeout)
        sent: deque[Query] = deque()

        def send() -> Iterator[Query]:
            for query in queries:
                if needs_embedding(query):
                    [query] = embed_queries([query], self._service.describe(self.name, call))
                sent.append(query)
                yield query

        if (stream := getattr(self._service, "search_stream", None)) is not None:
            answers = stream(self.name, send(), options, call)
        else:
            answers = (self._service.search(self.name, [query], options, call) for query in send())
        return (Hits(results, 0, sent.popleft(), options) for results in answers)

    def scan(
        self,
        query: TextQuery | None = None,
        where: str | None = None,
        select: Sequence[str] | None = None,
        *,
        params: Params | None = None,
        timeout: float | None = None,
    ) -> pa.RecordBatchReader:
        """Stream every match in key order. Iterate over the batches, or call `read_all()`."""
        predicate = as_filter(where, params)
        return self._service.scan(
            self.name, query, predicate, _selection(select), start_call(timeout)
        )

    def get(
        self, keys: Keys, select: Sequence[str] | None = None, *, timeout: float | None = None
    ) -> pa.Table:
        """Return the rows with these keys, in the order asked. Missing keys are left out."""
        from certa_client.loading import key_array

        return self._service.get(
            self.name, key_array(keys), _selection(select), start_call(timeout)
        )

    def count(
        self,
        query: TextQuery | None = None,
        where: str | None = None,
        *,
        params: Params | None = None,
        timeout: float | None = None,
    ) -> int:
        """Count the rows that match and pass the filter: every row, if neither is given."""
        return self._service.count(self.name, query, as_filter(where, params), start_call(timeout))

    def describe(self, *, timeout: float | None = None) -> Description:
        return self._service.describe(self.name, start_call(timeout))

    def upsert(
        self, data: Data, *, timeout: float | None = None, progress: OnProgress | None = None
    ) -> int:
        """Add rows, replacing those with the same key, all or nothing. Return how many."""
        return self._write(self._service.upsert, data, start_call(timeout, progress))

    def update(
        self, data: Data, *, timeout: float | None = None, progress: OnProgress | None = None
    ) -> int:
        """Change some columns of existing rows, given with their keys. Return how many."""
        return self._write(self._service.update, data, start_call(timeout, progress))

    def delete(
        self,
        keys: Keys | None = None,
        where: str | None = None,
        *,
        params: Params | None = None,
        timeout: float | None = None,
    ) -> int:
        """Delete the rows with these keys, or those that pass a filter. Return how many."""
        from certa_client.loading import key_array

        if (keys is None) == (where is None):
            raise InvalidArgument("delete takes either keys= or where=")
        predicate = as_filter(where, params)
        rows = predicate if keys is None else key_array(keys)
        return self._service.delete(self.name, rows, start_call(timeout))

    def create_index(
        self, index: Index, *, timeout: float | None = None, progress: OnProgress | None = None
    ) -> None:
        """Index a column. Searches and writes go on meanwhile.

        If the index names a model, its column is first filled from the source column.
        """
        check_index(index)
        call = start_call(timeout, progress)
        if isinstance(index, VectorIndex) and index.source is not None:
            from certa_client.embedding.stored import create_embedded_index

            create_embedded_index(self._service, self.name, index, index.source, call)
        else:
            self._service.create_index(self.name, index, call)

    def drop_index(self, column: str, *, timeout: float | None = None) -> None:
        self._service.drop_index(self.name, column, start_call(timeout))

    def optimize(self, *, timeout: float | None = None, progress: OnProgress | None = None) -> None:
        """Merge the segments now. Background merges make this optional."""
        self._service.optimize(self.name, start_call(timeout, progress))

    def _write(
        self, write: Callable[[str, pa.RecordBatchReader, Call], int], data: Data, call: Call
    ) -> int:
        from certa_client.embedding.rows import embed_rows, embedding_indexes
        from certa_client.loading import Expected, is_in_memory, open_rows

        # Most writes need nothing but their rows, and are spared a second call. The service refuses
        # rows that lack their vectors or spell a column otherwise, and they are sent again below.
        refusal = None
        if is_in_memory(data) and not self._embeds_text:
            with open_rows(data, Expected(None, []), call) as rows:
                try:
                    return write(self.name, rows, call)
                except (FailedPrecondition, InvalidArgument) as error:
                    refusal, names = error, rows.schema.names
        description = self._service.describe(self.name, call)
        indexes = [one.index for one in description.indexes]
        self._embeds_text = bool(embedding_indexes(indexes))
        expected = Expected(description.key, indexes, description.schema)
        if refusal and not self._embeds_text and expected.spell(names) == names:
            raise refusal
        with open_rows(data, expected, call) as rows:
            return write(self.name, embed_rows(rows, indexes, call), call)


def _selection(select: Sequence[str] | None) -> list[str] | None:
    return None if select is None else as_columns("select", select)


def _search_options(
    k: int, where: str | None, select: Sequence[str] | None, extras: Extras
) -> SearchOptions:
    predicate = as_filter(where, extras.get("params"))
    options = SearchOptions(k, predicate, select if type(select) is list else _selection(select))
    given: Mapping[str, Any] = extras
    for name, value in given.items():
        if name not in Extras.__optional_keys__:
            known = ["k", "where", "select", "timeout", *Extras.__annotations__]
            raise TypeError(unknown("search option", name, known))
        if value is not None and name != "params":
            is_loose = name in ("highlight", "facets") and type(value) is not list
            setattr(options, name, as_columns(name, value) if is_loose else value)
    return options
