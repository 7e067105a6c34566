"""Joins the files of one load into one stream of rows."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

import numpy as np
import pyarrow as pa

from certa_client.files import Files, Format
from certa_client.loading.binary import ArrowFile, ParquetFile, VectorFile
from certa_client.loading.columns import conform, merge_schemas
from certa_client.loading.context import BATCH_BYTES, COMPRESSIONS, Load, TableFile, reading
from certa_client.loading.values import vector_array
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


class _VectorColumn:
    """The rows of one or more .npy files, end to end."""

    def __init__(self, name: str, files: Sequence[VectorFile]) -> None:
        self._files = files
        self.row_count = sum(file.row_count for file in files)
        self.label = ", ".join(str(file.path) for file in files[:5])
        if len({(file.dtype, file.dimensions) for file in files}) > 1:
            raise InvalidArgument(f"the vectors in {self.label} differ in length or type")
        self.field = pa.field(
            name, pa.list_(pa.from_numpy_dtype(files[0].dtype), files[0].dimensions)
        )
        self.row_bytes = files[0].dimensions * files[0].dtype.itemsize

    def read(self, start: int, stop: int) -> pa.Array:
        parts = []
        for file in self._files:
            if start < file.row_count and stop > 0:
                with reading(file.path):
                    parts.append(file.read(max(start, 0), stop))
            start, stop = start - file.row_count, stop - file.row_count
        return vector_array(parts[0] if len(parts) == 1 else np.concatenate(parts))


def read_files(load: Load) -> pa.RecordBatchReader:
    """Check every file and settle the types, then stream the rows."""
    _check_options(load.files)
    tables: list[TableFile] = []
    matrices: list[VectorFile] = []
    for path in _paths(load.files):
        with reading(path):
            file = _open(path, load)
        if isinstance(file, VectorFile):
            matrices.append(file)
        else:
            tables.append(file)
    schema = _schema(tables, load)
    vectors = _vector_columns(matrices, schema, load)
    total = sum(table.row_count for table in tables) if tables else vectors[0].row_count
    for column in vectors:
        if column.row_count != total:
            raise InvalidArgument(
                f"there are {total:,} rows but {column.row_count:,} vectors in {column.label}"
            )
    batches = (
        _table_batches(tables, schema)
        if tables
        else [pa.record_batch([pa.nulls(total)], ["_"]).select([])]
    )
    whole = pa.schema([*schema, *(column.field for column in vectors)])
    return pa.RecordBatchReader.from_batches(
        whole, _with_vectors(iter(batches), vectors, total, load)
    )


def _check_options(files: Files) -> None:
    check_choice("format", files.format, (*get_args(Format), None))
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


def _open(path: Path, load: Load) -> TableFile | VectorFile:
    name = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
    by_name = _FORMATS.get(name.suffix.lower())
    if path.is_dir():
        raise InvalidArgument("folders within a folder are not read; name their files")
    match by_name if by_name == "npy" else load.files.format or by_name:
        case "parquet":
            return ParquetFile(path, load)
        case "arrow":
            return ArrowFile(path, load)
        case "npy":
            return VectorFile(path, load)
        case "jsonl":
            from certa_client.loading.json_lines import JsonLinesFile

            return JsonLinesFile(path, load)
        case "csv" | "tsv":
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
    folded = {name.casefold() for name in schema.names}
    for name in load.files.types:
        if name.casefold() not in folded:
            raise InvalidArgument(unknown("column", name, schema.names))
    key = load.expected.key
    if key in schema.names and pa.types.is_null(schema.field(key).type):
        raise InvalidArgument(
            f"the key {shown(key)} has no values to tell its type; pass --type {key}:int64 or "
            f"--type {key}:string"
        )
    return schema


def _vector_columns(
    files: Sequence[VectorFile], schema: pa.Schema, load: Load
) -> list[_VectorColumn]:
    """Give the .npy files to the vector columns that the other files lack."""
    if not files:
        return []
    wanted = load.expected.vectors or [DEFAULT_VECTOR_COLUMN]
    names = [name for name in wanted if name not in schema.names]
    if len(names) == 1:
        return [_VectorColumn(names[0], files)]
    if len(names) != len(files):
        raise InvalidArgument(
            f"cannot tell which column {files[0].path} fills; give each .npy file a vector index "
            "on a column that the other files lack, in the same order"
        )
    return [_VectorColumn(name, [file]) for name, file in zip(names, files, strict=True)]


def _table_batches(tables: Sequence[TableFile], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for table in tables:
        with reading(table.path):
            for batch in table.batches():
                yield conform(batch, schema)


def _with_vectors(
    batches: Iterator[pa.RecordBatch], vectors: Sequence[_VectorColumn], total: int, load: Load
) -> Iterator[pa.RecordBatch]:
    step = max(1, BATCH_BYTES // max(1, sum(column.row_bytes for column in vectors)))
    done = 0
    for batch in batches:
        for start in range(0, len(batch), step):
            part = batch.slice(start, step)
            for column in vectors:
                part = part.append_column(column.field, column.read(done, done + len(part)))
            done += len(part)
            load.call.report("reading rows", done, total)
            yield part
