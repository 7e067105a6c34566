"""Searches and the other calls that change nothing: from the wire to the engine and back."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from time import perf_counter
from typing import Any

import pyarrow as pa

from certa.codec.arrow import PART_BYTES, decode_keys, split_rows, write_ipc
from certa.codec.collections import encode_description
from certa.codec.options import FILTER, OPTIONS
from certa.codec.plain_rows import check_cell_count, encode_rows
from certa.codec.queries import decode_query
from certa.codec.records import Fields
from certa.codec.results import encode_plain_results, pack_results
from certa.v1 import rows_pb2
from certa.v1 import service_pb2 as wire
from certa_model import limits
from certa_model.call import Call
from certa_model.errors import CertaError, Internal, InvalidArgument
from certa_model.options import Filter, SearchOptions
from certa_model.queries import Query
from certa_model.results import Results
from certa_model.service import Service
from certa_server.access import Grant
from certa_server.gate import Replies, check_reply_size
from certa_server.logs import log
from certa_server.tally import QUERY_KINDS, Tally

# A plain row repeats its column names and is several times the size of its Arrow form.
_PLAIN_PART_BYTES = PART_BYTES // 16
_QUERIES_BETWEEN_CHECKS = 256


class Reads:
    def __init__(self, engine: Service, tally: Tally, slow_query_seconds: float) -> None:
        self._engine = engine
        self._tally = tally
        self._slow_query_seconds = slow_query_seconds

    def search(self, request: wire.SearchRequest, call: Call, _: Grant) -> wire.SearchResponse:
        return self._search_one(request, call, wire.SearchResponse())

    def stream_search(
        self, request: wire.StreamSearchRequest, call: Call
    ) -> wire.StreamSearchResponse:
        return self._search_one(request, call, wire.StreamSearchResponse())

    def batch_search(
        self, request: wire.BatchSearchRequest, call: Call, _: Grant
    ) -> wire.BatchSearchResponse:
        messages = request.queries
        if len(messages) > limits.MAX_BATCH_QUERIES:
            raise InvalidArgument(
                f"the batch has {len(messages):,} queries; "
                f"the limit is {limits.MAX_BATCH_QUERIES:,}"
            )
        queries: list[Query] = []
        for part in batched(messages[:], _QUERIES_BETWEEN_CHECKS, strict=False):
            call.check()
            queries += map(decode_query, part)
        options = OPTIONS.decode(request.options)
        results = self._search(request.collection, queries, options, call)
        if _wants_arrow(request):
            response = wire.BatchSearchResponse()
            pack_results(results, response.packed)
            return response
        return wire.BatchSearchResponse(results=_plain(results, queries, options))

    def count(self, request: wire.CountRowsRequest, call: Call, _: Grant) -> wire.CountRowsResponse:
        query: Any = decode_query(request.query)
        rows = self._engine.count(request.collection, query, _where(request), call)
        return wire.CountRowsResponse(row_count=rows)

    def get(self, request: wire.GetRowsRequest, _: object, call: Call) -> Replies:
        keys = decode_keys(request.keys)
        table = self._engine.get(request.collection, keys, _select(request), call)
        for rows in _parts(request, table.schema, table.to_batches()):
            yield wire.GetRowsResponse(rows=rows)

    def scan(self, request: wire.ScanRowsRequest, _: object, call: Call) -> Replies:
        query: Any = decode_query(request.query)
        name, where, select = request.collection, _where(request), _select(request)
        with self._engine.scan(name, query, where, select, call) as reader:
            for rows in _parts(request, reader.schema, reader):
                yield wire.ScanRowsResponse(rows=rows)

    def describe(
        self, request: wire.GetCollectionRequest, call: Call, grant: Grant
    ) -> wire.GetCollectionResponse:
        description: Any = encode_description(self._engine.describe(request.collection, call))
        description["aliases"] = list(filter(grant.covers, description["aliases"]))
        return wire.GetCollectionResponse(collection=description)

    def list_collections(self, _: object, call: Call, grant: Grant) -> wire.ListCollectionsResponse:
        names = self._engine.list_collections(call)
        return wire.ListCollectionsResponse(collections=list(filter(grant.covers, names)))

    def list_aliases(self, _: object, call: Call, grant: Grant) -> wire.ListAliasesResponse:
        aliases = self._engine.list_aliases(call)
        covered = {alias: aliases[alias] for alias in filter(grant.covers, aliases)}
        return wire.ListAliasesResponse(aliases=covered)

    def _search_one[Response: (wire.SearchResponse, wire.StreamSearchResponse)](
        self, request: wire.SearchRequest | wire.StreamSearchRequest, call: Call, response: Response
    ) -> Response:
        queries = [decode_query(request.query)]
        options = OPTIONS.decode(request.options)
        results = self._search(request.collection, queries, options, call)
        if _wants_arrow(request):
            pack_results(results, response.packed)
            return response
        return type(response)(result=_plain(results, queries, options)[0])

    def _search(
        self, name: str, queries: Sequence[Query], options: SearchOptions, call: Call
    ) -> Results:
        started, code, certificates = perf_counter(), Internal.code, None
        try:
            results = self._engine.search(name, queries, options, call)
            code, certificates = "OK", results.certificates
        except CertaError as error:
            code = error.code
            raise
        finally:
            seconds = perf_counter() - started
            self._tally.count_queries(queries, code, seconds, certificates)
            if seconds >= self._slow_query_seconds:
                _log_slow(name, queries, options, code, seconds)
        if results.rows is not None:
            check_reply_size(results.rows.nbytes)
        return results


def _log_slow(
    name: str, queries: Sequence[Query], options: SearchOptions, code: str, seconds: float
) -> None:
    log(
        "slow query",
        logging.WARNING,
        collection=name[:200],
        kinds=sorted({QUERY_KINDS[type(query)] for query in queries}),
        queries=len(queries),
        k=options.k,
        filtered=options.where is not None,
        code=code,
        seconds=round(seconds, 6),
    )


def _plain(results: Results, queries: Sequence[Query], options: SearchOptions) -> Any:
    cells = len(results.keys) * (1 + (0 if results.rows is None else results.rows.num_columns))
    check_cell_count(cells, "ask for fewer hits or columns")
    return encode_plain_results(results, queries, options)


def _parts(request: Any, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    if _wants_arrow(request):
        for part in split_rows(schema, batches):
            yield {"arrow": write_ipc(part)}
    else:
        for part in split_rows(schema, batches, _PLAIN_PART_BYTES):
            values: list[Fields] = [{"fields": cells} for cells in encode_rows(part)]
            yield {"values": values}


def _wants_arrow(request: Any) -> bool:
    if request.format == rows_pb2.ROW_FORMAT_ARROW:
        return True
    if request.format:
        raise InvalidArgument(f"format has the unknown enum value {request.format}")
    return False


def _where(request: wire.CountRowsRequest | wire.ScanRowsRequest) -> Filter | None:
    return FILTER.decode(request.where) if request.HasField("where") else None


def _select(request: wire.GetRowsRequest | wire.ScanRowsRequest) -> list[str] | None:
    return request.select.values[:] if request.HasField("select") else None
