"""Cursors: where a page ended, in which ranking, on which snapshot.

A cursor is made from a page alone, when somebody asks for it, so searches that are never paged pay
nothing. Every page with hits has one. The page after the last hit is empty and has none: so a loop
may end on either sign, and never starts again from the top by passing `after=None`.

A cursor grants nothing that the query itself does not, so it is checksummed rather than signed.
"""

import base64
import dataclasses
import datetime
import hashlib
import json
import time
import zlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from certa_model import limits
from certa_model.errors import FailedPrecondition, InvalidArgument
from certa_model.options import SearchOptions
from certa_model.queries import Hybrid, MultiMatch, Nearest, Query
from certa_model.results import Results

# How many neighbours the pages of a Nearest reach, and how many hits of each leg a Hybrid fuses.
DEFAULT_NEAREST_DEPTH = 1_000
DEFAULT_HYBRID_DEPTH = 100

_CHECKSUM_BYTES = 4


class Cursor(NamedTuple):
    snapshot: str
    expires: float  # seconds since the epoch
    fingerprint: str
    depth: int
    # The last hit of the page.
    score: float
    key: int | str


_FIELD_TYPES = (str, float, str, int, float, (int, str))


def make_cursor(results: Results, index: int, query: Query, options: SearchOptions) -> str | None:
    """Return the cursor after the hits of the batch's `index`-th query, or None if it had none."""
    end = results.offsets[index + 1]
    if end == results.offsets[index]:
        return None
    cursor = Cursor(
        results.snapshot,
        round(time.time() + limits.CURSOR_SECONDS, 3),
        fingerprint(query, options),
        first_depth(query, options) if options.after is None else _decode(options.after).depth,
        results.scores.item(end - 1),
        results.keys.item(end - 1),
    )
    body = json.dumps(cursor, separators=(",", ":")).encode()
    return base64.urlsafe_b64encode(body + _checksum(body)).rstrip(b"=").decode()


def read_cursor(text: object) -> Cursor:
    """Decode a cursor that is whole and still in date. Its `snapshot` is the one to search."""
    cursor = _decode(text)
    if time.time() > cursor.expires:
        raise FailedPrecondition(
            f"the cursor has expired: it lasts {limits.CURSOR_SECONDS} seconds from its page; "
            "search again without `after`"
        )
    return cursor


def first_depth(query: Query, options: SearchOptions) -> int:
    """Return the depth that a first page fixes for a vector or hybrid ranking."""
    default = DEFAULT_HYBRID_DEPTH if isinstance(query, Hybrid) else DEFAULT_NEAREST_DEPTH
    return int(options.depth or max(default, options.k))


def fingerprint(query: Query, options: SearchOptions) -> str:
    """Digest all that decides a ranking, alike for a request and its copy from the wire."""
    where = options.where
    parts = (
        _plain_query(query),
        where and (where.sql, _plain_parameter(where.params or {})),
        options.sort and (options.sort, bool(options.descending)),
        options.group_by and (options.group_by, int(options.group_size)),
    )
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=8).hexdigest()


def _decode(text: object) -> Cursor:
    try:
        if isinstance(text, str):
            data = base64.urlsafe_b64decode(text + "==")
            body = data[:-_CHECKSUM_BYTES]
            if data[-_CHECKSUM_BYTES:] == _checksum(body):
                cursor = Cursor(*json.loads(body))
                if all(map(isinstance, cursor, _FIELD_TYPES)) and 0 < cursor.depth <= limits.MAX_K:
                    return cursor
    except (ValueError, TypeError, RecursionError):
        pass
    raise InvalidArgument("`after` is not a cursor, or is damaged; pass a page's cursor unchanged")


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES)


def _plain_query(value: object) -> object:
    """Reduce a query to JSON values. Numbers become float32, the least that the wire keeps."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, Nearest):
        vector = np.asarray(value.vector, np.float32).tobytes()
        value = dataclasses.replace(value, vector=hashlib.blake2b(vector).hexdigest())
    elif isinstance(value, MultiMatch):
        value = dataclasses.replace(value, fields=value.field_boosts)
    if dataclasses.is_dataclass(value):
        names = value.__dataclass_fields__
        return [type(value).__name__, *(_plain_query(getattr(value, name)) for name in names)]
    if isinstance(value, Mapping):
        return _plain_query(sorted(value.items()))
    if isinstance(value, list | tuple):
        return list(map(_plain_query, value))
    with np.errstate(over="ignore"):
        return float(np.asarray(value, np.float32))


def _plain_parameter(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: _plain_parameter(value[name]) for name in sorted(value)}
    if isinstance(value, list | tuple):
        return list(map(_plain_parameter, value))
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return value.timestamp()
    return value if isinstance(value, str | int | float | None) else str(value)
