"""Joins the files of one load into one stream of rows."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

import pyarrow as pa

from certa_client.files import Files, Format
from certa_client.loading.binary import BinaryFile, VectorFiles
from certa_client.loading.columns import conform, folded, merge_schemas
from certa_client.loading.context import BATCH_BYTES, COMPRESSIONS, Load, TableFile, reading
from certa_client.loading.json_lines import JsonLinesFile
from certa_client.loading.values import blank_rows
from certa_model.checks import check_choice, check_integer
from certa_model.errors import InvalidArgument, shown, unknown

DEFAULT_VECTOR_COLUMN = "embedding"
_FORMATS = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    ".csv": "csv",
    ".tsv": "tsv",
    ".npy": "npy",
}


def read_files(load: Load) -> pa.RecordBatchReader:
    """Check every file and settle the types, then stream the rows."""
    _check_options(load.files)
    formats = [(path, _format(path, load.files)) for path in _paths(load.files)]
    tables = [_open(path, kind, load) for path, kind in formats if kind != "npy"]
    schema = _schema(tables, load)
    total = sum(table.row_count for table in tables)
    batches = _table_batches(tables, schema)
    if matrices := [path for path, kind in formats if kind == "npy"]:
        vectors = VectorFiles(matrices, load)
        if not tables:
            total = vectors.row_count
            batches = iter([blank_rows(total)])
        elif vectors.row_count != total:
            raise InvalidArgument(f"there are {total:,} rows but {vectors.row_count:,} vectors")
        field = pa.field(_vector_column(schema, load), vectors.type)
        schema, batches = schema.append(field), _with_vectors(batches, field, vectors)
    return pa.RecordBatchReader.from_batches(schema, _reported(batches, total, load))


def _check_options(files: Files) -> None:
    check_choice("format", files.format, (*get_args(Format.__value__), None))
    check_choice("decimal", files.decimal, (".", ",", None))
    check_choice("quote", files.quote, ('"', "'", ""))
    if files.skip_rows is not None:
        check_integer("skip_rows", files.skip_rows, 0, 1_000_000)
    delimiter = files.delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in "\r\n\"'"):
        raise InvalidArgument(f"the delimiter must be one character, not {shown(delimiter)}")
    try:
        "".encode(files.encoding)
    except LookupError:
        raise InvalidArgument(f"unknown encoding {shown(files.encoding)}") from None


def _paths(files: Files) -> list[Path]:
    given = [files.paths] if isinstance(files.paths, str | os.PathLike) else files.paths
    paths = []
    for path in (Path(name).expanduser() for name in given):
        if path.is_dir():
            # Spark and its like leave notes such as _SUCCESS beside their output.
            paths += sorted(file for file in path.iterdir() if not file.name.startswith((".", "_")))
        elif path.exists():
            paths.append(path)
        else:
            raise InvalidArgument(f"there is no file {path}")
    if not paths:
        raise InvalidArgument("there are no files to load")
    return paths


def _format(path: Path, files: Files) -> str | None:
    name = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
    by_name = _FORMATS.get(name.suffix.lower())
    return by_name if by_name == "npy" else files.format or by_name


def _open(path: Path, kind: str | None, load: Load) -> TableFile:
    with reading(path):
        if path.is_dir():
            raise InvalidArgument("folders within a folder are not read; name their files")
        if kind in ("parquet", "arrow"):
            return BinaryFile(path, load, kind == "parquet")
        if kind == "jsonl":
            return JsonLinesFile(path, load)
        if kind in ("csv", "tsv"):
            from certa_client.loading.delimited import DelimitedFile

            return DelimitedFile(path, load)
        raise InvalidArgument(
            "its name does not tell its format; pass --format csv, jsonl, parquet or arrow"
        )


def _schema(tables: Sequence[TableFile], load: Load) -> pa.Schema:
    schema = tables[0].schema() if tables else pa.schema([])
    for table in tables[1:]:
        try:
            schema = merge_schemas([schema, table.schema()])
        except pa.ArrowException as error:
            raise InvalidArgument(
                f"{table.path} disagrees with the files before it: {str(error)[:300]}"
            ) from None
    for name in load.files.types:
        if folded(name) not in map(folded, schema.names):
            raise InvalidArgument(unknown("column", name, schema.names))
    key = load.expected.key
    if key in schema.names and pa.types.is_null(schema.field(key).type):
        raise InvalidArgument(
            f"the key {shown(key)} has no values to tell its type; pass --type {key}:int64 or "
            f"--type {key}:string"
        )
    return schema


def _vector_column(schema: pa.Schema, load: Load) -> str:
    wanted = load.expected.vectors or [DEFAULT_VECTOR_COLUMN]
    lacking = [name for name in wanted if name not in schema.names]
    if len(lacking) != 1:
        raise InvalidArgument(
            "cannot tell which column the .npy vectors fill; the other files must lack exactly "
            "one vector column, which --vector names"
        )
    return lacking[0]


def _table_batches(tables: Sequence[TableFile], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for table in tables:
        with reading(table.path):
            for batch in table.batches():
                yield conform(batch, schema)


def _with_vectors(
    batches: Iterator[pa.RecordBatch], field: pa.Field, vectors: VectorFiles
) -> Iterator[pa.RecordBatch]:
    row_bytes = field.type.list_size * field.type.value_type.byte_width
    step, done = 1 + BATCH_BYTES // row_bytes, 0
    for batch in batches:
        for start in range(0, len(batch), step):
            part = batch.slice(start, step)
            yield part.append_column(field, vectors.read(done, done + len(part)))
            done += len(part)


def _reported(
    batches: Iterator[pa.RecordBatch], total: int, load: Load
) -> Iterator[pa.RecordBatch]:
    done = 0
    for batch in batches:
        done += len(batch)
        load.call.report("reading rows", done, total)
        yield batch
