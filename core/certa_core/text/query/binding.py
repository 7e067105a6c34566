"""Binds a line of analysed words to the terms and statistics of one snapshot."""

from certa_core.native.compiler import inline, step
from certa_core.native.layout import Span, i64, u8
from certa_core.native.memory import Arena, compare_bytes, take
from certa_core.text.analysis.analyzer import GAP, LINE_END
from certa_core.text.bm25 import term_weight
from certa_core.text.index.dictionary import hash_text
from certa_core.text.opened import Field
from certa_core.text.query.clause import Clause, Node, Slot, Term, Word
from certa_core.text.query.fuzzy import expand
from certa_core.text.query.statistics import look_up
from certa_model.call import Call
from certa_model.errors import InvalidArgument
from certa_model.limits import MAX_QUERY_WORDS

# What is left of a word's weight after each edit.
EDIT_FACTOR = 0.7

_SPACE, _GAP, _LINE_END = ord(" "), ord(GAP), ord(LINE_END)
_TOO_MANY_WORDS = f"a query's text may have at most {MAX_QUERY_WORDS:,} words"


@step
def split_lines(arena: Arena, text: Span[u8], count: int) -> Span[i64]:
    """Return where each of `count` lines starts, and where one more would."""
    starts, line = take(arena, i64, count + 1), 0
    starts[0] = 0
    for at in range(len(text)):
        starts[line + 1] = at + 1
        line += text[at] == _LINE_END
    starts[count] = len(text) + 1
    return starts


@inline
def line_at(text: Span[u8], starts: Span[i64], line: int) -> Span[u8]:
    return text[starts[line] : starts[line + 1] - 1]


@step
def bind(arena: Arena, node: Node, field: Field, line: Span[u8], call: Call) -> Clause:
    clause = take(arena, Clause, 1)[0]
    clause.node, clause.field = node, field
    read_words(arena, clause, line)
    if node.fuzziness or node.ends_in_prefix:
        expand(arena, clause, call)
    else:
        for word in clause.words:
            word.terms = take(arena, Term, 1)
            word.terms[0].text, word.terms[0].edits = word.text, 0
            look_up(arena, field, word.terms[0])
            word.terms = word.terms[: min(1, word.terms[0].df)]
    for word in clause.words:
        _weigh(clause, word)
    _order_words(arena, clause)
    return clause


@inline
def read_words(arena: Arena, clause: Clause, line: Span[u8]) -> None:
    room = min(len(line) // 2 + 1, MAX_QUERY_WORDS)
    words, slots = take(arena, Word, room), take(arena, Slot, room)
    word_count, slot_count, position, start = 0, 0, 0, 0
    end = len(line)
    while end and line[end - 1] == _SPACE:
        end -= 1
    for stop in range(end + 1):
        if stop < end and line[stop] != _SPACE:
            continue
        text, start = line[start:stop], stop + 1
        if len(text) == 0:
            continue
        if position == MAX_QUERY_WORDS:
            raise InvalidArgument(_TOO_MANY_WORDS)
        position += 1
        if text[0] != _GAP:
            place = _place_of(words, word_count, text, clause.node.ends_in_prefix and stop == end)
            word_count = max(word_count, place + 1)
            slots[slot_count].word, slots[slot_count].offset = place, position
            slot_count += 1
    clause.words, clause.slots = words[:word_count], slots[:slot_count]
    for i in range(slot_count - 1, -1, -1):
        slots[i].offset -= slots[0].offset


@inline
def _place_of(words: Span[Word], count: int, text: Span[u8], is_prefix: bool) -> int:
    """Count one more use of a word, adding it after the first `count` if it is new."""
    hashed = hash_text(text, 0, len(text))
    for place in range(0 if is_prefix else count):
        if words[place].hashed == hashed and compare_bytes(words[place].text, text) == 0:
            words[place].repeats += 1
            return place
    word = words[count]
    word.text, word.hashed, word.is_prefix = text, hashed, is_prefix
    word.repeats, word.place = 1, count
    return count


@inline
def _weigh(clause: Clause, word: Word) -> None:
    """A word's terms share one idf, or a rare typo would outrank the word itself."""
    word.df = 0
    for term in word.terms:
        word.df = max(word.df, term.df)
    weight = word.repeats * term_weight(clause.field.row_count, word.df, clause.field.k1)
    for term in word.terms:
        factor = 1.0
        for _ in range(term.edits):
            factor *= EDIT_FACTOR
        term.weight = factor if clause.node.unweighted else factor * weight


@inline
def _order_words(arena: Arena, clause: Clause) -> None:
    """Sort the words by df, then as typed, and drop those that no row has."""
    typed = clause.words
    words, ranks = take(arena, Word, len(typed)), take(arena, i64, len(typed))
    missing = 0
    for word in typed:
        rank = 0
        for other in typed:
            rank += (other.df < word.df) | ((other.df == word.df) & (other.place < word.place))
        words[rank], ranks[word.place] = word, rank
        missing += word.df == 0
    for slot in clause.slots:
        slot.word = ranks[slot.word]
    clause.words = words[:0] if missing and clause.node.needs_all else words[missing:]
