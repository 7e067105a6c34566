"""A term's statistics over the live rows of every segment."""

from certa_core.native.compiler import inline, step
from certa_core.native.layout import i32
from certa_core.native.memory import Arena, take
from certa_core.text.index.dictionary import find_term, hash_text, posting_count
from certa_core.text.opened import Field, Part
from certa_core.text.query.clause import Term


@inline
def live_df(part: Part, number: int) -> int:
    deleted = part.deleted_df[number] if len(part.deleted_df) else 0
    return posting_count(part.index, number) - deleted


@step
def look_up(arena: Arena, field: Field, term: Term) -> None:
    """Set a term's `numbers` and `df` from its text."""
    hashed = hash_text(term.text, 0, len(term.text))
    term.numbers, term.df = take(arena, i32, len(field.parts)), 0
    for segment in range(len(field.parts)):
        part = field.parts[segment]
        number = find_term(part.index, term.text, hashed) if part.has_words else -1
        df = live_df(part, number) if number >= 0 else 0
        term.numbers[segment] = number if df else -1
        term.df += df
    for whole in field.shared:
        number = find_term(whole.index, term.text, hashed)
        term.df = live_df(whole, number) if number >= 0 else 0
