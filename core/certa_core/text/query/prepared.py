"""A query made ready for the kernels: the plan of its outline, and its texts analysed."""

import re
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

from certa_core.native.layout import Span
from certa_core.snapshot import Snapshot
from certa_core.text.analysis.analyzer import LINE_BYTE, Analyzer
from certa_core.text.opened import Field, OpenedText
from certa_core.text.query.outline import outline_and_texts
from certa_core.text.query.planning import (
    NO_WORD,
    Leaf,
    Plan,
    WordQuery,
    leaves_of,
    plan_of_shape,
    shape_of,
    too_many_words,
    without_blanks,
)
from certa_core.text.query.strings import spelled_out
from certa_model.call import Call
from certa_model.errors import InvalidArgument, shown, unknown
from certa_model.indexes import TextIndex
from certa_model.limits import MAX_QUERY_CHARACTERS, MAX_TOTAL_WORDS
from certa_model.queries import MultiMatch, TextQuery, check_query

# Gives a line for each of some texts, for each leaf of a clause in turn.
Reader = Callable[[Sequence[str]], bytes]

_REMEMBERED_OUTLINES, _REMEMBERED_LEAVES = 256, 4_096
_has_blank_line = re.compile(b"%b[%b]*+%b" % (LINE_BYTE, NO_WORD, LINE_BYTE)).search
MALFORMED = KeyError, TypeError, AttributeError, UnicodeError


class Prepared:
    """What the queries of one outline share, on one snapshot."""

    __slots__ = ("is_flat", "is_hollow", "plan", "read")

    def __init__(self, snapshot: Snapshot, query: TextQuery, call: Call) -> None:
        clauses: list[WordQuery] = []
        shape = shape_of(query, clauses)
        known: dict[Hashable, Reader] = {}
        readers = [_readers(snapshot, clause, known, call) for clause in clauses]
        self.plan = plan_of_shape(shape)
        # Whether it is a Match, or the best of several, which a batch of any texts can share.
        self.is_flat = isinstance(query, WordQuery) and not _is_combined(query)
        # Whether it has a Bool with no clauses.
        self.is_hollow = without_blanks(shape, repeat(b"word"), []) != shape
        self.read = _reader_of_fields(readers[0]) if self.is_flat else _reader_of_clauses(readers)


class Analysed(NamedTuple):
    """A query as kernels take it."""

    plan: Plan
    # A line of terms for each leaf.
    text: bytes
    # One for each of the plan's columns, and the indexes that they point into.
    fields: Span[Field]
    opened: list[OpenedText]


def prepare(snapshot: Snapshot, query: Any, call: Call) -> tuple[Prepared, list[str]]:
    """Check a query, and return what its outline needs and its texts."""
    try:
        outline, texts = outline_and_texts(query)
        prepared: Prepared = snapshot.derived[Prepared][outline]
        if len("".join(texts).encode()) <= MAX_QUERY_CHARACTERS:
            return prepared, texts
    except MALFORMED:
        pass
    check_query(query)
    query = spelled_out(snapshot, query)
    check_query(query)
    outline, texts = outline_and_texts(query)
    known = snapshot.derived.setdefault(Prepared, {})
    if (found := known.get(outline)) is None:
        leaves = sum(len(other.plan.leaves) for other in list(known.values()))
        if len(known) >= _REMEMBERED_OUTLINES or leaves >= _REMEMBERED_LEAVES:
            known.clear()
        found = known[outline] = Prepared(snapshot, query, call)
    return found, texts


def every_line(prepared: Prepared, texts: Sequence[str]) -> bytes:
    """Return a line for each leaf of one query, blank or not."""
    text = prepared.read(texts)
    if len(text) > MAX_TOTAL_WORDS and not prepared.is_flat and len(text.split()) > MAX_TOTAL_WORDS:
        raise too_many_words()
    return text


