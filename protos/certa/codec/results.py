"""Search results: packed in columns for the Python client, or a message per hit for any other."""

from collections.abc import Sequence

import numpy as np

from certa.codec.records import Fields
from certa.codec.values import decode_value, encode_value
from certa.v1 import search_pb2 as wire
from certa_model.cursor import make_cursor
from certa_model.options import SearchOptions
from certa_model.queries import Nearest, Query, is_approximate
from certa_model.results import Certificate, Details, Explanation, Highlight, Leg, Results

_SCORE = np.dtype("<f4")
_KEY_TYPES = {code: np.dtype(code) for code in ("<i8", "<u8")}
_KEY_CODES = {kind: code for code, kind in _KEY_TYPES.items()}
_CERTIFICATE = np.dtype(("<i8", len(Certificate._fields)))
_PER_HIT_PARTS = ("highlights", "legs", "explanations")


def pack_results(results: Results, packed: wire.PackedResults) -> None:
    """Fill `packed`. Setting its fields one by one is quicker than passing them all to protobuf."""
    packed.snapshot = results.snapshot
    packed.key_column = results.key_column
    packed.offsets.extend(results.offsets)
    packed.scores = results.scores.tobytes()
    keys = results.keys
    if keys.dtype.hasobject:
        packed.string_keys.extend(keys.tolist())
    else:
        packed.key_type = _KEY_CODES[keys.dtype]
        packed.integer_keys = keys.tobytes()
    if results.certificates is not None:
        packed.certificates = results.certificates.tobytes()
    if results.rows is not None:
        from certa.codec.arrow import write_ipc

        packed.rows = write_ipc(results.rows)
    for number, details in enumerate(results.details or ()):
        hits: list[Fields] = [
            {} for _ in range(results.offsets[number], results.offsets[number + 1])
        ]
        parts = [part for part in ("facets", *_PER_HIT_PARTS) if getattr(details, part) is not None]
        packed.details.add(result=_encode_details(details, hits), parts=parts)


def unpack_results(packed: wire.PackedResults) -> Results:
    # Arrays over a bytearray are writable, like those of an embedded search.
    if key_type := packed.key_type:
        keys = np.frombuffer(bytearray(packed.integer_keys), _KEY_TYPES[key_type])
    else:
        keys = np.array(packed.string_keys[:], object)
    scores = np.frombuffer(bytearray(packed.scores), _SCORE)
    results = Results(packed.snapshot, packed.key_column, packed.offsets[:], keys, scores)
    if counts := packed.certificates:
        results.certificates = np.frombuffer(counts, _CERTIFICATE)
    if rows := packed.rows:
        from certa.codec.arrow import read_ipc

        results.rows = read_ipc(rows)
    if packed.details:
        results.details = list(map(_decode_details, packed.details))
    return results


def encode_plain_results(
    results: Results, queries: Sequence[Query], options: SearchOptions
) -> list[Fields]:
    """Return a SearchResult for each query."""
    keys, scores = results.keys.tolist(), results.scores.tolist()
    hits: list[Fields] = [{"key": encode_value(key)} for key in keys]
    if results.rows is not None and results.rows.num_columns:
        from certa.codec.plain_rows import encode_rows

        for hit, cells in zip(hits, encode_rows(results.rows), strict=True):
            hit["fields"] = cells
    answers = []
    for number, query in enumerate(queries):
        own = slice(results.offsets[number], results.offsets[number + 1])
        measure = "distance" if isinstance(query, Nearest) else "score"
        for hit, score in zip(hits[own], scores[own], strict=True):
            hit[measure] = score
        details = results.details[number] if results.details else Details()
        answer = _encode_details(details, hits[own])
        answer["next_page_token"] = make_cursor(results, number, query, options)
        answer["approximate"] = is_approximate(query)
        if results.certificates is not None:
            answer["certificate"] = Certificate(*results.certificates[number].tolist())._asdict()
        answers.append(answer)
    return answers


def _encode_details(details: Details, hits: list[Fields]) -> Fields:
    """Add the optional parts to `hits`, and return the SearchResult that holds them."""
    for hit, columns in zip(hits, details.highlights or (), strict=False):
        hit["highlights"] = [
            {"column": column, "words": [word._asdict() for word in words]}
            for column, words in columns.items()
        ]
    for hit, legs in zip(hits, details.legs or (), strict=False):
        hit["legs"] = [leg._asdict() if leg else {} for leg in legs]
    for hit, explanation in zip(hits, details.explanations or (), strict=False):
        hit["explanation"] = _encode_explanation(explanation)
    facets = [
        {"column": column, "counts": [{"value": encode_value(v), "count": n} for v, n in counts]}
        for column, counts in (details.facets or {}).items()
    ]
    return {"hits": hits, "total": details.total, "facets": facets}


def _decode_details(message: wire.PackedDetails) -> Details:
    result, parts = message.result, message.parts[:]
    details = Details(result.total if result.HasField("total") else None)
    if "facets" in parts:
        details.facets = {
            facet.column: [(decode_value(entry.value), entry.count) for entry in facet.counts]
            for facet in result.facets
        }
    if "highlights" in parts:
        details.highlights = list(map(_decode_highlights, result.hits))
    if "legs" in parts:
        details.legs = [
            [Leg(leg.rank, leg.score) if leg.rank else None for leg in hit.legs]
            for hit in result.hits
        ]
    if "explanations" in parts:
        details.explanations = [_decode_explanation(hit.explanation) for hit in result.hits]
    return details


def _decode_highlights(hit: wire.Hit) -> dict[str, list[Highlight]]:
    return {
        found.column: [Highlight(word.start, word.end, word.element) for word in found.words]
        for found in hit.highlights
    }


def _encode_explanation(explanation: Explanation) -> Fields:
    return {**explanation._asdict(), "parts": list(map(_encode_explanation, explanation.parts))}


def _decode_explanation(message: wire.Explanation) -> Explanation:
    parts = list(map(_decode_explanation, message.parts))
    return Explanation(message.score, message.description, parts or ())
