"""certa load"""

import os
import shlex
import time
from collections.abc import Iterator, Sequence
from typing import Any, get_args

import click
import pyarrow as pa

from certa_client.calls import OnProgress, start_call
from certa_client.cli.indexes import indexing, summary
from certa_client.cli.options import Target, connected
from certa_client.cli.output import progress_bar, say
from certa_client.collection import Collection
from certa_client.database import DEFAULT_TARGET, Database
from certa_client.display import counted
from certa_client.files import Files, Format
from certa_client.loading import Expected, folded, open_rows
from certa_model.description import Description, type_name
from certa_model.errors import FailedPrecondition, NotFound
from certa_model.indexes import Index, TextIndex, VectorIndex, check_index


@click.command()
@click.argument("name")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@click.option("--key", metavar="COLUMN", help="Identifies a row. By default rows are numbered.")
@indexing
@click.option("--update", is_flag=True, help="Change only the files' columns of existing rows.")
@click.option(
    "--format", type=click.Choice(get_args(Format.__value__)), help="If a name does not tell it."
)
@click.option(
    "--type",
    "types",
    multiple=True,
    metavar="COLUMN:TYPE",
    help="A column's type in a text file: string, int64, float64, bool, date32, ...",
)
@click.option("--encoding", default="utf-8", show_default=True, help="Of text files.")
@click.option("--delimiter", metavar="CHARACTER", help="Between fields; \\t is a tab.")
@click.option("--quote", default='"', metavar="CHARACTER", help="Around fields; '' for none.")
@click.option("--skip-rows", type=int, metavar="N", help="The lines above the header.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark in numbers.")
@click.option("--date-format", metavar="FORMAT", help="Of dates not in ISO form, such as %d/%m/%Y.")
@connected
def load(
    name: str,
    paths: Sequence[str],
    key: str | None,
    indexes: list[Index],
    update: bool,
    types: Sequence[str],
    delimiter: str | None,
    target: Target,
    timeout: float | None,
    **file_options: Any,
) -> None:
    """Load files into the collection NAME, all or nothing.

    Takes Parquet, Arrow, CSV, TSV and JSON Lines, compressed or not. A .npy file among them holds
    a vector for each row. If NAME exists, rows are added, or replace those with the same key.
    Without --text or --vector, a new collection gets an index on every text column.

    \b
      certa load shop products.csv --key sku
      certa load docs docs.parquet vectors.npy --text body:english --vector embedding:cosine
    """
    if any(":" not in flag for flag in types):
        raise click.UsageError("--type takes COLUMN:TYPE, such as zip:string")
    for index in indexes:
        check_index(index)
    files = Files(
        paths,
        types=dict(flag.rsplit(":", 1) for flag in types),
        delimiter="\t" if delimiter == "\\t" else delimiter,
        **file_options,
    )
    started = time.monotonic()
    with target.connect(writes=True, creates=True) as db:
        with progress_bar() as progress:
            try:
                collection = db.collection(name, timeout=timeout)
            except NotFound:
                if update:
                    raise
                _check_is_no_file(name)
                is_new = True
                collection, given = _create(db, name, files, key, indexes, timeout, progress)
            else:
                is_new = False
                _check_flags_agree(collection.describe(timeout=timeout), key, indexes)
                write = collection.update if update else collection.upsert
                given = write(files, timeout=timeout, progress=progress)
        seconds = time.monotonic() - started
        description = collection.describe(timeout=timeout)
    say(f"Loaded {counted(given, 'row')} into {name} in {seconds:.1f} s.")
    if not is_new:
        say(f"It now has {counted(description.rows, 'row')}.")
        return
    if description.rows < given:
        kept = counted(description.rows, "row")
        say(f"Some share a key, and only the last of each is kept: that leaves {kept}.")
    _say_choices(description, target)


def _check_is_no_file(name: str) -> None:
    """`certa load *.csv` would take the first file for the name, and leave its rows out."""
    if "." in name and os.path.isfile(name):
        raise click.UsageError(f"{name} is a file; give the collection's NAME before the files")


def _create(
    db: Database,
    name: str,
    files: Files,
    key: str | None,
    indexes: list[Index],
    timeout: float | None,
    progress: OnProgress | None,
) -> tuple[Collection, int]:
    """Return the new collection, and how many rows the files held."""
    call = start_call(timeout, progress)
    with open_rows(files, Expected(key, indexes), call) as rows:
        if all(isinstance(index, VectorIndex) and index.model for index in indexes):
            texts = [field.name for field in rows.schema if _holds_text(field.type)]
            chosen = [column for column in texts if column != key] or texts
            indexes = [*map(TextIndex, chosen), *indexes]
        sizes = []

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in rows:
                sizes.append(len(batch))
                yield batch

        stream = pa.RecordBatchReader.from_batches(rows.schema, batches())
        collection = db.create_collection(
            name, stream, key, indexes, timeout=call.seconds_left, progress=progress
        )
    return collection, sum(sizes)


def _holds_text(kind: pa.DataType) -> bool:
    if hasattr(kind, "value_type"):
        return not pa.types.is_nested(kind.value_type) and _holds_text(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _check_flags_agree(description: Description, key: str | None, indexes: list[Index]) -> None:
    """Let the command that made a collection run again, and refuse to ignore any other flag."""
    if key is not None and folded(key) != folded(description.key):
        raise FailedPrecondition(
            f"{description.name} exists with the key {description.key!r}; "
            "load into another name, or `certa drop` it first"
        )
    existing = {(folded(one.index.column), summary(one.index)) for one in description.indexes}
    for index in indexes:
        if (folded(index.column), summary(index)) not in existing:
            raise FailedPrecondition(
                f"{description.name} exists without that index on {index.column!r}; "
                "use `certa create-index`, or `certa drop` the collection first"
            )


def _say_choices(description: Description, target: Target) -> None:
    columns = (f"{field.name} ({type_name(field.type)})" for field in description.schema)
    indexes = [f"{one.index.column} ({summary(one.index)})" for one in description.indexes]
    say(f"Columns: {', '.join(columns)}")
    say(f"Key: {description.key}")
    say(f"Indexed: {', '.join(indexes) or 'nothing'}")
    if any(isinstance(one.index, TextIndex) for one in description.indexes):
        where = [] if target.location == DEFAULT_TARGET else ["--target", target.location]
        say(f"Try: {shlex.join(['certa', 'search', description.name, 'some words', *where])}")
