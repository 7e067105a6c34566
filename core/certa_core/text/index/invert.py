"""The second stage of a build: number the docs, and sort every occurrence by term."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from certa_core.native.compiler import inline, kernel
from certa_core.native.layout import Span, Struct, i32, i64
from certa_core.native.memory import prefetch
from certa_core.text.index.format import ELEMENT_GAP
from certa_core.text.index.threads import even_cuts, in_threads, thread_count
from certa_core.text.index.tokenize import ELEMENT_END, Tokens

# An occurrence is `doc << POSITION_BITS | position`.
POSITION_BITS = 41
POSITION_MASK = (1 << POSITION_BITS) - 1

_WIDEST_GROUP_SHIFT = 6
# Docs are visited in order of length, so their rows lie scattered and are fetched ahead.
_DOCS_AHEAD = 8


class DocOrder(NamedTuple):
    """These are the fields of `SegmentIndex` with the same names."""

    doc_count: int
    group_shift: int
    lengths: NDArray[np.int32]
    rows: NDArray[np.int32]
    docs: NDArray[np.int32]


class Inverted(NamedTuple):
    """Term t has `occurrences[starts[t]:starts[t + 1]]`, ascending, in `doc_counts[t]` docs."""

    occurrences: NDArray[np.int64]
    starts: NDArray[np.int64]
    doc_counts: NDArray[np.int64]


class _Docs(Struct):
    rows: Span[i32]
    stream: Span[i32]
    starts: Span[i64]
    stops: Span[i64]


def order_docs(row_lengths: NDArray[np.int32]) -> DocOrder:
    rows_by_length = np.bincount(row_lengths)
    rows_by_length[0] = 0
    counts = rows_by_length[rows_by_length > 0]
    # The widest groups that skip at most one number in eight.
    for group_shift in range(_WIDEST_GROUP_SHIFT, -1, -1):
        doc_count = int((-(-counts >> group_shift)).sum()) << group_shift
        if doc_count - (doc_count >> 3) <= counts.sum():
            break
    lengths = np.ones((doc_count >> group_shift) + 1, np.int32)
    rows, docs = np.full(doc_count, -1, np.int32), np.empty(len(row_lengths), np.int32)
    _number_docs(row_lengths, rows_by_length, group_shift, lengths, rows, docs)
    return DocOrder(doc_count, group_shift, lengths, rows, docs)


@kernel
def _number_docs(
    row_lengths: Span[i32],
    rows_by_length: Span[i64],
    group_shift: int,
    lengths: Span[i32],
    rows: Span[i32],
    docs: Span[i32],
) -> None:
    next_doc, group = rows_by_length, 0
    for length in range(len(rows_by_length)):
        groups = -(-rows_by_length[length] >> group_shift)
        next_doc[length] = group << group_shift
        for _ in range(groups):
            lengths[group] = length
            group += 1
    for row in range(len(row_lengths)):
        docs[row] = len(rows)
        if row_lengths[row]:
            docs[row] = next_doc[row_lengths[row]]
            rows[docs[row]] = row
            next_doc[row_lengths[row]] += 1


def invert(tokens: Tokens, order: DocOrder) -> Inverted:
    docs = _Docs(rows=order.rows, stream=tokens.stream, starts=tokens.starts, stops=tokens.stops)
    threads = thread_count(int(tokens.lengths.sum()))
    group_cuts = even_cuts(np.cumsum(order.lengths, dtype=np.int64), threads)
    cuts = [cut << order.group_shift for cut in group_cuts]
    tallies = np.zeros((threads, len(tokens.terms), 3), np.int32)
    in_threads(lambda i: _tally(docs, cuts[i], cuts[i + 1], tallies[i]), threads)

    counts = tallies[:, :, 0]
    starts = np.zeros(len(tokens.terms) + 1, np.int64)
    np.cumsum(counts.sum(axis=0), out=starts[1:])
    cursors = np.ascontiguousarray(starts[:-1] + counts.cumsum(axis=0) - counts)
    occurrences = np.empty(starts[-1], np.int64)
    in_threads(lambda i: _scatter(docs, cuts[i], cuts[i + 1], cursors[i], occurrences), threads)
    return Inverted(occurrences, starts, tallies[:, :, 1].sum(axis=0))


def count_rows(tokens: Tokens) -> NDArray[np.int32]:
    """Return the number of rows that each term is in."""
    rows = np.arange(len(tokens.lengths), dtype=np.int32)
    docs = _Docs(rows=rows, stream=tokens.stream, starts=tokens.starts, stops=tokens.stops)
    tallies = np.zeros((len(tokens.terms), 3), np.int32)
    _tally(docs, 0, len(rows), tallies)
    return tallies[:, 1]


@inline
def _tokens_of(docs: _Docs, doc: int) -> Span[i32]:
    if doc + 2 * _DOCS_AHEAD < len(docs.rows):
        near, far = max(0, docs.rows[doc + _DOCS_AHEAD]), docs.rows[doc + 2 * _DOCS_AHEAD]
        prefetch(docs.starts, far)
        prefetch(docs.stops, far)
        prefetch(docs.stream, docs.starts[near])
        prefetch(docs.stream, docs.stops[near])
    row = docs.rows[doc]
    return docs.stream[docs.starts[row] : docs.stops[row]] if row >= 0 else docs.stream[:0]


@kernel
def _tally(docs: _Docs, first: int, last: int, tallies: Span[i32]) -> None:
    """Keep three numbers a term: its occurrences, its docs, and one past its latest doc."""
    for doc in range(first, last):
        for term in _tokens_of(docs, doc):
            if term >= 0:
                tallies[3 * term] += 1
                tallies[3 * term + 1] += tallies[3 * term + 2] != doc + 1
                tallies[3 * term + 2] = doc + 1


@kernel
def _scatter(docs: _Docs, first: int, last: int, cursors: Span[i64], out: Span[i64]) -> None:
    for doc in range(first, last):
        occurrence, tokens = doc << POSITION_BITS, _tokens_of(docs, doc)
        for term in tokens:
            prefetch(out, cursors[max(term, 0)])
        for term in tokens:
            if term >= 0:
                out[cursors[term]] = occurrence
                cursors[term] += 1
            occurrence += ELEMENT_GAP if term == ELEMENT_END else 1
