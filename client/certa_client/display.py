"""Rows as tables for a terminal or a notebook. Stored text never acts as markup or control."""

import html
import io
import re
import shutil
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from certa_client.snippets import SNIPPET_CHARACTERS, Snippet, make_snippet

if TYPE_CHECKING:
    from rich.table import Table
    from rich.text import Text

Rows = Sequence[Mapping[str, Any]]

# Control codes, line separators, the marks that reverse the direction of text, and surrogates.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Text that is wrapped any narrower is hard to read.
_NARROWEST_COLUMN = 30


def printable(text: str) -> str:
    """Show line breaks and tabs as spaces, and spell out what a terminal would act on."""
    return UNPRINTABLE.sub(lambda code: " " if code[0] in "\t\r\n" else ascii(code[0])[1:-1], text)


def as_table(rows: Rows, width: int) -> Table:
    """Lay rows out in columns, or one below the other if `width` would squeeze them too much."""
    from rich import box
    from rich.table import Table

    cells = [{name: _styled(_cell(name, value)) for name, value in row.items()} for row in rows]
    widths = (max(len(name), *(row[name].cell_len for row in cells)) for name in rows[0])
    if sum(min(needed, _NARROWEST_COLUMN) + 2 for needed in widths) > width:
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim", overflow="fold")
        table.add_column(overflow="fold")
        for row in cells:
            for name, cell in row.items():
                table.add_row(_styled(Snippet(name)), cell)
            table.add_row()
        return table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, value in rows[0].items():
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        table.add_column(
            _styled(Snippet(column)),
            justify="right" if is_number else "left",
            no_wrap=is_number,
            overflow="fold",
        )
    for row in cells:
        table.add_row(*row.values())
    return table


def as_text(rows: Rows, count: int) -> str:
    from rich.console import Console

    text = io.StringIO()
    if rows:
        width = shutil.get_terminal_size((120, 24)).columns
        Console(file=text, width=width, color_system=None, force_jupyter=False).print(
            as_table(rows, width)
        )
    return text.getvalue() + _caption(rows, count)


def as_html(rows: Rows, count: int) -> str:
    header = "".join(f"<th>{html.escape(column)}</th>" for column in (rows[0] if rows else ()))
    body = "".join(
        "<tr>" + "".join(f"<td>{_cell(*item).html()}</td>" for item in row.items()) + "</tr>"
        for row in rows
    )
    return (
        f"<table><caption>{_caption(rows, count)}</caption>"
        f"<thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>"
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def _caption(rows: Rows, count: int) -> str:
    return counted(count, "hit") + (f", the first {len(rows)} shown" if len(rows) < count else "")


def _cell(column: str, value: object) -> Snippet:
    if isinstance(value, Snippet):
        return value
    if column in ("_score", "_distance"):
        return Snippet(f"{value:.4f}")
    return make_snippet("" if value is None else str(value), (), SNIPPET_CHARACTERS)


def _styled(snippet: Snippet) -> Text:
    from rich.text import Text

    parts = snippet.parts()
    return Text.assemble(*((printable(part), "bold red" * is_match) for part, is_match in parts))
