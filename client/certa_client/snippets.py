"""Short stretches of a hit's text, with the matching words marked."""

import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from typing import Any

from certa_model.checks import check_integer
from certa_model.errors import InvalidArgument, shown
from certa_model.results import Highlight

SNIPPET_CHARACTERS = 160
_ELLIPSIS = "…"
_BETWEEN_ELEMENTS = " | "
# How far a cut moves to fall between words. Scripts without spaces are cut where they stand.
_LONGEST_WORD = 20

Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Snippet:
    """Plain text, and the `(start, end)` of each match in it, in order and apart."""

    text: str
    marks: Sequence[Span] = ()

    def __str__(self) -> str:
        return self.text

    def parts(self) -> Iterator[tuple[str, bool]]:
        """Yield the text in pieces, each with whether it is a match."""
        done = 0
        for start, end in self.marks:
            yield self.text[done:start], False
            yield self.text[start:end], True
            done = end
        yield self.text[done:], False

    def html(self, tag: str = "mark") -> str:
        """Return the text escaped for HTML, with each match inside `tag`."""
        if not (tag.isascii() and tag.isalnum()):
            raise InvalidArgument(f"tag must be the name of an HTML element, not {shown(tag)}")
        return "".join(
            f"<{tag}>{html.escape(part)}</{tag}>" if is_match else html.escape(part)
            for part, is_match in self.parts()
        )


def make_snippet(
    value: str | Sequence[str | None] | None, highlights: Sequence[Highlight], length: int | None
) -> Snippet:
    """Cut about `length` characters from a string, or a list of them, where most matches are."""
    elements = [value] if isinstance(value, str) else [element or "" for element in value or ()]
    text = _BETWEEN_ELEMENTS.join(elements)
    starts = [0, *accumulate(len(element) + len(_BETWEEN_ELEMENTS) for element in elements)]
    marks = _merged([(starts[at] + start, starts[at] + end) for start, end, at in highlights])
    if length is not None:
        check_integer("length", length, 1, 2**31)
    if length is None or len(text) <= length:
        return Snippet(text, marks)
    start, end = _widened(text, _densest(text, marks, length), length)
    lead, tail = _ELLIPSIS * (start > 0), _ELLIPSIS * (end < len(text))
    shift = len(lead) - start
    return Snippet(
        lead + text[start:end] + tail,
        [(max(a, start) + shift, min(b, end) + shift) for a, b in marks if a < end and b > start],
    )


def marked_rows(
    rows: Sequence[dict[str, Any]], highlights: Sequence[Mapping[str, Sequence[Highlight]]]
) -> list[dict[str, Any]]:
    """Put a snippet in place of each highlighted value."""
    return [
        {
            column: make_snippet(value, found[column], SNIPPET_CHARACTERS)
            if found and column in found
            else value
            for column, value in row.items()
        }
        for row, found in zip_longest(rows, highlights[: len(rows)])
    ]


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _densest(text: str, marks: list[Span], length: int) -> Span:
    """Return the first run of marks within `length` that has the most words, then most marks."""
    words = [text[start:end].casefold() for start, end in marks]
    best, best_worth, stop = (0, 0), (0, 0), 0
    for first, (start, _) in enumerate(marks):
        stop = max(stop, first + 1)
        while stop < len(marks) and marks[stop][1] - start <= length:
            stop += 1
        if (worth := (len(set(words[first:stop])), stop - first)) > best_worth:
            best, best_worth = (start, min(marks[stop - 1][1], start + length)), worth
    return best


def _widened(text: str, core: Span, length: int) -> Span:
    """Add context on both sides up to `length`, without cutting through a word."""
    start = max(0, min(core[0] - (length - (core[1] - core[0])) // 2, len(text) - length))
    if core[1] <= length:
        # A text reads best from its beginning.
        start = 0
    end = start + length
    if start > 0 and (space := text.find(" ", start - 1, min(core[0], start + _LONGEST_WORD))) >= 0:
        start = space + 1
    earliest_end = max(core[1], end - _LONGEST_WORD, start + 1)
    if end < len(text) and (space := text.rfind(" ", earliest_end, end + 1)) >= 0:
        end = space
    return start, end
