"""Locates the words that a query matched in the stored text of its hits."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import compress, count, pairwise, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from certa_core.search.gather import column_reader
from certa_core.search.inspection import (
    BoundGroup,
    BoundLeaf,
    analyze,
    query_tree,
    read_words,
    terms_of,
)
from certa_core.search.marks import find_marks, text_size
from certa_core.snapshot import Snapshot
from certa_core.text.analysis.analyzer import GAP
from certa_core.text.opened import OpenedText
from certa_core.text.query.clause import MUST, SHOULD
from certa_core.text.query.prepared import text_index
from certa_model import limits
from certa_model.call import Call
from certa_model.errors import InvalidArgument, shown
from certa_model.queries import TextQuery
from certa_model.results import Highlight

# The terms that can stand at each position of a leaf, or None for a dropped word.
type Slots = list[set[str] | None]


class HitTexts:
    """The words of one column in some hits, end to end. Hit i has those from `firsts[i]` on."""

    def __init__(self, opened: OpenedText, values: pa.Array) -> None:
        is_list = isinstance(values, pa.LargeListArray)
        strings = values.flatten() if is_list else values
        if not isinstance(strings, pa.LargeStringArray):
            strings = strings.cast(pa.large_string())
        self.terms, self.places, self._string_firsts = read_words(opened, strings)
        self.firsts = self._string_firsts
        if is_list:
            lengths = pc.list_value_length(values).fill_null(0).to_numpy()
            starts = np.concatenate([[0], lengths.cumsum()])
            elements = np.arange(len(strings)) - np.repeat(starts[:-1], lengths)
            self.places[: len(self.terms), 2] = np.repeat(elements, np.diff(self._string_firsts))
            self.firsts = [self._string_firsts[start] for start in starts.tolist()]

    def find(self, terms: Collection[str]) -> list[int]:
        return list(compress(count(), map(terms.__contains__, self.terms)))

    def find_phrases(self, slots: Slots, slop: int) -> Iterator[list[int]]:
        """Yield the words of the shortest phrase from each start."""
        offsets = [offset for offset, terms in enumerate(slots) if terms is not None]
        found = [self.find(terms) for terms in slots if terms is not None]
        for start in found[0]:
            string_end = self._string_firsts[bisect_left(self._string_firsts, start + 1)]
            end = min(string_end, start + offsets[-1] - offsets[0] + slop + 1)
            phrase = [start]
            for (before, offset), places in zip(pairwise(offsets), found[1:], strict=True):
                at = bisect_left(places, phrase[-1] + offset - before)
                if at == len(places) or places[at] >= end:
                    break
                phrase.append(places[at])
            else:
                yield phrase


def hit_values(
    snapshot: Snapshot, column: str, addresses: NDArray[np.int64], call: Call
) -> tuple[OpenedText, pa.Array]:
    """Return a column's index, and its text in some hits."""
    opened = snapshot.opened(text_index(snapshot, column).column, call)
    values = column_reader(snapshot, column).read(addresses)
    _check_size(column, values.get_total_buffer_size())
    return opened, values


def _check_size(column: str, size: int) -> None:
    if size > limits.MAX_HIGHLIGHTED_BYTES:
        raise InvalidArgument(
            f"the hits hold over {limits.MAX_HIGHLIGHTED_BYTES >> 20} MiB in {shown(column)}, "
            "the limit for highlights and explanations; ask for fewer"
        )


def find_highlights(
    snapshot: Snapshot,
    queries: Iterable[TextQuery],
    columns: Sequence[str],
    addresses: NDArray[np.int64],
    call: Call,
) -> list[dict[str, list[Highlight]]]:
    """Mark each wanted word wherever it stands, but a phrase's words only within the phrase."""
    leaves = [
        leaf for query in queries for leaf in _wanted_leaves(query_tree(snapshot, query, call))
    ]
    found: list[dict[str, list[Highlight]]] = [{} for _ in range(len(addresses))]
    for column in columns:
        words, phrases = _sought([bound for bound in leaves if bound.leaf.column == column], call)
        analyzer = snapshot.opened(text_index(snapshot, column).column, call).analyzer
        mapped = column_reader(snapshot, column).mapped_text()
        if mapped is not None and analyzer.only_folds and not phrases:
            _check_size(column, size := text_size(mapped, addresses))
            marks, bounds = find_marks(mapped, addresses, size, words, partial(analyze, analyzer))
        else:
            texts = HitTexts(*hit_values(snapshot, column, addresses, call))
            marks, bounds = _marks_among(texts, words, phrases, call)
        for at, hit in enumerate(found):
            hit[column] = marks[bounds[at] : bounds[at + 1]]
    return found


def _marks_among(
    texts: HitTexts, words: set[str], phrases: list[tuple[Slots, int]], call: Call
) -> tuple[list[Highlight], list[int]]:
    """Do as `find_marks` does, from the term of every word."""
    marked = set(texts.find(words))
    for slots, slop in phrases:
        call.check()
        marked.update(*texts.find_phrases(slots, slop))
    marks = sorted(marked)
    # Calling the tuple's own constructor takes a third of the time of calling Highlight.
    places = map(tuple.__new__, repeat(Highlight), texts.places.take(marks, axis=0).tolist())
    return list(places), [bisect_left(marks, first) for first in texts.firsts]


def _sought(leaves: Sequence[BoundLeaf], call: Call) -> tuple[set[str], list[tuple[Slots, int]]]:
    """Return the terms to mark anywhere, and each phrase with its slop."""
    words: set[str] = set()
    phrases = []
    for bound in leaves:
        if bound.leaf.is_phrase:
            phrases.append((slots_of(bound, call), bound.leaf.slop))
        elif bound.leaf.fuzziness or bound.leaf.ends_in_prefix:
            words.update(*filter(None, slots_of(bound, call)))
        else:
            words.update(bound.words)
    return words, phrases


def slots_of(bound: BoundLeaf, call: Call) -> Slots:
    if bound.leaf.fuzziness or bound.leaf.ends_in_prefix:
        choices = [{term.text for term in terms} for terms in terms_of(bound, call)]
    else:
        choices = [{word} for word in bound.words]
    return [
        None if word == GAP else terms for word, terms in zip(bound.words, choices, strict=True)
    ]


def _wanted_leaves(node: BoundLeaf | BoundGroup | None) -> Iterator[BoundLeaf]:
    if isinstance(node, BoundLeaf):
        yield node
    elif node is not None:
        for (role, _, _), child in zip(node.group.children, node.children, strict=True):
            if role in (MUST, SHOULD):
                yield from _wanted_leaves(child)
