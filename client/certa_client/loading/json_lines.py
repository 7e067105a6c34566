"""JSON Lines. Arrow reads a block at a time, since its own stream fixes types by the first."""

import json
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from certa_client.loading.cells import asked_type
from certa_client.loading.columns import folded, merge_schemas
from certa_client.loading.text_file import TextFile
from certa_client.loading.values import table_of_rows
from certa_model.errors import InvalidArgument, shown

# Small enough that a block stays in the processor's cache while it is decoded and parsed.
_BLOCK_CHARACTERS = 1 << 20
_LAST_EXACT_FLOAT = 2**53
_FAULTS = (pa.ArrowException, InvalidArgument, ValueError, AttributeError, RecursionError)


class JsonLinesFile(TextFile):
    def _tables(self) -> Iterator[pa.Table]:
        first_line, self._schema = 1, pa.schema([])
        with self._load.open_text(self.path) as text:
            while block := text.read(_BLOCK_CHARACTERS) + text.readline():
                try:
                    table, self._schema = self._parse(block)
                except _FAULTS:
                    raise self._refusal(block.split("\n"), first_line) from None
                yield table.rename_columns(self._load.expected.spell(table.column_names))
                first_line += block.count("\n")

    def _locate(self, name: str, value: str) -> str:
        with self._load.open_text(self.path) as text:
            for number, line in enumerate(text, 1):
                for field, given in json.loads(line.strip() or "{}").items():
                    if given == value and folded(field) == folded(name):
                        return f"{self.path}, line {number}, column {shown(name)}"
        return f"{self.path}, column {shown(name)}"

    def _parse(self, block: str) -> tuple[pa.Table, pa.Schema]:
        """Return a block's rows, and the types that hold them and all before them."""
        if "string" in self._load.files.types.values():
            block = "\n".join(json.dumps(self._with_asked_strings(row)) for row in _objects(block))
        table = _read(block, None)
        as_text = pa.schema(map(_with_times_as_text, table.schema))
        if any(map(_may_be_rounded, table.columns)):
            table = table_of_rows(_objects(block))
        elif as_text != table.schema:
            table = _read(block, as_text)
        return table, merge_schemas([self._schema, table.schema])

    def _with_asked_strings(self, row: dict[str, Any]) -> dict[str, Any]:
        """Arrow refuses a column of numbers and strings, even when told that it is text."""
        return row | {
            name: json.dumps(value, ensure_ascii=False)
            for name, value in row.items()
            if not isinstance(value, str | None) and asked_type(self._load.files, name) == "string"
        }

    def _refusal(self, lines: list[str], first_line: int) -> InvalidArgument:
        """Name the line at which a block first fails."""

        def fault_through(last: int) -> str:
            try:
                self._parse("\n".join(lines[: last + 1]))
            except _FAULTS as error:
                return str(error).rpartition(" in row ")[0] or str(error)
            return ""

        last = bisect_left(range(len(lines)), True, key=lambda end: bool(fault_through(end)))
        fault = _syntax_fault(lines[last]) or (
            f"{fault_through(last)[:300]}; correct it, or pass --type COLUMN:string to keep a "
            "column as text"
        )
        return InvalidArgument(f"{self.path}, line {first_line + last}: {fault}")


def _objects(block: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in block.split("\n") if line.strip()]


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


def _may_be_rounded(values: pa.ChunkedArray) -> bool:
    """Arrow makes floats of integers from 2^63 on, and of those that stand beside a fraction."""
    if pa.types.is_list(values.type):
        return _may_be_rounded(pc.list_flatten(values))
    if pa.types.is_struct(values.type):
        return any(map(_may_be_rounded, values.flatten()))
    if not pa.types.is_floating(values.type):
        return False
    return (pc.max(pc.abs(values)).as_py() or 0) >= _LAST_EXACT_FLOAT
