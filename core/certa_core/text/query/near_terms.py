"""Lists the live terms of a whole collection that could stand for a word.

A segment's signatures are compared many at a time. Each edit brings in at most one letter, takes
out at most one and moves the length by at most one, which rules out nearly every term unread.
"""

from certa_core.native.bits import low_bits, lowest_one
from certa_core.native.compiler import inline, step
from certa_core.native.lanes import Lanes, load
from certa_core.native.layout import Span, Struct, i32, u8
from certa_core.native.memory import Arena, compare_bytes, take
from certa_core.text.analysis.words import decode
from certa_core.text.index.dictionary import (
    SIGNATURE_LETTERS,
    find_term,
    hash_text,
    signature,
    term_count,
    term_text,
    terms_before,
)
from certa_core.text.opened import Field, Part
from certa_core.text.query.clause import AUTO_FUZZINESS, Node, Term, Word
from certa_core.text.query.edits import TOO_FAR, decode_all, edits_between
from certa_core.text.query.statistics import live_df, look_up

ALL_TERMS = 1 << 62
_LANES = 32
_LETTERS = (1 << SIGNATURE_LETTERS) - 1
# "auto" allows one edit from the first of these lengths on, and two from the second.
_ONE_EDIT_LENGTH, _TWO_EDITS_LENGTH = 3, 6
# In bytes.
_SHORTEST_STEM, _LONGEST_ENDING = 3, 10


class NearTerm(Struct):
    text: Span[u8]
    df: int
    edits: int


class _Pattern(Struct):
    word: Word
    code_points: Span[i32]
    signature: int
    most_edits: int
    # What every term has to start with.
    fixed: Span[u8]
    # For the code points of a term, as long as any that is near enough and one more.
    room: Span[i32]


class _Found(Struct):
    terms: Span[NearTerm]
    count: int


@step
def near_terms(arena: Arena, field: Field, node: Node, word: Word, most: int) -> Span[NearTerm]:
    """Return the word's candidates in lexicographic order, taking at most `most` a segment.

    A term among the smallest `most` overall is among the smallest of each segment that has it, so
    that many at the start of the result are complete.
    """
    pattern = _pattern(arena, node, word)
    merged = take(arena, NearTerm, 0)
    found = take(arena, _Found, 1)[0]
    found.terms = merged
    for part in field.shared if len(field.shared) else field.parts:
        found.count = 0
        if part.has_words:
            _search_segment(arena, part, pattern, found, most)
        if found.count:
            merged = _merge(arena, merged, found.terms[: found.count], True)
    for listed in field.synonyms:
        found.count = 0
        _search_segment(arena, listed, pattern, found, ALL_TERMS)
        if found.count:
            merged = _merge(
                arena, merged, _leaders(arena, field, found.terms[: found.count]), False
            )
    if len(merged) == 0 and word.is_prefix and field.is_stemmed:
        return _longest_stem(arena, field, word.text)
    return merged


@step
def _leader_of(field: Field, text: Span[u8]) -> int:
    """Return the number among the synonyms of the term that a word is indexed under, or -1."""
    for listed in field.synonyms:
        number = find_term(listed.index, text, hash_text(text, 0, len(text)))
        return field.leaders[number] if number >= 0 else -1
    return -1


@inline
def _leaders(arena: Arena, field: Field, synonyms: Span[NearTerm]) -> Span[NearTerm]:
    """Return the live terms of some synonyms in order, each as near as its nearest synonym."""
    edits, term = take(arena, u8, len(field.leaders)), take(arena, Term, 1)[0]
    for number in range(len(edits)):
        edits[number] = TOO_FAR
    for synonym in synonyms:
        number = _leader_of(field, synonym.text)
        edits[number] = min(edits[number], synonym.edits)
    leaders, count = take(arena, NearTerm, len(synonyms)), 0
    for number in range(len(edits)):
        if edits[number] != TOO_FAR:
            term.text, leader = term_text(field.synonyms[0].index, number), leaders[count]
            look_up(arena, field, term)
            leader.text, leader.df, leader.edits = term.text, term.df, edits[number]
            count += term.df > 0
    return leaders[:count]


@inline
def _longest_stem(arena: Arena, field: Field, typed: Span[u8]) -> Span[NearTerm]:
    """A word typed past its stem, such as "shoppi", begins no term. Find one that begins it."""
    term, found = take(arena, Term, 1)[0], take(arena, NearTerm, 1)
    for end in range(len(typed) - 1, max(_SHORTEST_STEM, len(typed) - _LONGEST_ENDING) - 1, -1):
        leader = _leader_of(field, typed[:end])
        term.text = typed[:end] if leader < 0 else term_text(field.synonyms[0].index, leader)
        look_up(arena, field, term)
        if term.df:
            found[0].text, found[0].df, found[0].edits = term.text, term.df, 1
            return found
    return found[:0]


