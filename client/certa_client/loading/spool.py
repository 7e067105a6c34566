"""Tables that wait on disk until the last has come. It may add a column or widen one."""

import os
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from certa_client.loading.columns import merge_schemas
from certa_model.errors import InvalidArgument


class Spool:
    """Several may share one file."""

    def __init__(self, file: IO[bytes]) -> None:
        self.schema = pa.schema([])
        self.row_count = 0
        self._file = file
        self._offsets: list[int] = []

    def add(self, table: pa.Table) -> None:
        try:
            self.schema = merge_schemas([self.schema, table.schema])
        except pa.ArrowException as error:
            raise InvalidArgument(
                f"the rows from {self.row_count:,} on disagree with those before: "
                f"{str(error)[:300]}"
            ) from None
        self._offsets.append(self._file.seek(0, os.SEEK_END))
        with pa.ipc.new_stream(self._file, table.schema) as writer:
            writer.write_table(table)
        self.row_count += len(table)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the rows with the columns and types that they came with."""
        for offset in self._offsets:
            self._file.seek(offset)
            yield from pa.ipc.open_stream(self._file)
