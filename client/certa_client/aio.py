"""The client for asyncio: the same calls, awaited.

Each runs the blocking client on the loop's executor. Kernels and gRPC release the GIL, so the loop
stays free, and cancelling a task cancels its call.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Self

from certa_client import database
from certa_client.calls import on_start
from certa_client.collection import Collection
from certa_client.database import DEFAULT_TARGET, Database
from certa_model.call import Call

if TYPE_CHECKING:
    import pyarrow as pa


class _Wrapper[Blocking]:
    def __init__(self, blocking: Blocking) -> None:
        self._blocking = blocking


async def _in_thread[Result](work: Callable[[], Result]) -> Result:
    calls: list[Call] = []
    is_cancelled = False

    def watch(call: Call) -> None:
        calls.append(call)
        if is_cancelled:
            call.cancel()

    def run() -> Result:
        on_start.set(watch)
        return work()

    try:
        return await asyncio.to_thread(run)
    except asyncio.CancelledError:
        is_cancelled = True
        for call in calls:
            call.cancel()
        raise


def _wrapping[Blocking, **Arguments, Result, Wrapped](
    method: Callable[Concatenate[Blocking, Arguments], Result],
    wrap: Callable[[Result], Wrapped],
) -> Callable[Concatenate[_Wrapper[Blocking], Arguments], Coroutine[Any, Any, Wrapped]]:
    @wraps(method)
    async def call(
        self: _Wrapper[Blocking], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Wrapped:
        return wrap(await _in_thread(lambda: method(self._blocking, *args, **kwargs)))

    return call


def _awaited[Blocking, **Arguments, Result](
    method: Callable[Concatenate[Blocking, Arguments], Result],
) -> Callable[Concatenate[_Wrapper[Blocking], Arguments], Coroutine[Any, Any, Result]]:
    return _wrapping(method, lambda result: result)


async def _each[Result](items: Iterator[Result]) -> AsyncIterator[Result]:
    while (item := await asyncio.to_thread(lambda: next(items, None))) is not None:
        yield item


class AsyncBatches(_Wrapper["pa.RecordBatchReader"]):
    """The stream of a scan: `async for` gives its batches."""

    @property
    def schema(self) -> pa.Schema:
        return self._blocking.schema

    async def read_all(self) -> pa.Table:
        import pyarrow as pa

        return pa.Table.from_batches([batch async for batch in self], self.schema)

    def __aiter__(self) -> AsyncIterator[pa.RecordBatch]:
        return _each(iter(self._blocking))


class AsyncCollection(_Wrapper[Collection]):
    """A `Collection` whose calls are awaited."""

    @property
    def name(self) -> str:
        return self._blocking.name

    search = _awaited(Collection.search)
    search_batch = _awaited(Collection.search_batch)
    search_stream = _wrapping(Collection.search_stream, _each)
    scan = _wrapping(Collection.scan, AsyncBatches)
    get = _awaited(Collection.get)
    count = _awaited(Collection.count)
    describe = _awaited(Collection.describe)
    upsert = _awaited(Collection.upsert)
    update = _awaited(Collection.update)
    delete = _awaited(Collection.delete)
    create_index = _awaited(Collection.create_index)
    drop_index = _awaited(Collection.drop_index)
    optimize = _awaited(Collection.optimize)


class AsyncDatabase(_Wrapper[Database]):
    """A `Database` whose calls are awaited."""

    create_collection = _wrapping(Database.create_collection, AsyncCollection)
    collection = _wrapping(Database.collection, AsyncCollection)
    list_collections = _awaited(Database.list_collections)
    drop_collection = _awaited(Database.drop_collection)
    set_alias = _awaited(Database.set_alias)
    drop_alias = _awaited(Database.drop_alias)
    list_aliases = _awaited(Database.list_aliases)
    close = _awaited(Database.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


async def connect(target: str | os.PathLike[str] = DEFAULT_TARGET, **options: Any) -> AsyncDatabase:
    """Connect as `certa_client.connect` does."""
    return AsyncDatabase(await asyncio.to_thread(database.connect, target, **options))
