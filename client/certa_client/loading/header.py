"""Which line of a CSV file names its columns. DuckDB sniffs the delimiter of each line in question.

DuckDB would pick the header too, but it passes over as many rows as it takes to make the rest
regular, and so drops the top of a file that has one bad row.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from certa_client.files import Files
from certa_client.loading.columns import folded
from certa_client.loading.context import Load
from certa_model.errors import InvalidArgument

# The unit separator, which text does not hold, so that each line is one cell.
_NO_DELIMITER = "\x1f"
_SAMPLE_CHARACTERS = 1 << 16
_MAX_TITLE_ROWS = 20
# Told to skip no line and to ignore those that disagree, the sniffer goes by the first.
_SNIFF = """
    SELECT Delimiter, HasHeader, len([c FOR c IN Columns IF c.type != 'VARCHAR']) > 0
    FROM sniff_csv($path, skip = 0, ignore_errors = true, quote = '', comment = '')
"""


class Row(NamedTuple):
    cells: list[str]
    delimiter: str
    first_line: int
    last_line: int
    # DuckDB's verdict: names above typed values, or values like those below. None if all is text.
    is_header: bool | None = None

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def is_wide(self) -> bool:
        """A title fills no cell but its first."""
        return any(map(str.strip, self.cells[1:]))


def split_rows(
    lines: Iterable[str], skipped: int, delimiter: str, quote: str, strict: bool = False
) -> Iterator[Row]:
    """Yield the rows below `skipped` lines, with their line numbers."""
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(
        islice(lines, skipped, None),
        delimiter=delimiter,
        quotechar=quote or None,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        skipinitialspace=delimiter != " ",
        strict=strict,
    )
    last_line = skipped
    for cells in reader:
        first_line, last_line = last_line + 1, skipped + reader.line_num
        yield Row(cells, delimiter, first_line, last_line)


def find_header(head: list[str], load: Load, sniffer: DuckDBPyConnection) -> Row:
    """Return the header among a file's first lines. Whatever stands above it is a title."""
    known = load.expected.folded_names
    rows: list[Row] = []
    for row in islice(_rows(head, load.files, sniffer), _MAX_TITLE_ROWS):
        if load.files.skip_rows is not None:
            return row
        # One name is too little to pass over a line that has it too.
        names = known.intersection(map(folded, row.cells)).difference(
            folded(above.cells[0]) for above in rows
        )
        if row.is_wide and names and all(row.filled > above.filled for above in rows):
            return row
        rows.append(row)
        if row.is_wide and not known:
            break
    if not rows:
        raise InvalidArgument("the file is empty; it needs at least a header")
    return rows[0] if rows[0].is_wide else _title_or_column(rows, known)


def _title_or_column(rows: list[Row], known: set[str]) -> Row:
    """A first row of one cell is a title, or else the name of the only column."""
    above = list(takewhile(lambda row: not row.is_wide, rows))
    top = next((row for row in above if folded(row.cells[0]) in known), above[0])
    if len(above) == len(rows):
        return top
    wide = rows[len(above)]
    is_set_apart = len(above[-1].cells) > 1 or above[-1].last_line + 1 < wide.first_line
    if wide.is_header:
        return wide
    if folded(top.cells[0]) in known:
        return top
    if is_set_apart or wide.delimiter == "\t":
        return wide
    raise InvalidArgument(
        f"line {top.first_line} may be a title or the name of the only column; pass --skip-rows "
        f"{wide.first_line - 1} for a title, or --skip-rows {top.first_line - 1} for one column"
    )


def _rows(head: list[str], files: Files, sniffer: DuckDBPyConnection) -> Iterator[Row]:
    """Yield each row that is not blank, split as it would be if it were the header."""
    done = files.skip_rows or 0
    while done < len(head):
        delimiter, is_header = _sniff("".join(head[done:]), files.quote, sniffer)
        row = next(split_rows(head, done, files.delimiter or delimiter, files.quote))
        if len(row.cells) == 1:
            row = row._replace(delimiter=files.delimiter or _NO_DELIMITER)
        if row.filled:
            yield row._replace(is_header=is_header)
        done = row.last_line


def _sniff(text: str, quote: str, sniffer: DuckDBPyConnection) -> tuple[str, bool | None]:
    # Quoted text says nothing of the delimiter, and a quote left open would hide it.
    text = re.sub(f"{quote}[^{quote}]*{quote}", "text", text) if quote else text
    with NamedTemporaryFile("w", encoding="utf-8") as sample:
        print(text[:_SAMPLE_CHARACTERS], file=sample, flush=True)
        [found] = sniffer.execute(_SNIFF, {"path": sample.name}).fetchall()
    delimiter, has_header, has_types = found
    return delimiter, has_header if has_types else None
