"""Builds requests, raising for a malformed argument what the engine would have raised."""

from collections.abc import Callable, Sequence
from typing import Any

from google.protobuf.message import Message

from certa.codec.options import FILTER, OPTIONS
from certa.codec.queries import encode_query
from certa.codec.records import ENCODING_ERRORS, Fields, encode_strings
from certa.v1.rows_pb2 import ROW_FORMAT_ARROW
from certa_model import limits
from certa_model.checks import check_text
from certa_model.errors import InvalidArgument, ResourceExhausted
from certa_model.options import Filter, SearchOptions, check_columns, check_filter, check_options
from certa_model.queries import Query, check_query


def named[Request: Message](request: Callable[..., Request], name: str, **fields: Any) -> Request:
    check_text("a collection's name", name, limits.MAX_QUERY_CHARACTERS)
    try:
        return request(collection=name, **fields)
    except ENCODING_ERRORS as error:
        raise _unsendable(error) from None


def search_request[Request: Message](
    request: Callable[..., Request], name: str, queries: Sequence[Query], options: SearchOptions
) -> Request:
    """Build a request with `query`, or with `queries` unless there is exactly one."""
    # Protobuf alone would let 3.0 pass for an integer, and bytes for a string.
    check_options(options)
    try:
        if len(queries) == 1:
            fields: Fields = {"query": encode_query(queries[0])}
        else:
            fields = {"queries": list(map(encode_query, queries))}
        fields["options"] = OPTIONS.encode(options)
        return request(collection=name, format=ROW_FORMAT_ARROW, **fields)
    except ENCODING_ERRORS as error:
        check_text("a collection's name", name)
        for query in queries:
            check_query(query)
        raise _unsendable(error) from None


def matching(query: Query, where: Filter | None) -> Fields:
    check_query(query)
    if where is not None:
        check_filter(where)
    return {"query": encode_query(query), "where": where and FILTER.encode(where)}


def selecting(select: Sequence[str] | None) -> Fields:
    if select is None:
        return {"format": ROW_FORMAT_ARROW}
    check_columns("select", select)
    return {"format": ROW_FORMAT_ARROW, "select": encode_strings(select)}


def serialize(request: Message) -> bytes:
    data = request.SerializeToString()
    if len(data) > limits.MAX_MESSAGE_BYTES:
        raise ResourceExhausted(
            f"the request has {len(data):,} bytes and the limit is {limits.MAX_MESSAGE_BYTES:,}; "
            "send fewer keys or queries at a time, or smaller rows"
        )
    return data


def _unsendable(error: Exception) -> InvalidArgument:
    return InvalidArgument(f"an argument has the wrong type or is out of range: {error}")
