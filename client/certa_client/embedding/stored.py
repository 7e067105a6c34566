"""Adds an embedded column and its index to a collection that others may be writing to.

The vectors wait in a file until all are made, and are stored in one write. Until the index exists,
other writers bring no vectors. From then on the service makes them, so a last pass mends the rows
written just before.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from tempfile import TemporaryFile

import pyarrow as pa
import pyarrow.compute as pc

from certa_client.embedding.rows import embed_rows, source_text
from certa_client.loading.spool import Spool
from certa_model.call import Call
from certa_model.errors import AlreadyExists, CertaError, NotFound, shown
from certa_model.indexes import VectorIndex
from certa_model.service import Service

_ROWS_AT_ONCE = 8_192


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
        self._embedded: dict[object, tuple[int, int]] = {}

    def fill(self) -> None:
        with TemporaryFile() as file:
            spool = Spool(file)
            # The second pass takes what was written during the first, which may be long.
            for _ in range(2):
                texts = self._service.scan(self._name, None, None, [self._source], self._call)
                for rows in _slices(texts):
                    spool.add(self._embed(self._unseen(rows)))
            # An update of no rows still adds the column.
            spool.add(self._embed(texts.schema.empty_table()))
            self._store(spool.schema, spool.batches)

    def mend(self) -> None:
        for rows in _slices(self._service.scan(self._name, None, None, self._both, self._call)):
            # A row may change again while it is embedded, so each write is read back.
            while len(stale := self._stale(rows)):
                vectors = self._embed(stale)
                self._store(vectors.schema, vectors.to_batches)
                rows = self._get(stale, self._both)

    def _embed(self, rows: pa.Table) -> pa.Table:
        """Return the rows' keys and vectors."""
        texts = rows.select(list(dict.fromkeys([self._key, self._source])))
        done = len(self._embedded)
        part = Call(None, lambda step: self._call.report(step.stage, done + step.done))
        rows = embed_rows(texts.to_reader(), [self._index], part).read_all()
        self._embedded.update((key, (text, vector)) for key, text, vector in self._hashes(rows))
        return rows.select([self._key, self._index.column])

    def _store(self, schema: pa.Schema, read: Callable[[], Iterable[pa.RecordBatch]]) -> None:
        """Write the vectors of the rows that still exist, all or nothing."""
        while True:
            kept = pa.RecordBatchReader.from_batches(schema, map(self._still_there, read()))
            try:
                self._service.update(self._name, kept, self._call)
                return
            except NotFound:
                # A row was deleted just now. If the collection was, this raises too.
                self._service.describe(self._name, self._call)

    def _still_there(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        keys = self._get(pa.table(rows), [])[self._key]
        return rows.filter(pc.is_in(rows[self._key], keys.combine_chunks()))

    def _unseen(self, rows: pa.Table) -> pa.Table:
        """Return the rows whose text has not been embedded here."""
        keys, texts = rows[self._key].to_pylist(), rows[self._source].to_pylist()
        is_unseen = [
            self._embedded.get(key, [None])[0] != hash(source_text(text, self._index))
            for key, text in zip(keys, texts, strict=True)
        ]
        return rows.filter(pa.array(is_unseen, pa.bool_()))

    def _stale(self, rows: pa.Table) -> pa.Table:
        """Return the rows whose text has no vector, or the one made here for an earlier text."""
        is_stale = []
        for key, text, vector in self._hashes(rows):
            made_from, made = self._embedded.get(key, (None, None))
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
        for start in range(0, len(batch), _ROWS_AT_ONCE):
            yield pa.table(batch.slice(start, _ROWS_AT_ONCE))
