"""CSV and TSV. DuckDB splits the rows into text cells, strictly: none is ever dropped."""

import csv
import shutil
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from tempfile import NamedTemporaryFile
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from certa_client.display import counted
from certa_client.loading.columns import folded
from certa_client.loading.header import Row, find_header, split_rows
from certa_client.loading.text_file import TextFile
from certa_model.errors import InvalidArgument, shown

# One thread keeps few buffers, and reading a file must never download an extension.
_SETTINGS: dict[str, Any] = {
    "threads": 1,
    "autoinstall_known_extensions": False,
    "temp_directory": "",
}
_HEAD_LINES = 100
# DuckDB keeps all that it has read until it meets its memory limit, yet needs one batch at once.
_BATCH_ROWS = 2_048
_MEMORY_LIMITS_MIB = (256, 1_024, 4_096, 16_384)
_MAX_ROW_BYTES = 32 << 20
# DuckDB says nothing if the file ends inside quotes, so a last row shows that it came to the end.
# It is also the only text read as null, which tells a short row's missing cells from empty ones.
_END = "certa-end-of-rows-5f0c1e"
_UNCLOSED = "a quoted field is not closed; pass --quote '' if quotes are plain text here"


class DelimitedFile(TextFile):
    def _tables(self) -> Iterator[pa.Table]:
        # DuckDB reads a plain copy of the rows: it knows few compressions and no mixed line ends.
        with (
            NamedTemporaryFile("w", encoding="utf-8", prefix="certa-load-") as copy,
            duckdb.connect(config=_SETTINGS) as connection,
        ):
            connection.execute("SET enable_progress_bar = false")
            with self._load.open_text(self.path) as text:
                head = list(islice(text, (self._load.files.skip_rows or 0) + _HEAD_LINES))
                self._take_header(find_header(head, self._load, connection))
                copy.writelines(head[self._header.last_line :])
                shutil.copyfileobj(text, copy, 1 << 20)
            print(f"\n{_END}", file=copy, flush=True)
            has_ended = False
            for batch in self._split(copy.name, connection):
                has_ended = not batch[0][-1].is_valid
                yield self._table(batch[:-1] if has_ended else batch)
        if not has_ended:
            raise self._refusal(_UNCLOSED)

    def _take_header(self, header: Row) -> None:
        self._header, self.delimiter = header, header.delimiter
        cells = [cell.strip() for cell in header.cells]
        is_known = not self._load.expected.folded_names.isdisjoint(map(folded, cells))
        # DuckDB sees no type in 007, and takes an empty name for a missing value.
        is_row = cells[0].isdecimal() or (cells[0] and header.is_header is False)
        if is_row and not is_known and self._load.files.skip_rows is None:
            raise InvalidArgument(
                f"{self.path}, line {header.first_line}: this looks like a row; add a line "
                f"of column names, or pass --skip-rows {header.first_line - 1} if it is one"
            )
        # pandas leaves the index that it writes unnamed.
        cells[0] = cells[0] or "column_1"
        named = [place for place, name in enumerate(cells) if name]
        names = self._load.expected.spell([cells[place] for place in named])
        self._places = dict(zip(names, named, strict=True))

    def _split(self, copy: str, connection: duckdb.DuckDBPyConnection) -> Iterator[pa.RecordBatch]:
        done = 0
        for limit in _MEMORY_LIMITS_MIB:
            try:
                connection.execute(f"SET memory_limit = '{limit}MiB'")
                rows = connection.read_csv(
                    copy,
                    columns={f"c{n}": "VARCHAR" for n in range(len(self._header.cells) + 1)},
                    delimiter=self.delimiter,
                    quotechar=self._load.files.quote,
                    escapechar=self._load.files.quote,
                    lineterminator=duckdb.CSVLineTerminator.LINE_FEED,
                    auto_detect=False,
                    header=False,
                    hive_partitioning=False,
                    max_line_size=_MAX_ROW_BYTES,
                    buffer_size=_MAX_ROW_BYTES,
                    # The parallel reader guesses where rows start, even within quotes.
                    parallel=False,
                    # Blank rows are short, and a spare column takes a delimiter at the end.
                    null_padding=True,
                    na_values=[_END],
                )
                for batch in islice(rows.to_arrow_reader(_BATCH_ROWS), done, None):
                    done += 1
                    yield batch
                return
            except (duckdb.Error, OSError) as error:
                fault = str(error)
                if not fault.startswith("Out of Memory Error"):
                    break
        raise self._refusal(fault.partition("\n")[0][:300])

    def _table(self, batch: pa.RecordBatch) -> pa.Table:
        """Return the named columns, without padding or blank rows."""
        cells = [_trimmed(column) for column in batch.columns]
        if all(column.null_count for column in cells):
            is_filled = reduce(pc.or_, (column.is_valid() for column in cells))
            batch, cells = batch.filter(is_filled), [column.filter(is_filled) for column in cells]
        if batch.columns[-2].null_count or cells.pop().null_count < len(batch):
            raise self._refusal("a row has too few or too many fields")
        for place in sorted(set(range(len(cells))) - set(self._places.values())):
            if cells[place].null_count < len(batch):
                raise InvalidArgument(
                    f"{self.path}, line {self._header.first_line}: column {place + 1} has values "
                    "but no name; name it, or pass --skip-rows if the header is further down"
                )
        table = pa.table({name: cells[place] for name, place in self._places.items()})
        if (key := self._load.expected.key) in self._places and table[key].null_count:
            raise InvalidArgument(f"{self._locate(key, '')}: the key is empty")
        return table

    def _locate(self, name: str, value: str) -> str:
        place = self._places[name]
        rows = (row for row in self._rows() if row.filled and place < len(row.cells))
        line = next((row.first_line for row in rows if row.cells[place].strip(" ") == value), "?")
        return f"{self.path}, line {line}, column {shown(name)}"

    def _refusal(self, fault: str) -> InvalidArgument:
        """Name the first malformed row, whose line DuckDB does not tell."""
        width, line = len(self._header.cells), self._header.last_line + 1
        try:
            for row in self._rows(strict=True):
                is_long = len(row.cells) > width + 1 or "".join(row.cells[width:]).strip()
                if is_long or (row.filled and len(row.cells) < width):
                    return InvalidArgument(
                        f"{self.path}, line {line}: the row has {counted(len(row.cells), 'field')}"
                        f", but the header on line {self._header.first_line} has {width}; correct "
                        "or quote the row, or pass --delimiter or --skip-rows"
                    )
                if sum(len(cell.encode()) + 1 for cell in row.cells) > _MAX_ROW_BYTES:
                    limit = f"the limit of {_MAX_ROW_BYTES >> 20} MiB"
                    return InvalidArgument(f"{self.path}, line {line}: the row is over {limit}")
                line = row.last_line + 1
        except csv.Error:
            return InvalidArgument(f"{self.path}, line {line}: {_UNCLOSED}")
        return InvalidArgument(fault)

    def _rows(self, strict: bool = False) -> Iterator[Row]:
        with self._load.open_text(self.path) as text:
            header = self._header
            yield from split_rows(
                text, header.last_line, header.delimiter, self._load.files.quote, strict
            )


def _trimmed(cells: pa.Array) -> pa.Array:
    cells = pc.ascii_trim(cells, " ")
    is_empty = pc.equal(cells, "")
    return pc.if_else(is_empty, None, cells) if is_empty.true_count else cells
