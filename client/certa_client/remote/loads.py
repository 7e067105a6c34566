"""Streams rows to the server, and passes its progress back."""

import threading
from collections.abc import Iterator
from itertools import chain
from queue import SimpleQueue
from typing import Any

import pyarrow as pa

from certa.codec.arrow import split_rows, write_ipc
from certa_client.remote.requests import serialize
from certa_client.remote.transport import Transport
from certa_model.call import Call

_PART_TAKEN = object()


def load(transport: Transport, rpc: str, first: Any, rows: pa.RecordBatchReader, call: Call) -> int:
    """Send `first` with the rows, and return how many were written."""
    requests = _requests(first, rows)
    head = next(requests)
    if head.commit and not head.report_progress:
        return int(transport.unary(rpc, head, call, writes=True).row_count)
    return _stream(transport, rpc, map(serialize, chain((head,), requests)), call)


def _stream(transport: Transport, rpc: str, requests: Iterator[bytes], call: Call) -> int:
    """Read the rows and report progress on the caller's thread.

    Many sources, such as SQLite cursors, work on no other. gRPC's threads send it their news.
    """
    outbox: SimpleQueue[bytes | None] = SimpleQueue()
    news: SimpleQueue[Any] = SimpleQueue()

    def send() -> Iterator[bytes]:
        for request in iter(outbox.get, None):
            news.put(_PART_TAKEN)
            yield request

    def receive() -> None:
        try:
            for reply in transport.read(stream, call):
                news.put(reply)
        except Exception as error:
            news.put(error)
        news.put(None)

    outbox.put(next(requests))
    stream = transport.open_stream(rpc, send(), call)
    threading.Thread(target=receive, name="certa-load", daemon=True).start()
    written = 0
    try:
        for event in iter(news.get, None):
            if event is _PART_TAKEN:
                outbox.put(next(requests, None))
            elif isinstance(event, Exception):
                raise event
            elif event.HasField("progress"):
                call.report(event.progress.stage, event.progress.done, event.progress.total)
            else:
                written = event.row_count
    finally:
        stream.cancel()
        outbox.put(None)
    return written


def _requests(first: Any, rows: pa.RecordBatchReader) -> Iterator[Any]:
    """Yield the messages of a load. The last commits it, so a small load is one message."""
    parts = split_rows(rows.schema, rows)
    request = first
    request.rows.arrow = write_ipc(next(parts))
    for part in parts:
        yield request
        request = type(first)(rows={"arrow": write_ipc(part)})
    request.commit = True
    yield request
