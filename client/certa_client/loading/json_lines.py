"""JSON Lines. Arrow reads the file twice, a block at a time: for its types, then for its rows."""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from certa_client.loading.cells import TIME_TYPES, TextColumn
from certa_client.loading.columns import merge_schemas
from certa_client.loading.context import Load
from certa_model.errors import InvalidArgument, shown

_Result = TypeVar("_Result")
# Small enough that a block stays in the processor's cache while it is decoded and parsed.
_BLOCK_CHARACTERS = 1 << 20
_LAST_EXACT_FLOAT = 2**53


class JsonLinesFile:
    def __init__(self, path: Path, load: Load) -> None:
        self.path = path
        self.row_count = 0
        self._load = load
        self._raw = pa.schema([])
        self._names: dict[str, str] = {}
        self._strings: dict[str, TextColumn] = {}
        # Arrow rounds these into floats from 2^63 on, or when the column also holds a fraction.
        # Read as uint64, they stay exact or are refused.
        self._long_integers: set[str] = set()
        for first_line, block in self._blocks():
            self._observe(*self._parsed(self._infer, first_line, block))
        self._raw = pa.schema(
            field.with_type(pa.uint64())
            if field.name in self._long_integers and field.type == pa.float64()
            else field
            for field in self._raw
        )

    def schema(self) -> pa.Schema:
        return pa.schema((self._names[field.name], self._type(field)) for field in self._raw)

    def batches(self) -> Iterator[pa.RecordBatch]:
        schema = self.schema()
        for first_line, block in self._blocks():
            table = self._parsed(lambda part: _read(part, self._raw), first_line, block)
            for batch in table.to_batches():
                columns = [
                    self._strings[name].parse(batch[name], field.type)
                    if name in self._strings
                    else batch[name].cast(field.type)
                    for name, field in zip(self._raw.names, schema, strict=True)
                ]
                yield pa.RecordBatch.from_arrays(columns, schema=schema)

    def _type(self, field: pa.Field) -> pa.DataType:
        if field.name in self._strings:
            return self._strings[field.name].decide()
        name = self._names[field.name]
        stated = self._load.stated_type(name)
        if stated is None or pa.types.is_nested(stated):
            return field.type
        # Arrow would cast 5 to true or to a day in 1970. Unless the caller asks for that, the
        # collection gets the values as they are, and refuses those that it would change.
        is_asked = name.casefold() in map(str.casefold, self._load.files.types)
        is_code = pa.types.is_integer(field.type) and pa.types.is_large_string(stated)
        return stated if is_asked or is_code or pa.types.is_null(field.type) else field.type

    def _blocks(self) -> Iterator[tuple[int, str]]:
        first_line = 1
        with self._load.open_text(self.path) as text:
            while block := text.read(_BLOCK_CHARACTERS) + text.readline():
                yield first_line, block
                first_line += block.count("\n")

    def _infer(self, block: str) -> tuple[pa.Table, pa.Schema]:
        table = _read(block, None)
        schema = pa.schema(map(_with_times_as_text, table.schema))
        if not schema.equals(table.schema):
            table = _read(block, schema)
        for field in schema:
            if field.type in (pa.int64(), pa.float64()) and _has_long_integers(
                table, field.name, block
            ):
                self._long_integers.add(field.name)
        return table, merge_schemas([self._raw, schema])

    def _observe(self, table: pa.Table, schema: pa.Schema) -> None:
        if schema.names != self._raw.names:
            self._names = dict(
                zip(schema.names, self._load.expected.spell(schema.names), strict=True)
            )
        self._raw = schema
        for field in table.schema:
            if field.type == pa.string():
                column = self._load.text_column(self._names[field.name], TIME_TYPES)
                column.observe(table[field.name].combine_chunks(), self._locate)
                self._strings[field.name] = column
        self.row_count += len(table)
        self._load.call.report("checking rows", self.row_count)

    def _parsed(self, parse: Callable[[str], _Result], first_line: int, block: str) -> _Result:
        """Parse a block, or name the line at which that first fails."""

        def error_through(last: int) -> str:
            try:
                parse("\n".join(lines[: last + 1]))
            except pa.ArrowException as error:
                return str(error).rpartition(" in row ")[0] or str(error)
            return ""

        try:
            return parse(block)
        except pa.ArrowException:
            lines = block.split("\n")
            last = bisect_left(range(len(lines)), True, key=lambda end: bool(error_through(end)))
            reason = _syntax_fault(lines[last]) or error_through(last)[:300]
            raise InvalidArgument(f"{self.path}, line {first_line + last}: {reason}") from None

    def _locate(self, name: str, value: str) -> str:
        field = next(raw for raw, spelled in self._names.items() if spelled == name)
        with self._load.open_text(self.path) as text:
            for number, line in enumerate(text, 1):
                if line.strip() and json.loads(line).get(field) == value:
                    return f"{self.path}, line {number}, column {shown(name)}"
        return f"{self.path}, column {shown(name)}"


def _read(block: str, schema: pa.Schema | None) -> pa.Table:
    data = block.encode() or b"\n"
    return pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(explicit_schema=schema),
    )


def _syntax_fault(line: str) -> str | None:
    """Say why a line is no JSON object, in plainer words than Arrow's."""
    if line.strip() == "[" or line.lstrip().startswith("[{"):
        return "this is a JSON array; write one object on each line, as `jq -c '.[]'` does"
    constants: list[str] = []
    try:
        is_object = isinstance(json.loads(line.rstrip(), parse_constant=constants.append), dict)
    except (ValueError, RecursionError) as error:
        where = f" at character {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
        return f"the JSON is broken or cut short{where}; each line must hold one whole object"
    if constants:
        return f"{constants[0]} is not JSON; write null"
    return None if is_object else "each line must hold one JSON object"


def _with_times_as_text(field: pa.Field) -> pa.Field:
    """Undo Arrow's guess of timestamps, which it makes from one block alone."""
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_with_times_as_text, field.type)))
    if pa.types.is_list(field.type):
        return field.with_type(pa.list_(_with_times_as_text(field.type.value_field)))
    return field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field


def _has_long_integers(table: pa.Table, name: str, block: str) -> bool:
    if all(abs(end or 0) < _LAST_EXACT_FLOAT for end in pc.min_max(table[name]).as_py().values()):
        return False
    values = (json.loads(line).get(name) for line in block.split("\n") if line.strip())
    return any(type(value) is int and abs(value) > _LAST_EXACT_FLOAT for value in values)
