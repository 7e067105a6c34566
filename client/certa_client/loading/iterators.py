"""Rows that come one piece at a time, and can be read only once."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import batched, chain, islice
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa

from certa_client.loading.columns import conform
from certa_client.loading.spool import Spool
from certa_client.loading.values import table_of_rows
from certa_model.call import Call
from certa_model.errors import InvalidArgument

_DICTS_PER_TABLE = 2_048


def tables_of_dicts(rows: Iterator[Any]) -> Iterator[pa.Table]:
    for number, part in enumerate(batched(rows, _DICTS_PER_TABLE, strict=False)):
        yield table_of_rows(part, number * _DICTS_PER_TABLE)


def read_batches(first: pa.RecordBatch, others: Iterable[Any]) -> pa.RecordBatchReader:
    def checked() -> Iterator[pa.RecordBatch]:
        for batch in chain([first], others):
            if not isinstance(batch, pa.RecordBatch) or batch.schema != first.schema:
                raise InvalidArgument("the batches of one stream must all have the same columns")
            yield batch

    return pa.RecordBatchReader.from_batches(first.schema, checked())


def read_tables(tables: Iterator[pa.Table], call: Call) -> pa.RecordBatchReader:
    head = list(islice(tables, 2))
    if len(head) == 1:
        return head[0].to_reader()
    with ExitStack() as stack:
        spool = Spool(stack.enter_context(TemporaryFile()))
        for table in chain(head, tables):
            spool.add(table)
            call.report("checking rows", spool.row_count)
        still_open = stack.pop_all()

    def batches() -> Iterator[pa.RecordBatch]:
        with still_open:
            yield from (conform(batch, spool.schema) for batch in spool.batches())

    return pa.RecordBatchReader.from_batches(spool.schema, batches())
