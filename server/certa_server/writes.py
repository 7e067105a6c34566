"""The calls that change something: from the wire to the engine and back."""

from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any

from google.protobuf.message import Message

from certa.codec.arrow import decode_keys
from certa.codec.collections import decode_index
from certa.codec.options import FILTER
from certa.v1 import service_pb2 as wire
from certa_model.call import Call, Progress
from certa_model.errors import FailedPrecondition, InvalidArgument, PermissionDenied, shown
from certa_model.service import Service
from certa_server.access import Grant
from certa_server.gate import Replies
from certa_server.progress import ReportingCall
from certa_server.uploads import Upload, open_upload


class Writes:
    def __init__(self, engine: Service) -> None:
        self._engine = engine

    def create_collection(
        self, first: wire.CreateCollectionRequest, rest: Iterator[Upload], call: ReportingCall
    ) -> Replies:
        key = first.key if first.HasField("key") else None
        indexes = list(map(decode_index, first.indexes))
        rows = open_upload(first, rest, None)
        work = partial(self._engine.create_collection, first.collection, rows, key, indexes, call)
        written = yield from _run(work, first, wire.CreateCollectionResponse, call)
        yield wire.CreateCollectionResponse(row_count=written)

    def upsert(self, first: Upload, rest: Iterator[Upload], call: ReportingCall) -> Replies:
        return self._write(self._engine.upsert, first, rest, wire.UpsertRowsResponse, call)

    def update(self, first: Upload, rest: Iterator[Upload], call: ReportingCall) -> Replies:
        return self._write(self._engine.update, first, rest, wire.UpdateRowsResponse, call)

    def delete(self, request: wire.DeleteRowsRequest, call: Call, _: Grant) -> Message:
        if request.HasField("keys"):
            rows = decode_keys(request.keys)
        elif request.HasField("where"):
            rows = FILTER.decode(request.where)
        else:
            raise InvalidArgument("a delete needs either `keys` or `where`")
        deleted = self._engine.delete(request.collection, rows, call)
        return wire.DeleteRowsResponse(row_count=deleted)

    def create_index(
        self, request: wire.CreateIndexRequest, _: object, call: ReportingCall
    ) -> Replies:
        index = decode_index(request.index)
        work = partial(self._engine.create_index, request.collection, index, call)
        return _run(work, request, wire.CreateIndexResponse, call)

    def optimize(
        self, request: wire.OptimizeCollectionRequest, _: object, call: ReportingCall
    ) -> Replies:
        work = partial(self._engine.optimize, request.collection, call)
        return _run(work, request, wire.OptimizeCollectionResponse, call)

    def drop_index(self, request: wire.DeleteIndexRequest, call: Call, _: Grant) -> Message:
        self._engine.drop_index(request.collection, request.column, call)
        return wire.DeleteIndexResponse()

    def drop_collection(
        self, request: wire.DeleteCollectionRequest, call: Call, grant: Grant
    ) -> Message:
        for alias, target in self._engine.list_aliases(call).items():
            # The engine's own refusal would name the alias.
            if target == request.collection and not grant.covers(alias):
                raise FailedPrecondition(
                    f"an alias that the API key does not cover points at {shown(target)}"
                )
        self._engine.drop_collection(request.collection, call)
        return wire.DeleteCollectionResponse()

    def set_alias(self, request: wire.SetAliasRequest, call: Call, grant: Grant) -> Message:
        collection = request.collection if request.HasField("collection") else None
        if collection is not None:
            # A copy of an alias would keep its target within reach after the alias was moved away.
            collection = self._engine.list_aliases(call).get(collection, collection)
            if not grant.covers(collection):
                raise PermissionDenied(
                    f"the API key does not cover the target of {shown(request.collection)}"
                )
        self._engine.set_alias(request.alias, collection, call)
        return wire.SetAliasResponse()

    def _write(
        self,
        write: Callable[[str, Any, Call], int],
        first: Upload,
        rest: Iterator[Upload],
        response: Callable[..., Message],
        call: ReportingCall,
    ) -> Replies:
        rows = open_upload(first, rest, partial(self._engine.describe, first.collection, call))
        work = partial(write, first.collection, rows, call)
        written = yield from _run(work, first, response, call)
        yield response(row_count=written)


def _run[T](
    work: Callable[[], T], request: Any, response: Callable[..., Message], call: ReportingCall
) -> Generator[Message, None, T]:
    def reply(progress: Progress) -> Message:
        return response(progress=progress._asdict())

    return call.run(work, reply if request.report_progress else None)
