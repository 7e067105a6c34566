"""Index definitions and descriptions of collections, to the wire and back."""

from typing import get_args

from certa.codec.records import (
    STRING_LIST,
    Conversion,
    Fields,
    RecordCodec,
    choice,
    encode_strings,
)
from certa.codec.values import decode_value, encode_value
from certa.v1 import collection_pb2 as wire
from certa_model.description import Description, IndexDescription
from certa_model.errors import InvalidArgument
from certa_model.indexes import (
    METRICS,
    Index,
    Quantizer,
    SubIndex,
    TextIndex,
    VectorIndex,
    check_index,
)

_CONVERSIONS = {
    "stop_words": STRING_LIST,
    "synonyms": Conversion(
        lambda groups: list(map(encode_strings, groups)) or None,
        lambda groups: [group.values[:] for group in groups],
    ),
    "metric": choice("metric", *METRICS),
    "quantizer": choice("quantizer", *get_args(Quantizer.__value__)),
    "sub_index": choice("sub_index", *get_args(SubIndex.__value__)),
}
_TEXT = RecordCodec(TextIndex, wire.TextIndex, {"column": ""}, _CONVERSIONS)
_VECTOR = RecordCodec(VectorIndex, wire.VectorIndex, {"column": ""}, _CONVERSIONS)


def encode_index(index: Index) -> Fields:
    check_index(index)
    if isinstance(index, TextIndex):
        return {"text": _TEXT.encode(index)}
    return {"vector": _VECTOR.encode(index)}


def decode_index(message: wire.Index) -> Index:
    if message.HasField("text"):
        return _TEXT.decode(message.text)
    if message.HasField("vector"):
        return _VECTOR.decode(message.vector)
    raise InvalidArgument("an index needs either `text` or `vector`")


def encode_description(description: Description) -> Fields:
    return {
        "name": description.name,
        "key": description.key,
        "columns": [{"name": field.name, "type": str(field.type)} for field in description.schema],
        "arrow_schema": description.schema.serialize().to_pybytes(),
        "row_count": description.rows,
        "deleted_row_count": description.deleted_rows,
        "segment_count": description.segments,
        "size_bytes": description.size_bytes,
        "version": description.version,
        "indexes": list(map(_encode_index_description, description.indexes)),
        "aliases": description.aliases,
    }


def decode_description(message: wire.Collection) -> Description:
    import pyarrow as pa

    return Description(
        name=message.name,
        key=message.key,
        schema=pa.ipc.read_schema(pa.py_buffer(message.arrow_schema)),
        rows=message.row_count,
        deleted_rows=message.deleted_row_count,
        segments=message.segment_count,
        size_bytes=message.size_bytes,
        version=message.version,
        indexes=list(map(_decode_index_description, message.indexes)),
        aliases=list(message.aliases),
    )


def _encode_index_description(description: IndexDescription) -> Fields:
    figures = description.figures.items()
    return {
        "index": encode_index(description.index),
        "size_bytes": description.size_bytes,
        "figures": [{"name": name, "value": encode_value(value)} for name, value in figures],
    }


def _decode_index_description(message: wire.IndexDescription) -> IndexDescription:
    figures = {figure.name: decode_value(figure.value) for figure in message.figures}
    return IndexDescription(decode_index(message.index), message.size_bytes, figures)
