"""Parts a query into its texts and its outline: all else that it holds, as a key for its plan.

Checking and planning a query take longer than most searches, and most queries have an outline that
has been seen before. So nothing here is checked: a malformed query has an unknown outline, or none.
"""

from collections.abc import Callable, Hashable
from dataclasses import fields
from operator import attrgetter
from typing import Any

from certa_core.text.analysis.analyzer import count_words
from certa_model.limits import MAX_CLAUSES, MAX_QUERY_CHARACTERS
from certa_model.queries import Bool, Boost, Match, MultiMatch, Phrase

_match_options, _phrase_options, _multi_options = (
    attrgetter(*(field.name for field in fields(kind) if field.name not in ("text", "fields")))
    for kind in (Match, Phrase, MultiMatch)
)


def _multi_outline(query: MultiMatch) -> Hashable:
    names = query.fields
    if type(names) not in (dict, list, tuple):
        raise KeyError
    # Each word of combined fields is a clause.
    words = query.combined and count_words(query.text[:MAX_QUERY_CHARACTERS])
    listed = tuple(names.items() if type(names) is dict else names)
    return listed, type(names), words, _multi_options(query)


WORD_OUTLINES: dict[type, Callable[[Any], Hashable]] = {
    Match: _match_options,
    Phrase: _phrase_options,
    MultiMatch: _multi_outline,
}


def outline_and_texts(query: Any) -> tuple[Hashable, list[str]]:
    """Raise KeyError for a clause of any other class, plain strings included."""
    if word_outline := WORD_OUTLINES.get(type(query)):
        return word_outline(query), [query.text]
    parts: list[Hashable] = []
    texts, waiting = [], [query]
    for _ in range(MAX_CLAUSES + 1):
        clause = waiting.pop()
        kind = type(clause)
        if kind is Bool:
            must, should, must_not = clause.must, clause.should, clause.must_not
            parts.append((len(must), len(should), len(must_not), clause.minimum_should_match))
            waiting += must
            waiting += should
            waiting += must_not
        elif kind is Boost:
            parts.append((clause.negative_boost,))
            waiting += clause.positive, clause.negative
        else:
            parts.append(WORD_OUTLINES[kind](clause))
            texts.append(clause.text)
        if not waiting:
            texts.reverse()
            return tuple(parts), texts
    raise KeyError
