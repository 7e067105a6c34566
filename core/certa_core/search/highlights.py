"""Locates the words that a query matched in the stored text of its hits."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import chain, compress, repeat
from types import NoneType

import numpy as np
from numpy.typing import NDArray

from certa_core.search.gather import column_reader
from certa_core.search.hit_texts import HitTexts, check_size
from certa_core.search.marks import find_marks, text_size
from certa_core.search.query_terms import BoundLeaf, Slots, slots_of
from certa_core.search.searcher import searcher_of
from certa_core.snapshot import Snapshot
from certa_core.text.analysis.analyzer import LINE_BYTE
from certa_core.text.opened import OpenedText
from certa_core.text.query.planning import NO_WORD
from certa_core.text.query.prepared import Analysed, analyse, prepare, text_index
from certa_core.text.query.strings import parsed
from certa_model.call import Call
from certa_model.options import check_columns
from certa_model.queries import Hybrid, Nearest, Query
from certa_model.results import Highlight


def find_highlights(
    snapshot: Snapshot,
    query: Query,
    columns: Sequence[str],
    addresses: NDArray[np.int64],
    call: Call,
) -> list[dict[str, list[Highlight]]]:
    """Mark each wanted word wherever it stands, but a phrase's words only within the phrase."""
    check_columns("highlight", columns)
    legs = query.queries if isinstance(query, Hybrid) else [query]
    texts = [parsed(snapshot, leg) for leg in legs if not isinstance(leg, (Nearest, NoneType))]
    snapshot = searcher_of(snapshot).with_terms(snapshot, texts, call)
    analysed = [analyse(snapshot, *prepare(snapshot, text, call), call) for text in texts]
    found: list[dict[str, list[Highlight]]] = [{} for _ in range(len(addresses))]
    for column in columns:
        opened = snapshot.opened(text_index(snapshot, column).column, call)
        words, phrases = _sought(analysed, opened, call)
        mapped = column_reader(snapshot, column).mapped_text()
        if mapped is not None and opened.analyzer.only_folds and not phrases:
            check_size(column, size := text_size(mapped, addresses))
            marks, bounds = find_marks(mapped, addresses, size, words, opened.analyzer)
        else:
            hits = HitTexts(snapshot, opened, addresses)
            marks, bounds = _marks_among(hits, words, phrases, call)
        for at, hit in enumerate(found):
            hit[column] = marks[bounds[at] : bounds[at + 1]]
    return found


def _marks_among(
    texts: HitTexts, words: bytes, phrases: list[tuple[Slots, int]], call: Call
) -> tuple[list[Highlight], list[int]]:
    """Do as `find_marks` does, from the term of every word."""
    marked = set(texts.find(set(words.decode().split())))
    for slots, slop in phrases:
        call.check()
        marked.update(*texts.find_phrases(slots, slop))
    marks = sorted(marked)
    # Calling the tuple's own constructor takes a third of the time of calling Highlight.
    places = map(tuple.__new__, repeat(Highlight), texts.places.take(marks, axis=0).tolist())
    return list(places), [bisect_left(marks, first) for first in texts.firsts]


def _sought(
    queries: Iterable[Analysed | None], opened: OpenedText, call: Call
) -> tuple[bytes, list[tuple[Slots, int]]]:
    """Return the terms to mark anywhere in a column, spaced, and each phrase with its slop."""
    words, phrases, column = b"", [], opened.index.column
    for plan, text, _, _ in filter(None, queries):
        lines = text.split(LINE_BYTE)
        for leaf, line in compress(zip(plan.leaves, lines, strict=True), plan.positives):
            if leaf.column != column or not line.strip(NO_WORD):
                continue
            if not (leaf.is_phrase or leaf.fuzziness or leaf.ends_in_prefix):
                words += line + b" "
                continue
            slots = slots_of(BoundLeaf(leaf, opened, line.decode().split()), call)
            if leaf.is_phrase:
                phrases.append((slots, leaf.slop))
            else:
                words += " ".join([*chain(*filter(None, slots)), ""]).encode()
    return words, phrases
