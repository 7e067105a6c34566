"""The Service calls, each as its RPC."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from certa.codec.collections import decode_description, encode_index
from certa.codec.errors import decode_error
from certa.codec.results import unpack_results
from certa.v1 import service_pb2 as wire
from certa_client.remote.channels import Channels, File
from certa_client.remote.requests import matching, named, search_request, selecting, serialize
from certa_client.remote.transport import Transport
from certa_model.call import Call
from certa_model.checks import check_integer, check_text
from certa_model.description import Description
from certa_model.indexes import Index
from certa_model.options import Filter, SearchOptions
from certa_model.queries import Query, TextQuery
from certa_model.results import Results

if TYPE_CHECKING:
    import pyarrow as pa


class RemoteService:
    """A server at `grpc://host:port`, or with TLS at `grpcs://host:port`. Threads can share one.

    `ca_file` replaces the public certificate authorities, and `cert_file` and `key_file` identify
    this client. `connections` is chosen from the server's workers unless it is given. `retries`
    bounds the repeats of a read that lost its connection, and of a call refused for overload.
    """

    def __init__(
        self,
        target: str,
        *,
        api_key: str | None = None,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
        connections: int | None = None,
        retries: int = 7,
    ) -> None:
        if connections is not None:
            check_integer("connections", connections, 1, 1_024)
        check_integer("retries", retries, 0, 100)
        self._channels = Channels(target, ca_file, cert_file, key_file)
        self._transport = Transport(self._channels, api_key, connections, retries)

    def search(
        self, name: str, queries: Sequence[Query], options: SearchOptions, call: Call
    ) -> Results:
        rpc, kind = _SEARCH if len(queries) == 1 else _BATCH_SEARCH
        request = search_request(kind, name, queries, options)
        return unpack_results(self._transport.unary(rpc, request, call).packed)

    def search_stream(
        self, name: str, queries: Iterable[Query], options: SearchOptions, call: Call
    ) -> Iterator[Results]:
        """Yield each query's results in order, while another thread reads and sends the queries."""
        failures: list[Exception] = []

        def send() -> Iterator[bytes]:
            try:
                for query in queries:
                    request = search_request(wire.StreamSearchRequest, name, (query,), options)
                    yield serialize(request)
            except Exception as error:
                # gRPC would log it and cancel the answers that are still owed.
                failures.append(error)

        stream = self._transport.open_stream("StreamSearch", send(), call)
        try:
            for reply in self._transport.read(stream, call):
                if reply.HasField("error"):
                    raise decode_error(reply.error.code, reply.error.message)
                yield unpack_results(reply.packed)
        finally:
            stream.cancel()
        if failures:
            raise failures[0]

    def count(self, name: str, query: TextQuery | None, where: Filter | None, call: Call) -> int:
        request = named(wire.CountRowsRequest, name, **matching(query, where))
        return int(self._transport.unary("CountRows", request, call).row_count)

    def get(self, name: str, keys: pa.Array, select: Sequence[str] | None, call: Call) -> pa.Table:
        from certa.codec.arrow import encode_keys

        request = named(wire.GetRowsRequest, name, keys=encode_keys(keys), **selecting(select))
        return self._rows("GetRows", request, call).read_all()

    def scan(
        self,
        name: str,
        query: TextQuery | None,
        where: Filter | None,
        select: Sequence[str] | None,
        call: Call,
    ) -> pa.RecordBatchReader:
        request = named(wire.ScanRowsRequest, name, **matching(query, where), **selecting(select))
        return self._rows("ScanRows", request, call)

    def describe(self, name: str, call: Call) -> Description:
        request = named(wire.GetCollectionRequest, name)
        return decode_description(self._transport.unary("GetCollection", request, call).collection)

    def list_collections(self, call: Call) -> list[str]:
        reply = self._transport.unary("ListCollections", wire.ListCollectionsRequest(), call)
        return list(reply.collections)

    def list_aliases(self, call: Call) -> Mapping[str, str]:
        reply = self._transport.unary("ListAliases", wire.ListAliasesRequest(), call)
        return dict(sorted(reply.aliases.items()))

    def create_collection(
        self,
        name: str,
        rows: pa.RecordBatchReader,
        key: str | None,
        indexes: Sequence[Index],
        call: Call,
    ) -> int:
        if key is not None:
            check_text("key", key)
        definitions = list(map(encode_index, indexes))
        first = named(wire.CreateCollectionRequest, name, key=key, indexes=definitions)
        return self._load("CreateCollection", first, rows, call)

    def upsert(self, name: str, rows: pa.RecordBatchReader, call: Call) -> int:
        return self._load("UpsertRows", named(wire.UpsertRowsRequest, name), rows, call)

    def update(self, name: str, rows: pa.RecordBatchReader, call: Call) -> int:
        return self._load("UpdateRows", named(wire.UpdateRowsRequest, name), rows, call)

    def delete(self, name: str, rows: pa.Array | Filter, call: Call) -> int:
        from certa.codec.arrow import encode_keys

        if isinstance(rows, Filter):
            request = named(wire.DeleteRowsRequest, name, where=matching(None, rows)["where"])
        else:
            request = named(wire.DeleteRowsRequest, name, keys=encode_keys(rows))
        return int(self._transport.unary("DeleteRows", request, call, writes=True).row_count)

    def create_index(self, name: str, index: Index, call: Call) -> None:
        request = named(wire.CreateIndexRequest, name, index=encode_index(index))
        self._await_work("CreateIndex", request, call)

    def optimize(self, name: str, call: Call) -> None:
        self._await_work("OptimizeCollection", named(wire.OptimizeCollectionRequest, name), call)

    def drop_index(self, name: str, column: str, call: Call) -> None:
        check_text("column", column)
        request = named(wire.DeleteIndexRequest, name, column=column)
        self._transport.unary("DeleteIndex", request, call, writes=True)

    def drop_collection(self, name: str, call: Call) -> None:
        request = named(wire.DeleteCollectionRequest, name)
        self._transport.unary("DeleteCollection", request, call, writes=True)

    def set_alias(self, alias: str, collection: str | None, call: Call) -> None:
        check_text("an alias", alias)
        if collection is None:
            request = wire.SetAliasRequest(alias=alias)
        else:
            request = named(wire.SetAliasRequest, collection, alias=alias)
        self._transport.unary("SetAlias", request, call, writes=True)

    def close(self) -> None:
        self._channels.close()

    def _rows(self, rpc: str, request: Any, call: Call) -> pa.RecordBatchReader:
        import pyarrow as pa

        from certa.codec.arrow import read_ipc

        parts = (
            read_ipc(reply.rows.arrow) for reply in self._transport.replies(rpc, request, call)
        )
        first = next(parts)
        batches = (batch for part in chain((first,), parts) for batch in part.to_batches())
        return pa.RecordBatchReader.from_batches(first.schema, batches)

    def _load(self, rpc: str, first: Any, rows: pa.RecordBatchReader, call: Call) -> int:
        from certa_client.remote.loads import load

        first.report_progress = call.wants_progress
        return load(self._transport, rpc, first, rows, call)

    def _await_work(self, rpc: str, request: Any, call: Call) -> None:
        request.report_progress = call.wants_progress
        for reply in self._transport.replies(rpc, request, call, writes=True):
            call.report(reply.progress.stage, reply.progress.done, reply.progress.total)


_SEARCH: tuple[str, Any] = "Search", wire.SearchRequest
_BATCH_SEARCH: tuple[str, Any] = "BatchSearch", wire.BatchSearchRequest
