"""CSV and JSON Lines files are parsed once, and their strings are typed when all are known."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from certa_client.loading.cells import TextColumn, asked_type
from certa_client.loading.context import Load
from certa_client.loading.spool import Spool


class TextFile(ABC):
    # None where strings are marked as such, as in JSON.
    delimiter: str | None = None

    def __init__(self, path: Path, load: Load) -> None:
        self.path = path
        self._load = load
        self._spool = Spool(load.spool_file)
        self._strings: dict[str, TextColumn] = {}
        for table in self._tables():
            for name in table.column_names:
                if table[name].type == pa.string():
                    column = self._strings[name] = load.text_column(name, self.delimiter is None)
                    column.observe(table[name].combine_chunks(), self._locate, self.delimiter)
            self._spool.add(table)
            load.call.report("checking rows", self._spool.row_count)
        self.row_count = self._spool.row_count

    @abstractmethod
    def _tables(self) -> Iterator[pa.Table]: ...

    @abstractmethod
    def _locate(self, name: str, value: str) -> str: ...

    def schema(self) -> pa.Schema:
        return pa.schema((field.name, self._type(field)) for field in self._spool.schema)

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self._spool.batches():
            for place, name in enumerate(batch.column_names):
                if batch[place].type == pa.string():
                    column = self._strings[name]
                    parsed = column.parse(batch[place], column.decide())
                    batch = batch.set_column(place, name, parsed)
            yield batch

    def _type(self, field: pa.Field) -> pa.DataType:
        if field.name in self._strings:
            return self._strings[field.name].decide()
        stated = self._load.stated_type(field.name)
        if stated is None or pa.types.is_nested(stated):
            return field.type
        # Arrow would cast 5 to true or to a day in 1970. Unless the caller asks for that, the
        # collection gets the values as they are, and refuses those that it would change.
        is_asked = asked_type(self._load.files, field.name) is not None
        is_code = pa.types.is_integer(field.type) and pa.types.is_large_string(stated)
        return stated if is_asked or is_code or pa.types.is_null(field.type) else field.type