def analyse(
    snapshot: Snapshot, prepared: Prepared, texts: Sequence[str], call: Call
) -> Analysed | None:
    """Take one query, or flat ones of one outline. Return None for a nested one with no words."""
    plan = prepared.plan
    if prepared.is_flat:
        text = prepared.read(texts)
    else:
        text = every_line(prepared, texts)
        if prepared.is_hollow or _has_blank_line(LINE_BYTE + text + LINE_BYTE):
            kept: list[bytes] = []
            if (shape := without_blanks(plan.shape, iter(text.split(LINE_BYTE)), kept)) is None:
                return None
            plan, text = plan_of_shape(shape), LINE_BYTE.join(kept)
    opened, fields = [], b""
    for column in plan.columns:
        opened.append(index := snapshot.opened(column, call))
        fields += index.field.memory
    return tuple.__new__(Analysed, (plan, text, fields, opened))


def text_index(snapshot: Snapshot, column: str) -> TextIndex:
    index = snapshot.indexes.get(column)
    if isinstance(index, TextIndex):
        return index
    if column not in snapshot.schema.names:
        raise InvalidArgument(unknown("column", column, snapshot.schema.names))
    name = shown(column)
    raise InvalidArgument(
        f"column {name} has no text index; make one with create_index(TextIndex({name}))"
    )


def _is_combined(query: TextQuery) -> bool:
    return isinstance(query, MultiMatch) and bool(query.combined)


def _readers(
    snapshot: Snapshot, clause: WordQuery, known: dict[Hashable, Reader], call: Call
) -> list[Reader]:
    """Return what reads a clause's text for each of its leaves. Those that read alike are one."""
    leaves = leaves_of(clause)
    analyzers = [_analyzer(snapshot, leaf, call) for leaf in leaves]
    prefix, fuzzy = leaves[0].ends_in_prefix, leaves[0].fuzziness > 0
    readers: list[Reader] = [
        known.setdefault((each, prefix, fuzzy), partial(each.lines, prefix=prefix, fuzzy=fuzzy))
        if prefix or fuzzy
        else each.lines
        for each in analyzers
    ]
    if not _is_combined(clause):
        return readers
    if not all(other is analyzers[0] or other.analyses_as(analyzers[0]) for other in analyzers):
        raise InvalidArgument(
            "combined fields must have the same language, stop words and synonyms"
        )
    return [partial(_by_word, readers[0], len(leaves))]


def _analyzer(snapshot: Snapshot, leaf: Leaf, call: Call) -> Analyzer:
    index = text_index(snapshot, leaf.column)
    if leaf.is_phrase and not index.positions:
        raise InvalidArgument(
            f"the index on {shown(leaf.column)} has no positions, which a phrase needs; "
            "make it again with positions=True"
        )
    analyzer: Analyzer = snapshot.opened(leaf.column, call).analyzer
    return analyzer


def _reader_of_fields(readers: Sequence[Reader]) -> Reader:
    """Read any number of texts, for each field in turn."""
    if len(readers) == 1:
        return readers[0]
    if len(set(readers)) == 1:
        return lambda texts: LINE_BYTE.join([readers[0](texts)] * len(readers))
    return lambda texts: LINE_BYTE.join([read(texts) for read in readers])


def _reader_of_clauses(readers: Sequence[Sequence[Reader]]) -> Reader:
    """Read a text for each clause."""
    every = [(number, read) for number, own in enumerate(readers) for read in own]
    if len({read for _, read in every}) != 1:
        return lambda texts: LINE_BYTE.join([read([texts[number]]) for number, read in every])
    read = every[0][1]
    if len(every) == len(readers):
        return read
    return lambda texts: read([texts[number] for number, _ in every])


def _by_word(read: Reader, field_count: int, texts: Sequence[str]) -> bytes:
    return LINE_BYTE.join(
        [word for word in read(texts).split() or [b""] for _ in range(field_count)]
    )
