"""Queries, to the wire and back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from certa.codec.records import LIST, Conversion, Fields, RecordCodec, choice
from certa.v1 import query_pb2 as wire
from certa_model import limits
from certa_model.errors import InvalidArgument
from certa_model.indexes import METRICS
from certa_model.queries import (
    Bool,
    Boost,
    Expansion,
    Hybrid,
    Match,
    MultiMatch,
    Nearest,
    Operator,
    Phrase,
    Query,
    check_query,
    query_vector,
)

_FLOAT32 = np.dtype("<f4")


def encode_query(query: Query) -> Fields:
    """Encode a query. If this or protobuf raises one of ENCODING_ERRORS, `check_query` says why."""
    if type(query) is Match or type(query) is Phrase:
        kind, codec = _BY_TYPE[type(query)]
        fields = codec.encode(query)
        # Protobuf would let bytes pass for a string, and 2.0 for an integer.
        plain = len(fields) == 2 + ("operator" in fields)
        if plain and type(query.text) is str and type(query.field) is str:
            return {kind: fields}
    check_query(query)
    return _encode_checked(query)


def decode_query(message: wire.Query) -> Query:
    for kind, value in message.ListFields():
        if kind in _COMPOUND:
            _refuse_oversized(message)
        return _DECODERS[kind](value)
    return None


def _encode_checked(query: Query) -> Fields:
    if query is None:
        return {}
    if isinstance(query, str):
        return {"text": query}
    kind, codec = next(entry for base, entry in _BY_TYPE.items() if isinstance(query, base))
    return {kind: codec.encode(query)}


def _decode_clause(message: wire.Query) -> Any:
    return next((_DECODERS[kind](value) for kind, value in message.ListFields()), None)


def _refuse_oversized(root: wire.Query) -> None:
    """Stop before decoding millions of clauses that `check_query` would refuse afterwards."""
    allowed = (limits.MAX_CLAUSES + 2) * limits.MAX_HYBRID_LEGS
    pending = [root]
    while pending:
        query = pending.pop()
        groups: Sequence[Sequence[wire.Query]] = ()
        match query.WhichOneof("kind"):
            case "bool":
                groups = query.bool.must, query.bool.should, query.bool.must_not
            case "boost":
                groups = ((query.boost.positive, query.boost.negative),)
            case "hybrid":
                groups = (query.hybrid.queries,)
        for group in groups:
            allowed -= len(group)
            if allowed < 0:
                raise InvalidArgument(f"a query may have at most {limits.MAX_CLAUSES:,} clauses")
            pending.extend(group)


def _encode_fields(fields: Iterable[str] | Mapping[str, float]) -> list[Fields]:
    if isinstance(fields, Mapping):
        return [{"name": name, "boost": boost} for name, boost in fields.items()]
    return [{"name": name} for name in fields]


def _decode_fields(fields: Sequence[wire.BoostedField]) -> dict[str, float]:
    _refuse_long_list("fields", fields, limits.MAX_CLAUSES)
    return {field.name: field.boost if field.HasField("boost") else 1.0 for field in fields}


def _pack_vector(vector: ArrayLike) -> bytes:
    return query_vector(vector).astype(_FLOAT32, copy=False).tobytes()


def _unpack_vector(data: bytes) -> NDArray[np.float32]:
    if len(data) % _FLOAT32.itemsize:
        raise InvalidArgument(f"packed_vector has {len(data):,} bytes, which is no multiple of 4")
    return np.frombuffer(data, _FLOAT32)


def _decode_vector(values: Sequence[float]) -> NDArray[np.float32]:
    _refuse_long_list("vector", values, limits.MAX_DIMENSIONS)
    return np.array(values[:], np.float32)


def _refuse_long_list(name: str, values: Sequence[object], most: int) -> None:
    if len(values) > most:
        raise InvalidArgument(f"{name} has {len(values):,} items; the limit is {most:,}")


_CLAUSE = Conversion(_encode_checked, _decode_clause)
_CLAUSES = Conversion(
    lambda queries: list(map(_encode_checked, queries)),
    lambda messages: list(map(_decode_clause, messages)),
)
_CONVERSIONS = {
    "operator": choice("operator", *get_args(Operator.__value__)),
    "fuzziness": choice("fuzziness", 0, 1, 2, "auto"),
    "expansion": choice("expansion", *get_args(Expansion.__value__)),
    "metric": choice("metric", *METRICS),
    "fusion": choice("fusion", "rrf", "weighted"),
    "fields": Conversion(_encode_fields, _decode_fields),
    "vector": Conversion(_pack_vector, _unpack_vector, "packed_vector"),
    "weights": LIST,
    **dict.fromkeys(("positive", "negative"), _CLAUSE),
    **dict.fromkeys(("must", "should", "must_not", "queries"), _CLAUSES),
}
_KINDS: dict[str, tuple[type[Any], type[Any], Fields]] = {
    "match": (Match, wire.Match, {"text": "", "field": ""}),
    "phrase": (Phrase, wire.Phrase, {"text": "", "field": ""}),
    "multi_match": (MultiMatch, wire.MultiMatch, {"text": "", "fields": ()}),
    "bool": (Bool, wire.Bool, {}),
    "boost": (Boost, wire.Boost, {"positive": None, "negative": None}),
    "nearest": (Nearest, wire.Nearest, {"vector": (), "field": ""}),
    "hybrid": (Hybrid, wire.Hybrid, {"queries": ()}),
}
_BY_KIND = {kind: RecordCodec(*parts, _CONVERSIONS) for kind, parts in _KINDS.items()}
_BY_TYPE = {parts[0]: (kind, _BY_KIND[kind]) for kind, parts in _KINDS.items()}
# A Query has no fields but its kinds, of which at most one is set.
_FIELDS = wire.Query.DESCRIPTOR.fields_by_name
_COMPOUND = frozenset(_FIELDS[kind] for kind in ("bool", "boost", "hybrid"))
_DECODERS: dict[object, Callable[[Any], Query]] = {
    _FIELDS["text"]: str,
    **{_FIELDS[kind]: codec.decode for kind, codec in _BY_KIND.items()},
}
_BY_KIND["nearest"].also_read(
    wire.Nearest.DESCRIPTOR.fields_by_name["vector"], "vector", _decode_vector
)
