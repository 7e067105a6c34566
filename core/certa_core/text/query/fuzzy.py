"""Expands the words of a clause under one budget, once for all segments."""

from certa_core.native.compiler import inline, step
from certa_core.native.deadline import should_stop
from certa_core.native.layout import Span, i64
from certa_core.native.memory import Arena, compare_bytes, take
from certa_core.text.query.clause import Clause, Term, Word
from certa_core.text.query.near_terms import ALL_TERMS, NearTerm, near_terms
from certa_core.text.query.statistics import look_up
from certa_model.call import Call


@step
def expand(arena: Arena, clause: Clause, call: Call) -> None:
    """Give each word its terms. The words are still in the order in which they were typed."""
    node, words = clause.node, clause.words
    remaining = node.max_expansions
    for word in words:
        room = remaining if node.lexicographic else node.max_expansions
        word.terms = take(arena, Term, 0 if should_stop(call) else room)
        if len(word.terms):
            mark = arena.used
            most = room if node.lexicographic else ALL_TERMS
            _choose(word, near_terms(arena, clause.field, node, word, most), node.lexicographic)
            arena.used = mark
        remaining -= len(word.terms)
    if not node.lexicographic:
        _share_budget(arena, words, node.max_expansions)
    for word in words:
        for term in word.terms:
            look_up(arena, clause.field, term)


@inline
def _closeness(edits: int, df: int) -> int:
    """Return a number that is lower for the closer of two terms."""
    return (edits << 48) - df


@step
def _choose(word: Word, candidates: Span[NearTerm], lexicographic: bool) -> None:
    """Keep as many of the first candidates in the given order as the word has room for."""
    terms, count = word.terms, 0
    for candidate in candidates:
        at = count
        closeness = _closeness(candidate.edits, candidate.df)
        while (
            not lexicographic
            and at
            and closeness < _closeness(terms[at - 1].edits, terms[at - 1].df)
        ):
            at -= 1
            if at + 1 < len(terms):
                terms[at + 1] = terms[at]
        if at < len(terms):
            terms[at].text, terms[at].df, terms[at].edits = (
                candidate.text,
                candidate.df,
                candidate.edits,
            )
            count = min(count + 1, len(terms))
    word.terms = terms[:count]


@inline
def _is_closer(term: Term, other: Term) -> bool:
    ahead = _closeness(other.edits, other.df) - _closeness(term.edits, term.df)
    return ahead > 0 or (ahead == 0 and compare_bytes(term.text, other.text) < 0)


@step
def _share_budget(arena: Arena, words: Span[Word], budget: int) -> None:
    """Every word keeps its closest term. What is left goes to the closest of all the others."""
    kept = take(arena, i64, len(words))
    for i in range(len(words)):
        kept[i] = min(1, len(words[i].terms))
        budget -= kept[i]
    for _ in range(budget):
        best = -1
        for i in range(len(words)):
            if kept[i] < len(words[i].terms) and (
                best < 0 or _is_closer(words[i].terms[kept[i]], words[best].terms[kept[best]])
            ):
                best = i
        if best < 0:
            break
        kept[best] += 1
    for i in range(len(words)):
        words[i].terms = words[i].terms[: kept[i]]
