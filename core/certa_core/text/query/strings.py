"""Reads what people type in a search box. Whatever is not an operator is text, never an error."""

import re
from collections.abc import Mapping
from dataclasses import fields as fields_of
from functools import lru_cache
from typing import Any

from certa_core.snapshot import Snapshot
from certa_model import limits
from certa_model.errors import InvalidArgument
from certa_model.indexes import TextIndex
from certa_model.queries import Bool, Boost, Match, MultiMatch, Phrase

# Phones and word processors type curly quotes.
_MAY_HAVE_OPERATORS = re.compile(r'[-+"“”„:~*]')
_WORD_CHARACTER = re.compile(r"[^\W_]")
_SUFFIX = re.compile(r"(?<=[^\s~*])(?:(\*)|~([0-9]?))[.,;!?)]*\Z")


def parsed(snapshot: Snapshot, query: Any) -> Any:
    """Return the query that a plain string stands for, and anything else as it is."""
    if type(query) is str and len(query) <= limits.MAX_QUERY_CHARACTERS:
        return _parse(query, _text_indexes(snapshot))
    return query


def spelled_out(snapshot: Snapshot, query: Any) -> Any:
    """Rewrite a checked query without plain strings, and without subclasses of what it holds."""
    if isinstance(query, str):
        return _parse(query, _text_indexes(snapshot))
    if isinstance(query, Boost):
        positive, negative = (spelled_out(snapshot, q) for q in (query.positive, query.negative))
        return Boost(positive, negative, query.negative_boost)
    if isinstance(query, Bool):
        must, should, must_not = (
            [spelled_out(snapshot, clause) for clause in clauses]
            for clauses in (query.must, query.should, query.must_not)
        )
        return Bool(must, should, must_not, query.minimum_should_match)
    if type(query) in (Match, Phrase) or (
        type(query) is MultiMatch and type(query.fields) in (dict, list, tuple)
    ):
        return query
    kind = next(kind for kind in (Match, Phrase, MultiMatch) if isinstance(query, kind))
    options = {field.name: getattr(query, field.name) for field in fields_of(kind)}
    if kind is MultiMatch:
        options["fields"] = dict(query.field_boosts)
    return kind(**options)


def _text_indexes(snapshot: Snapshot) -> Mapping[str, TextIndex]:
    indexes: dict[str, TextIndex] | None = snapshot.derived.get(_text_indexes)
    if indexes is None:
        every = snapshot.indexes.items()
        indexes = {name: index for name, index in every if isinstance(index, TextIndex)}
        snapshot.derived[_text_indexes] = indexes
    if not indexes:
        raise InvalidArgument(
            "a plain string searches every text index, and this collection has none; "
            "make one with create_index(TextIndex(column))"
        )
    return indexes


def _parse(text: str, indexes: Mapping[str, TextIndex]) -> Any:
    if not _MAY_HAVE_OPERATORS.search(text):
        return _words(text, list(indexes))
    clauses: dict[str, list[Any]] = {"+": [], "": [], "-": []}
    plain = []
    for token in _tokens(tuple(indexes)).finditer(text):
        sign, field, phrase, slop, word = token.groups("")
        if not _WORD_CHARACTER.search(phrase or word):
            continue
        fields = [field] if field else list(indexes)
        if phrase:
            clauses[sign].append(_phrase(phrase, int(slop or 0), fields, indexes))
        elif (suffix := _SUFFIX.search(word)) or sign or field:
            clauses[sign].append(_marked_word(word, suffix, fields))
        else:
            plain.append(word)
    if plain or not any(clauses.values()):
        clauses[""].insert(0, _words(" ".join(plain), list(indexes)))
    wanted = clauses["+"] + clauses[""]
    if len(wanted) == 1 and not clauses["-"]:
        return wanted[0]
    return Bool(clauses["+"], clauses[""], clauses["-"])


@lru_cache(maxsize=64)
def _tokens(fields: tuple[str, ...]) -> re.Pattern[str]:
    names = "|".join(map(re.escape, sorted(fields, key=len, reverse=True)))
    phrase = r'["“”„]([^"“”„]*+)["“”](?:~([0-9]{1,3})(?![0-9]))?'
    sign = r'(?:(?<!\S)([-+])(?=[\w"“„]))?'
    # A word stops at the opening quote of `("block max")`, but not at the inch mark of `5"`.
    word = r'(\S(?:[^\s"“„]|(?<=\w)"|["“„](?=\s|\Z))*+)'
    return re.compile(rf"{sign}(?:({names}):(?=\S))?(?:{phrase}|{word})")


def _words(text: str, fields: list[str], **options: Any) -> Match | MultiMatch:
    return (
        Match(text, fields[0], **options)
        if len(fields) == 1
        else MultiMatch(text, fields, **options)
    )


def _marked_word(word: str, suffix: re.Match[str] | None, fields: list[str]) -> Match | MultiMatch:
    """What was typed as one word, such as `+e-mail`, needs all of its parts."""
    if suffix is None:
        return _words(word, fields, operator="and")
    stem, (star, edits) = word[: suffix.start()], suffix.groups()
    if star:
        return _words(stem, fields, operator="and", prefix=True)
    return _words(stem, fields, operator="and", fuzziness=min(int(edits), 2) if edits else "auto")


def _phrase(text: str, slop: int, fields: list[str], indexes: Mapping[str, TextIndex]) -> Any:
    phrases = [Phrase(text, field, slop) for field in fields if indexes[field].positions]
    if not phrases:
        return _words(text, fields, operator="and")
    return phrases[0] if len(phrases) == 1 else Bool(should=phrases)
