"""Adds an embedded column and its index to a collection that others may be writing to.

Until the index exists, other writers bring no vectors. From then on the service makes them. So one
pass before the index embeds every row, and one after it mends the rows written in between.
"""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from certa_client.embedding.rows import embed_rows, source_text
from certa_model.call import Call
from certa_model.errors import AlreadyExists, CertaError, NotFound, shown
from certa_model.indexes import VectorIndex
from certa_model.service import Service

_ROWS_PER_WRITE = 8_192


def create_embedded_index(
    service: Service, name: str, index: VectorIndex, source: str, call: Call
) -> None:
    description = service.describe(name, call)
    if any(one.index.column == index.column for one in description.indexes):
        raise AlreadyExists(
            f"column {shown(index.column)} already has an index; drop it to make another"
        )
    # An alias could move meanwhile.
    name = description.name
    column = _Column(service, name, description.key, index, source, call)
    column.fill()
    service.create_index(name, index, call)
    try:
        column.mend()
    except BaseException:
        # Better no index than one that lacks rows.
        with suppress(CertaError):
            service.drop_index(name, index.column, Call())
        raise


class _Column:
    def __init__(
        self, service: Service, name: str, key: str, index: VectorIndex, source: str, call: Call
    ) -> None:
        self._service = service
        self._name = name
        self._key = key
        self._index = index
        self._source = source
        self._call = call
        self._both = [source, index.column]
        # For each key, the hashes of the text last embedded here and of its vector.
        self._written: dict[object, tuple[int, int]] = {}

    def fill(self) -> None:
        texts = self._service.scan(self._name, None, None, [self._source], self._call)
        for rows in _slices(texts):
            self._embed(rows)
        if not self._written:
            # An update of no rows still adds the column.
            self._embed(texts.schema.empty_table())

    def mend(self) -> None:
        for rows in _slices(self._service.scan(self._name, None, None, self._both, self._call)):
            # A row may change again while it is embedded, so each write is read back.
            while len(stale := self._stale(rows)):
                self._embed(stale)
                rows = self._get(stale, self._both)

    def _embed(self, rows: pa.Table) -> None:
        texts = rows.select(list(dict.fromkeys([self._key, self._source])))
        done = len(self._written)
        part = Call(None, lambda step: self._call.report(step.stage, done + step.done))
        rows = embed_rows(texts.to_reader(), [self._index], part).read_all()
        self._written.update((key, (text, vector)) for key, text, vector in self._hashes(rows))
        vectors = rows.select([self._key, self._index.column])
        while True:
            try:
                self._service.update(self._name, vectors.to_reader(), self._call)
                return
            except NotFound:
                # Some of the rows were deleted. If the collection was, this raises too.
                kept = self._get(vectors, [])[self._key]
                vectors = vectors.filter(pc.is_in(vectors[self._key], kept.combine_chunks()))

    def _stale(self, rows: pa.Table) -> pa.Table:
        """Return the rows whose text has no vector, or the one made here for an earlier text."""
        is_stale = []
        for key, text, vector in self._hashes(rows):
            made_from, made = self._written.get(key, (None, None))
            lacks_vector = vector == hash(()) and text != hash("")
            is_stale.append(lacks_vector or (vector == made and text != made_from))
        return rows.filter(pa.array(is_stale, pa.bool_()))

    def _hashes(self, rows: pa.Table) -> Iterator[tuple[object, int, int]]:
        keys, texts = rows[self._key].to_pylist(), rows[self._source].to_pylist()
        for key, text, vector in zip(keys, texts, rows[self._index.column], strict=True):
            yield key, hash(source_text(text, self._index)), hash(tuple(vector.as_py() or ()))

    def _get(self, rows: pa.Table, select: list[str]) -> pa.Table:
        return self._service.get(self._name, rows[self._key].combine_chunks(), select, self._call)


def _slices(rows: pa.RecordBatchReader) -> Iterator[pa.Table]:
    for batch in rows:
        for start in range(0, len(batch), _ROWS_PER_WRITE):
            yield pa.table(batch.slice(start, _ROWS_PER_WRITE))
