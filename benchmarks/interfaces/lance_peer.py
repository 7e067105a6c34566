"""Lance behind the names of Certa's calls. It indexes new rows only in `optimize`."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lance
import pyarrow as pa
from lance.query import MatchQuery

from benchmarks.text.lance_peer import add_text_index
from certa_client import Match, TextIndex, VectorIndex


class LancePeer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def create_collection(self, name: str, key: str, data: pa.Table, indexes: Any) -> None:
        self._dataset = lance.write_dataset(data, self._folder)
        for column in {key, "price"}.intersection(data.column_names):
            self._dataset.create_scalar_index(column, "BTREE")
        for index in indexes:
            self.create_index(index)

    def drop_collection(self, name: str) -> None:
        shutil.rmtree(self._folder)

    def create_index(self, index: TextIndex | VectorIndex) -> None:
        if isinstance(index, TextIndex):
            add_text_index(self._dataset, index.column)
        else:
            self._dataset.create_index(index.column, "IVF_RQ", metric=index.metric)

    def drop_index(self, column: str) -> None:
        self._dataset.drop_index(column)

    def count(self, query: Match | None = None, where: str | None = None) -> int:
        if query is None:
            return int(self._dataset.count_rows(where))
        return len(self.scan(query, where, []))

    def get(self, keys: Sequence[int]) -> pa.Table:
        return self.scan(where=_is_among(keys))

    def scan(
        self, query: Match | None = None, where: str | None = None, select: Any = None
    ) -> pa.Table:
        if query is None:
            return self._dataset.to_table(select, where)
        words = MatchQuery(query.text, query.field)
        return self._dataset.to_table([*select, "_score"], where, full_text_query=words)

    def upsert(self, data: pa.Table) -> None:
        merge = self._dataset.merge_insert("id").when_matched_update_all()
        merge.when_not_matched_insert_all().execute(data)

    def update(self, data: pa.Table) -> None:
        if set(data.column_names) <= set(self._dataset.schema.names):
            self._dataset.merge_insert("id").when_matched_update_all().execute(data)
        else:
            self._dataset.merge(data, "id")

    def delete(self, keys: Sequence[int] = (), where: str | None = None) -> None:
        self._dataset.delete(where or _is_among(keys))

    def optimize(self) -> None:
        self._dataset.optimize.compact_files()
        self._dataset.optimize.optimize_indices()


def _is_among(keys: Sequence[int]) -> str:
    return f"id IN ({', '.join(map(str, keys))})"
