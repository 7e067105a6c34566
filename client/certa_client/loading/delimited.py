"""CSV and TSV. DuckDB sniffs the delimiter and splits the rows, strictly: none is ever dropped."""

import csv
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import chain, islice
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from certa_client.display import counted
from certa_client.loading.cells import CELL_TYPES
from certa_client.loading.context import Load
from certa_model.errors import InvalidArgument, shown

_SAMPLE_LINES = 200
_MAX_SAMPLE_CHARACTERS = 4 << 20
_MAX_TITLE_ROWS = 20
# DuckDB keeps all that it has read until it meets its memory limit, yet needs one batch at once.
_BATCH_ROWS = 2_048
_FIRST_MEMORY_LIMIT_MIB = 256
_MAX_ROW_BYTES = 32 << 20
# Lines of spaces alone count as rejects too, which is why one is not enough.
_MAX_REJECTS = 100_000

# DuckDB says nothing if the file ends inside quotes, so a last row shows that it came to the end.
_END = "certa-end-of-rows-5f0c1e"
_UNCLOSED = "a quoted field is not closed; pass --quote '' if quotes are plain text here"

_SNIFF = """
    SELECT Delimiter, len(Columns) FROM sniff_csv($path, quote = $quote, escape = $quote,
        comment = '', all_varchar = true, max_line_size = $row_bytes, buffer_size = $row_bytes, {})
"""
# What the sniffer may overlook, least first. Given much leeway it takes the commas in prose for
# delimiters, and given none it takes a file with a title or a broken row for a single column.
_EVERY_LINE = "skip = 0"
_FIRST_LINE = "skip = 0, ignore_errors = true"
_BELOW_A_TITLE = "header = true"
_RAGGED = "null_padding = true, strict_mode = false"
_FIRST_REJECT = r"""
    SELECT line_byte_position, csv_line, error_type, error_message FROM reject_errors
    WHERE NOT regexp_full_match(csv_line, $blank)
        OR (SELECT count(*) FROM reject_errors) >= $rejects
    ORDER BY line_byte_position LIMIT 1
"""


