"""Search options and filters, to the wire and back."""

from certa.codec.records import LIST, STRING_LIST, Conversion, Fields, RecordCodec
from certa.codec.values import decode_cells, encode_cells
from certa.v1 import rows_pb2, search_pb2
from certa_model.options import Filter, SearchOptions, check_filter


def _encode_params(params: Fields) -> Fields:
    return encode_cells(check_filter(Filter("", params)))


FILTER = RecordCodec(
    Filter, rows_pb2.Filter, {"sql": ""}, {"params": Conversion(_encode_params, decode_cells)}
)
OPTIONS = RecordCodec(
    SearchOptions,
    search_pb2.SearchOptions,
    {},
    {
        "where": Conversion(FILTER.encode, FILTER.decode),
        "select": STRING_LIST,
        # An empty token means the first page on the wire, but is a damaged cursor in Python.
        "after": Conversion(lambda cursor: cursor or "?", wire_name="page_token"),
        "highlight": LIST,
        "facets": LIST,
    },
)
