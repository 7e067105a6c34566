"""Rows that come one piece at a time, and can be read only once."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa

from certa_client.loading.columns import conform, merge_schemas
from certa_client.loading.values import table_of_rows
from certa_model.call import Call
from certa_model.errors import InvalidArgument

_DICTS_PER_TABLE = 2_048


def tables_of_dicts(rows: Iterator[Any]) -> Iterator[pa.Table]:
    first_number = 0
    while part := list(islice(rows, _DICTS_PER_TABLE)):
        yield table_of_rows(part, first_number)
        first_number += len(part)


def read_batches(first: pa.RecordBatch, others: Iterable[Any]) -> pa.RecordBatchReader:
    def checked() -> Iterator[pa.RecordBatch]:
        for batch in chain([first], others):
            if not isinstance(batch, pa.RecordBatch) or batch.schema != first.schema:
                raise InvalidArgument("the batches of one stream must all have the same columns")
            yield batch

    return pa.RecordBatchReader.from_batches(first.schema, checked())


def read_tables(tables: Iterator[pa.Table], call: Call) -> pa.RecordBatchReader:
    """Join tables into one stream. The last may add a column or widen one, so they wait on disk."""
    head = list(islice(tables, 2))
    if len(head) == 1:
        return head[0].to_reader()
    # The file has no name, and goes when the stream does.
    spool = TemporaryFile(prefix="certa-load-")  # noqa: SIM115
    schema, table_count, row_count = head[0].schema, 0, 0
    try:
        for table in chain(head, tables):
            schema = _widened(schema, table.schema, row_count)
            with pa.ipc.new_stream(spool, table.schema) as writer:
                writer.write_table(table)
            table_count, row_count = table_count + 1, row_count + len(table)
            call.check()
            call.report("checking rows", row_count)
    except BaseException:
        spool.close()
        raise

    def batches() -> Iterator[pa.RecordBatch]:
        with spool:
            spool.seek(0)
            for _ in range(table_count):
                for batch in pa.ipc.open_stream(spool):
                    yield conform(batch, schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _widened(schema: pa.Schema, added: pa.Schema, first_row: int) -> pa.Schema:
    try:
        return merge_schemas([schema, added])
    except pa.ArrowException as error:
        raise InvalidArgument(
            f"the rows from {first_row:,} on disagree with those before: {str(error)[:300]}"
        ) from None