class DelimitedFile:
    def __init__(self, path: Path, load: Load) -> None:
        self.path = path
        self._load = load
        self._quote = load.files.quote
        # DuckDB reads a plain copy of the rows: it knows few compressions and no mixed line ends.
        self._body = load.scratch_file()
        with load.open_text(path) as text, self._body.open("w", encoding="utf-8") as body:
            head = list(islice(text, load.files.skip_rows or 0))
            sample = self._read_sample(text, head)
            self._delimiter = load.files.delimiter or self._sniff(sample, head)
            header, self._header_line = self._find_header(head)
            body.writelines(head[self._header_line :])
            shutil.copyfileobj(text, body, 1 << 20)
            body.write(f"\n{self._delimiter.join([_END] * len(header))}\n")
        self._width = len(header)
        # pandas leaves the index that it writes unnamed.
        header[0] = header[0].strip() or "column_1"
        named = [place for place, name in enumerate(header) if name.strip()]
        names = load.expected.spell([header[place].strip() for place in named])
        self._places = dict(zip(names, named, strict=True))
        self._columns = {name: load.text_column(name, CELL_TYPES) for name in names}
        self._memory_limit_mib = _FIRST_MEMORY_LIMIT_MIB
        while not self._check_rows():
            self._memory_limit_mib *= 2

    def schema(self) -> pa.Schema:
        return pa.schema((name, column.decide()) for name, column in self._columns.items())

    def batches(self) -> Iterator[pa.RecordBatch]:
        schema = self.schema()
        for cells in self._cells():
            columns = [
                self._columns[field.name].parse(cells[self._places[field.name]], field.type)
                for field in schema
            ]
            yield pa.RecordBatch.from_arrays(columns, schema=schema)

    def _read_sample(self, text: Iterator[str], head: list[str]) -> str:
        """Add some lines to `head`, and return them. A cut inside quotes would mislead DuckDB."""
        first, size, quotes = len(head), 0, 0
        end = first
        for line in text:
            head.append(line)
            size += len(line)
            quotes += line.count(self._quote) if self._quote else 0
            if size > _MAX_SAMPLE_CHARACTERS:
                return "".join(head[first:end])
            if quotes % 2 == 0 and (end := len(head)) >= first + _SAMPLE_LINES:
                break
        return "".join(head[first:])

    def _sniff(self, text: str, head: list[str]) -> str:
        sample = self._load.scratch_file()
        sample.write_text(text, encoding="utf-8")
        with _duckdb() as connection:

            def delimiter(leeway: str, quote: str = self._quote) -> str | None:
                given = {"path": str(sample), "quote": quote, "row_bytes": _MAX_ROW_BYTES}
                with suppress(duckdb.InvalidInputException):
                    [(found, width)] = connection.execute(_SNIFF.format(leeway), given).fetchall()
                    return str(found) if width > 1 else None
                return None

            if every_line := delimiter(_EVERY_LINE):
                return every_line
            top, below = delimiter(_FIRST_LINE), delimiter(_BELOW_A_TITLE)
            if top and below and top != below:
                # A mark that the header lacks is the title's own punctuation.
                self._delimiter = below
                return top if top in "".join(self._find_header(head)[0]) else below
            # An unclosed quote hides the delimiter; without quotes it shows again.
            return top or below or delimiter(_RAGGED) or delimiter(_FIRST_LINE, "") or ","

    def _find_header(self, head: list[str]) -> tuple[list[str], int]:
        """Return the header and its last line. A title fills no cell but its first."""
        skipped = self._load.files.skip_rows
        rows = [
            (cells, (skipped or 0) + last_line)
            for cells, last_line in islice(self._records(iter(head[skipped:])), _MAX_TITLE_ROWS)
            if any(map(str.strip, cells))
        ]
        if not rows:
            raise InvalidArgument("the file is empty; it needs at least a header")
        if skipped is not None:
            return rows[0]
        # The last row is no header, or all the rows above it would be dropped as a title.
        header, line = next((row for row in rows[:-1] if any(map(str.strip, row[0][1:]))), rows[0])
        if header[0].strip().isdecimal():
            raise InvalidArgument(
                f"{self.path}, line {line}: this looks like a row, not a header; add a line of "
                f"column names, or pass --skip-rows {line - 1} if it is one"
            )
        return header, line

    def _records(self, lines: Iterator[str]) -> Iterator[tuple[list[str], int]]:
        """Yield each row with its last line, which DuckDB does not tell."""
        csv.field_size_limit(2**31 - 1)
        reader = csv.reader(
            lines,
            delimiter=self._delimiter,
            quotechar=self._quote or None,
            quoting=csv.QUOTE_MINIMAL if self._quote else csv.QUOTE_NONE,
            skipinitialspace=self._delimiter != " ",
        )
        return ((cells, reader.line_num) for cells in reader)

    def _cells(self) -> Iterator[list[pa.Array]]:
        """Yield the columns of each batch as text, without padding or blank rows."""
        with _duckdb() as connection:
            connection.execute(f"SET memory_limit = '{self._memory_limit_mib}MiB'")
            rows = connection.read_csv(
                str(self._body),
                columns={f"c{place}": "VARCHAR" for place in range(self._width)},
                delimiter=self._delimiter,
                quotechar=self._quote,
                escapechar=self._quote,
                lineterminator=duckdb.CSVLineTerminator.LINE_FEED,
                auto_detect=False,
                header=False,
                hive_partitioning=False,
                max_line_size=_MAX_ROW_BYTES,
                buffer_size=_MAX_ROW_BYTES,
                parallel=False,
                store_rejects=True,
                rejects_limit=_MAX_REJECTS,
            )
            has_ended = False
            for batch in rows.to_arrow_reader(_BATCH_ROWS):
                if has_ended := batch[0][-1].as_py() == _END:
                    batch = batch[:-1]
                yield _without_blank_rows([_trimmed(column) for column in batch.columns])
            blank = {"blank": rf"[\s\x{{{ord(self._delimiter):x}}}]*", "rejects": _MAX_REJECTS}
            if reject := connection.execute(_FIRST_REJECT, blank).fetchone():
                raise InvalidArgument(self._explain(*reject))
        if not has_ended:
            line = self._first_line(lambda cells: _END in cells[-1])
            raise InvalidArgument(f"{self.path}, line {line}: {_UNCLOSED}")

    def _check_rows(self) -> bool:
        """Observe every row, unless they are too long for the memory limit."""
        self.row_count = 0
        try:
            for cells in self._cells():
                self._observe(cells)
        except (InvalidArgument, OSError) as error:
            could_hold_all = self._memory_limit_mib << 20 > 4 * self._body.stat().st_size + (
                1 << 28
            )
            if could_hold_all or not str(error).startswith("Out of Memory Error"):
                raise
            return False
        return True

    def _observe(self, cells: list[pa.Array]) -> None:
        for place in sorted(set(range(self._width)) - set(self._places.values())):
            if cells[place].null_count < len(cells[place]):
                raise InvalidArgument(
                    f"{self.path}, line {self._header_line}: column {place + 1} has values but no "
                    "name; name it, or pass --skip-rows if the header is further down"
                )
        key = self._load.expected.key
        if key in self._places and cells[self._places[key]].null_count:
            raise InvalidArgument(f"{self._locate(key, '')}: the key is empty")
        for name, column in self._columns.items():
            column.observe(cells[self._places[name]], self._locate, self._delimiter == ";")
        self.row_count += len(cells[0])
        self._load.call.report("checking rows", self.row_count)

    def _locate(self, name: str, value: str) -> str:
        place = self._places[name]
        line = self._first_line(lambda cells: place < len(cells) and cells[place].strip() == value)
        return f"{self.path}, line {line}, column {shown(name)}"

    def _first_line(self, is_sought: Callable[[list[str]], bool]) -> int:
        line = 1
        with self._body.open(encoding="utf-8") as body, suppress(csv.Error):
            for cells, last_line in self._records(body):
                if any(map(str.strip, cells)) and is_sought(cells):
                    break
                line = last_line + 1
        return self._header_line + line

    def _explain(self, position: int, text: str, kind: str, message: str) -> str:
        """Find the row that DuckDB rejected, and say what is wrong with it."""
        start = position - 1 + len(text) - len(text.lstrip("\n"))
        line = self._header_line + 1
        cells: list[str] = []
        with self._body.open("rb") as body:
            for row in body:
                if (start := start - len(row)) < 0:
                    cells, _ = next(self._records(map(bytes.decode, chain([row], body))))
                    break
                line += 1
        if kind == "UNQUOTED VALUE":
            message = _UNCLOSED
        elif len(cells) != self._width:
            message = (
                f"the row has {counted(len(cells), 'field')}, but the header on line "
                f"{self._header_line} has {self._width}; correct or quote the row, or pass "
                "--delimiter or --skip-rows"
            )
        if sum(len(cell.encode()) + 1 for cell in cells) > _MAX_ROW_BYTES:
            message = f"the row is over the limit of {_MAX_ROW_BYTES >> 20} MiB, or {_UNCLOSED}"
        return f"{self.path}, line {line}: {message[:300]}"


def _without_blank_rows(columns: list[pa.Array]) -> list[pa.Array]:
    if not all(column.null_count for column in columns):
        return columns
    is_filled = reduce(pc.or_, (column.is_valid() for column in columns))
    return [column.filter(is_filled) for column in columns]


def _trimmed(cells: pa.Array) -> pa.Array:
    cells = pc.ascii_trim(cells, " ")
    is_empty = pc.equal(cells, "")
    return pc.if_else(is_empty, None, cells) if is_empty.true_count else cells


@contextmanager
def _duckdb() -> Iterator[duckdb.DuckDBPyConnection]:
    # One thread keeps few buffers, and reading a file must never download an extension.
    try:
        with duckdb.connect(
            config={"threads": 1, "autoinstall_known_extensions": False, "temp_directory": ""}
        ) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection
    except duckdb.Error as error:
        raise InvalidArgument(str(error).partition("\n")[0][:300]) from None
