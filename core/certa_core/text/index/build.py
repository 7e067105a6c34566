"""Builds one segment's index from its rows. A merge builds afresh, so history leaves no trace."""

import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certa_core.snapshot import BuildJob, IndexData
from certa_core.text.analysis.analyzer import analyzer_for
from certa_core.text.bm25 import Norms, norms_for
from certa_core.text.index import encode
from certa_core.text.index.dictionary import write_dictionary
from certa_core.text.index.format import (
    ENTRY_SIZE,
    GROUP_POSTINGS,
    LARGE,
    PADDING_BYTES,
    VERSION,
    SegmentIndex,
)
from certa_core.text.index.invert import Inverted, invert, order_docs
from certa_core.text.index.threads import even_cuts, in_threads, thread_count
from certa_core.text.index.tokenize import string_buffers, tokenize
from certa_model.indexes import TextIndex

Arrays = dict[str, NDArray[Any]]

# A zone spans no more docs than the 16 low bits of a posting can tell apart. A segment has 16 to
# 32 zones unless that would make them smaller than the first bound or larger than the second.
_ZONE_SHIFTS = 9, 16
_ZONES_SHIFT = 5


def build(index: TextIndex, job: BuildJob) -> IndexData | None:
    """Return None if no row has a word."""
    stage = f"indexing {index.column}"
    job.call.report(stage, 0, 3)
    tokens = tokenize(job.column, analyzer_for(index), job.call)
    if not len(tokens.terms):
        return None
    job.call.report(stage, 1, 3)
    order = order_docs(tokens.lengths)
    inverted = invert(tokens, order)
    row_count, total_length = int(np.count_nonzero(tokens.lengths)), len(inverted.occurrences)
    text, text_ends = string_buffers(tokens.terms)
    del tokens

    job.call.report(stage, 2, 3)
    zone_shift = order.doc_count.bit_length() - _ZONES_SHIFT
    zone_shift = min(max(zone_shift, _ZONE_SHIFTS[0]), _ZONE_SHIFTS[1])
    shape: dict[str, Any] = {
        "doc_count": order.doc_count,
        "group_shift": order.group_shift,
        "zone_shift": zone_shift,
        "zone_count": (order.doc_count >> zone_shift) + 1,
        "built_average": total_length / row_count,
    }
    arrays: Arrays = {"lengths": order.lengths, "rows": order.rows, "docs": order.docs}
    arrays["term_text"] = np.frombuffer(text, np.uint8, text_ends[-1])
    norms = norms_for(index.k1, index.b, shape["built_average"])
    group_starts = _encode_postings(shape, arrays, text_ends, inverted, norms)
    if index.positions:
        arrays |= _encode_positions(inverted.occurrences, group_starts)
    job.call.report(stage, 3, 3)
    totals = {"row_count": row_count, "total_length": total_length}
    return IndexData({"rules": _rules(index), "shape": shape, **totals}, arrays)


def is_current(index: TextIndex, meta: Mapping[str, Any]) -> bool:
    return bool(meta.get("rules") == _rules(index))


def _rules(index: TextIndex) -> str:
    """Name all that decides an index's bytes, besides its definition and its rows."""
    return f"{VERSION} {unicodedata.unidata_version} {analyzer_for(index).fingerprint}"


def _encode_postings(
    shape: Mapping[str, Any],
    arrays: Arrays,
    text_ends: NDArray[np.int64],
    inverted: Inverted,
    norms: Norms,
) -> NDArray[np.int64]:
    """Add terms, blocks and frequencies to `arrays`. Return each group's first occurrence."""
    occurrences, term_starts, doc_counts = inverted
    term_count, posting_count = len(doc_counts), int(doc_counts.sum())
    arrays["terms"] = terms = np.empty(ENTRY_SIZE * (term_count + 1), np.uint32)
    size = encode.write_entries(SegmentIndex(**shape, terms=terms), text_ends, doc_counts)
    arrays["blocks"] = np.zeros(size + PADDING_BYTES, np.uint8)
    arrays["frequencies"] = np.zeros(posting_count + PADDING_BYTES, np.uint8)
    arrays["slots"] = np.zeros(2 * term_count + 1, np.uint32)
    arrays["signatures"] = np.zeros(term_count + PADDING_BYTES // 4, np.uint32)
    index = SegmentIndex(**shape, **arrays)
    group_starts = np.full(-(-posting_count // GROUP_POSTINGS) + 1, len(occurrences))
    threads = thread_count(len(occurrences))
    cuts = even_cuts(term_starts, threads)

    def write(i: int) -> NDArray[np.int64]:
        if i == 0:
            write_dictionary(index)
        large = np.empty(2 * (len(occurrences) // LARGE), np.int64)
        encoder = encode.Encoder(
            index=index,
            norms=norms,
            occurrences=occurrences,
            term_starts=term_starts,
            group_starts=group_starts,
            docs=np.empty(shape["doc_count"], np.uint32),
            large=large,
        )
        return large[: encode.write_postings(encoder, cuts[i], cuts[i + 1])]

    pairs = np.concatenate(in_threads(write, threads))
    arrays["large_postings"], arrays["large_frequencies"] = pairs[::2].copy(), pairs[1::2].copy()
    return group_starts


def _encode_positions(occurrences: NDArray[np.int64], group_starts: NDArray[np.int64]) -> Arrays:
    threads = thread_count(len(occurrences))
    cuts = even_cuts(group_starts, threads)
    groups = np.empty(len(group_starts) - 1, np.int64)
    given = occurrences, group_starts, groups
    in_threads(lambda i: encode.measure_positions(*given, cuts[i], cuts[i + 1]), threads)
    sizes = groups >> 8
    ends = np.cumsum(sizes)
    groups[:] = (ends - sizes) << 8 | groups & 0xFF
    positions = np.zeros(ends[-1] + PADDING_BYTES, np.uint8)
    in_threads(lambda i: encode.write_positions(*given, positions, cuts[i], cuts[i + 1]), threads)
    return {"position_groups": groups, "positions": positions}
