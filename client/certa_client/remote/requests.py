"""Builds requests, raising for a malformed argument what the engine would have raised."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from google.protobuf.message import Message

from certa.codec.options import FILTER, OPTIONS
from certa.codec.queries import encode_query
from certa.codec.records import ENCODING_ERRORS, Fields, encode_strings
from certa.v1.rows_pb2 import ROW_FORMAT_ARROW
from certa_model import limits
from certa_model.checks import check_text
from certa_model.errors import InvalidArgument, ResourceExhausted
from certa_model.options import Filter, SearchOptions
from certa_model.queries import Query, check_query

Request = TypeVar("Request", bound=Message)


def named(request: Callable[..., Request], name: str, **fields: Any) -> Request:
    check_text("a collection's name", name, limits.MAX_QUERY_CHARACTERS)
    try:
        message = request(collection=name, **fields)
    except ENCODING_ERRORS as error:
        raise _unsendable(error) from None
    return within_limit(message)


def search_request(
    request: Callable[..., Request], name: str, queries: Sequence[Query], options: SearchOptions
) -> Request:
    """Build a request with `query`, or with `queries` unless there is exactly one."""
    try:
        if len(queries) == 1:
            fields: Fields = {"query": encode_query(queries[0])}
        else:
            fields = {"queries": list(map(encode_query, queries))}
        fields["options"] = OPTIONS.encode(options)
        return within_limit(request(collection=name, format=ROW_FORMAT_ARROW, **fields))
    except ENCODING_ERRORS as error:
        check_text("a collection's name", name)
        for query in queries:
            check_query(query)
        raise _unsendable(error) from None


def matching(query: Query, where: Filter | None) -> Fields:
    check_query(query)
    try:
        return {"query": encode_query(query), "where": where and FILTER.encode(where)}
    except ENCODING_ERRORS as error:
        raise _unsendable(error) from None


def selecting(select: Sequence[str] | None) -> Fields:
    columns = None if select is None else encode_strings(list(select))
    return {"select": columns, "format": ROW_FORMAT_ARROW}


def within_limit(request: Request) -> Request:
    size = request.ByteSize()
    if size > limits.MAX_MESSAGE_BYTES:
        raise ResourceExhausted(
            f"the request has {size:,} bytes and the limit is {limits.MAX_MESSAGE_BYTES:,}; "
            "send fewer keys or queries at a time, or smaller rows"
        )
    return request


def _unsendable(error: Exception) -> InvalidArgument:
    return InvalidArgument(f"an argument has the wrong type or is out of range: {error}")
