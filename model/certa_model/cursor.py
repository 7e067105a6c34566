"""Cursors: where a page ended, in which ranking, on which snapshot.

A cursor is made from a page alone, when somebody asks for it, so searches that are never paged pay
nothing. Every page with hits has one. The page after the last hit is empty and has none: so a loop
may end on either sign, and never starts again from the top by passing `after=None`.

A cursor holds no time, since clients make cursors and their clocks may be wrong. It expires when
the store lets its snapshot go.

A cursor grants nothing that the query itself does not, so it is checksummed rather than signed.
"""

import dataclasses
import datetime
import struct
import zlib
from array import array
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np
import xxhash

from certa_model import limits
from certa_model.errors import InvalidArgument
from certa_model.options import NOT_A_CURSOR, SearchOptions, check_filter
from certa_model.queries import Bool, Boost, Hybrid, Match, MultiMatch, Nearest, Phrase, Query
from certa_model.results import Results

# How many neighbours the pages of a Nearest reach, and how many hits of each leg a Hybrid fuses.
DEFAULT_NEAREST_DEPTH = 1_000
DEFAULT_HYBRID_DEPTH = 100

# Fingerprint, depth, lead, score and whether the key is a string. The snapshot, a newline and the
# key follow, then a checksum.
_HEAD = struct.Struct("<16sHHf?")
_CHECKSUM_BYTES = 4
_LONGEST_REMEMBERED = 4_096
_FIELDS = {
    kind: attrgetter(*(field.name for field in dataclasses.fields(kind)))
    for kind in (Match, Phrase, MultiMatch, Bool, Boost, Nearest, Hybrid)
}


@dataclasses.dataclass(slots=True)
class Cursor:
    snapshot: str
    fingerprint: bytes
    depth: int
    # How many hits at the top of a Nearest's ranking come from a search for that many alone.
    lead: int
    # The last hit of the page.
    score: float
    key: int | str


def make_cursor(results: Results, index: int, query: Query, options: SearchOptions) -> str | None:
    """Return the cursor after the hits of the batch's `index`-th query, or None if it had none."""
    end = results.offsets[index + 1]
    if end == results.offsets[index]:
        return None
    if options.after is None:
        digest, (depth, lead) = fingerprint(query, options), first_extent(query, options)
    else:
        before = read_cursor(options.after)
        digest, depth, lead = before.fingerprint, before.depth, before.lead
    score, key = results.scores.item(end - 1), results.keys.item(end - 1)
    body = _HEAD.pack(digest, depth, lead, score, isinstance(key, str))
    body += f"{results.snapshot}\n{key}".encode()
    return (body + _checksum(body)).hex()


def read_cursor(text: object) -> Cursor:
    """Decode a cursor. Its `snapshot` is the one to search."""
    if not isinstance(text, str):
        raise _damaged()
    # A cursor is as long as its key, which has no limit of its own.
    return _decode(text) if len(text) <= _LONGEST_REMEMBERED else _decode.__wrapped__(text)


def first_extent(query: Query, options: SearchOptions) -> tuple[int, int]:
    """Return the depth and the lead that a first page fixes."""
    if options.depth is not None:
        return int(options.depth), 0
    k = int(options.k)
    if isinstance(query, Hybrid):
        return max(DEFAULT_HYBRID_DEPTH, k), 0
    return max(DEFAULT_NEAREST_DEPTH, k), k if options.sort is options.group_by is None else 0


def fingerprint(query: Query, options: SearchOptions) -> bytes:
    """Digest all that decides a ranking, alike for a request and its copy from the wire."""
    texts: list[object]
    if type(query) is Match or type(query) is Phrase:
        fields = _FIELDS[type(query)](query)
        texts = [str.__str__(fields[0]), _options_digest(fields[1:])]
    else:
        texts = [_digest((query,))]
    if options.where is not None:
        params = sorted(check_filter(options.where).items())
        texts += options.where.sql, [(name, _plain(value)) for name, value in params]
    if options.sort is not None:
        texts += "sort", options.sort, bool(options.descending)
    if options.group_by is not None:
        texts += "group", options.group_by, int(options.group_size)
    return xxhash.xxh3_128_digest(repr(texts).encode())


def _flatten(values: Any, texts: list[object], numbers: array[float]) -> None:
    """Numbers are compared as float32, which is the least that the wire keeps of them."""
    for value in values:
        kind = type(value)
        if kind is str or value is None:
            texts.append(value)
        elif kind is int or kind is float or kind is bool:
            numbers.append(value)
        elif kind in _FIELDS:
            texts.append(kind.__name__)
            _flatten(_FIELDS[kind](_as_sent(value, numbers)), texts, numbers)
        elif isinstance(value, (list, tuple)):
            texts.append(len(value))
            _flatten(value, texts, numbers)
        elif isinstance(value, str):
            texts.append(str.__str__(value))
        else:
            numbers.append(float(value))


def _digest(values: tuple[Any, ...]) -> str:
    numbers, texts = array("f"), list[object]()
    _flatten(values, texts, numbers)
    return xxhash.xxh3_128_hexdigest(repr(texts).encode() + numbers.tobytes())


# Going through a query's options one by one would take a third as long as its search.
_options_digest = lru_cache(maxsize=256)(_digest)


def _as_sent(query: Any, numbers: array[float]) -> Any:
    """Give one form to the fields that callers can write in several."""
    if isinstance(query, MultiMatch):
        fields: Any = sorted(query.field_boosts.items())
        return dataclasses.replace(query, fields=fields)
    if isinstance(query, Nearest):
        numbers.frombytes(np.asarray(query.vector, np.float32).tobytes())
        return dataclasses.replace(query, vector=())
    return query


def _plain(parameter: object) -> object:
    if isinstance(parameter, list):
        return list(map(_plain, parameter))
    if isinstance(parameter, datetime.datetime) and parameter.tzinfo is not None:
        return parameter.timestamp()
    return isinstance(parameter, str), str(parameter)


# The store, the search and the next cursor each read the same one.
@lru_cache(maxsize=16)
def _decode(text: str) -> Cursor:
    try:
        data = bytes.fromhex(text)
        body = data[:-_CHECKSUM_BYTES]
        digest, depth, lead, score, is_text = _HEAD.unpack_from(body)
        snapshot, key = body[_HEAD.size :].decode().split("\n", 1)
        if data[-_CHECKSUM_BYTES:] == _checksum(body) and max(lead, 1) <= depth <= limits.MAX_K:
            return Cursor(snapshot, digest, depth, lead, score, key if is_text else int(key))
    except ValueError, struct.error:
        pass
    raise _damaged()


def _damaged() -> InvalidArgument:
    return InvalidArgument(NOT_A_CURSOR)


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES)