@inline
def _pattern(arena: Arena, node: Node, word: Word) -> _Pattern:
    pattern = take(arena, _Pattern, 1)[0]
    pattern.word, pattern.signature = word, signature(word.text)
    pattern.code_points = decode_all(word.text, take(arena, i32, len(word.text)))
    length = len(pattern.code_points)
    pattern.room = take(arena, i32, length + TOO_FAR)
    pattern.most_edits = node.fuzziness
    if node.fuzziness == AUTO_FUZZINESS:
        pattern.most_edits = int(length >= _ONE_EDIT_LENGTH) + int(length >= _TWO_EDITS_LENGTH)
    fixed_bytes = 0
    for _ in range(min(node.prefix_length, length) if pattern.most_edits else length):
        _, fixed_bytes = decode(word.text, fixed_bytes)
    pattern.fixed = word.text[:fixed_bytes]
    return pattern


@inline
def _search_segment(arena: Arena, part: Part, pattern: _Pattern, found: _Found, most: int) -> None:
    index, word = part.index, pattern.word
    first, last = 0, term_count(index)
    if len(pattern.fixed):
        first = terms_before(index, pattern.fixed, False)
        last = terms_before(index, pattern.fixed, True)
    if not (pattern.most_edits or word.is_prefix):
        # Only the word itself will do, and it would come first.
        last = min(last, first + 1)
    # The terms that begin with an unfinished word.
    begun, ended = 0, 0
    if word.is_prefix:
        begun, ended = terms_before(index, word.text, False), terms_before(index, word.text, True)

    signatures, wanted, most_edits = index.signatures, pattern.signature, pattern.most_edits
    for at in range(first, last, _LANES):
        hopeful = _signatures_allow(load(signatures, at, _LANES), wanted, most_edits)
        if at < ended:
            hopeful |= low_bits(min(ended - at, _LANES)) & ~low_bits(max(0, begun - at))
        while hopeful:
            number = at + lowest_one(hopeful)
            hopeful &= hopeful - 1
            if number >= last or found.count == most:
                return
            _consider(arena, part, pattern, number, begun <= number < ended, found)


@inline
def _signatures_allow(signatures: Lanes, wanted: int, most_edits: int) -> int:
    gained, lost = signatures & (_LETTERS & ~wanted), (signatures ^ _LETTERS) & (_LETTERS & wanted)
    gained, lost = gained & (gained - 1), lost & (lost - 1)
    if most_edits == 2:
        gained, lost = gained & (gained - 1), lost & (lost - 1)
    # Unsigned, so a term that is too short wraps around to a large number.
    stretch = (signatures >> SIGNATURE_LETTERS) - ((wanted >> SIGNATURE_LETTERS) - most_edits)
    return int(((gained | lost) == 0) & (stretch <= 2 * most_edits))


@step
def _consider(
    arena: Arena, part: Part, pattern: _Pattern, number: int, completes: bool, found: _Found
) -> None:
    text = term_text(part.index, number)
    if completes:
        # However long, the rest of an unfinished word counts as one edit.
        edits = int(len(text) > len(pattern.word.text))
    else:
        edits = edits_between(
            pattern.code_points, decode_all(text, pattern.room), pattern.most_edits
        )
    if edits == TOO_FAR or live_df(part, number) == 0:
        return
    if found.count == len(found.terms):
        larger = take(arena, NearTerm, 4 * found.count + 64)
        for i in range(found.count):
            larger[i] = found.terms[i]
        found.terms = larger
    term = found.terms[found.count]
    term.text, term.df, term.edits = text, live_df(part, number), edits
    found.count += 1


@step
def _merge(arena: Arena, left: Span[NearTerm], right: Span[NearTerm], adds: bool) -> Span[NearTerm]:
    """Unless `adds`, the terms on the right already have their df over all segments."""
    merged = take(arena, NearTerm, len(left) + len(right))
    count, i, j = 0, 0, 0
    while i < len(left) or j < len(right):
        order = -1 if j == len(right) else 1
        if i < len(left) and j < len(right):
            order = compare_bytes(left[i].text, right[j].text)
        merged[count] = left[i] if order <= 0 else right[j]
        if order == 0:
            merged[count].df = right[j].df + (left[i].df if adds else 0)
            merged[count].edits = min(left[i].edits, right[j].edits)
        i, j, count = i + (order <= 0), j + (order >= 0), count + 1
    return merged[:count]
