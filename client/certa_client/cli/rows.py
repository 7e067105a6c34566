"""certa get, scan, count and delete"""

from collections.abc import Sequence
from typing import Any

import click

from certa_client.cli.options import Target, connected, filtered, json_option, selecting
from certa_client.cli.output import print_json, print_rows, say
from certa_client.collection import Collection
from certa_client.display import counted
from certa_model.errors import InvalidArgument
from certa_model.values import as_dicts


@click.command()
@click.argument("name")
@click.argument("keys", metavar="KEY...", nargs=-1, required=True)
@selecting
@json_option
@connected
def get(name: str, keys: Sequence[str], as_json: bool, target: Target, **given: Any) -> None:
    """Show the rows with these keys."""
    with target.connect() as db:
        collection = db.collection(name, timeout=given["timeout"])
        rows = collection.get(_typed(keys, collection, given["timeout"]), **given)
    print_rows(as_dicts(rows), as_json)
    if not as_json:
        say(counted(len(rows), "row"))


@click.command()
@click.argument("name")
@click.argument("query", required=False)
@filtered
@selecting
@connected
def scan(name: str, target: Target, **given: Any) -> None:
    """Print every matching row as a line of JSON, in key order."""
    with target.connect() as db:
        for batch in db.collection(name, timeout=given["timeout"]).scan(**given):
            for row in as_dicts(batch):
                print_json(row)


@click.command()
@click.argument("name")
@click.argument("query", required=False)
@filtered
@connected
def count(name: str, target: Target, **given: Any) -> None:
    """Count the matching rows."""
    with target.connect() as db:
        say(str(db.collection(name, timeout=given["timeout"]).count(**given)))


@click.command()
@click.argument("name")
@click.argument("keys", metavar="[KEY]...", nargs=-1)
@filtered
@connected
def delete(name: str, keys: Sequence[str], target: Target, **given: Any) -> None:
    """Delete rows by key, or those that pass --where."""
    if bool(keys) == (given["where"] is not None):
        raise click.UsageError("give either keys or --where")
    with target.connect(writes=True) as db:
        collection = db.collection(name, timeout=given["timeout"])
        typed = _typed(keys, collection, given["timeout"]) if keys else None
        say(f"Deleted {counted(collection.delete(typed, **given), 'row')}.")


def _typed(keys: Sequence[str], collection: Collection, timeout: float | None) -> Any:
    import pyarrow as pa

    description = collection.describe(timeout=timeout)
    if not pa.types.is_integer(description.schema.field(description.key).type):
        return keys
    try:
        return list(map(int, keys))
    except ValueError as error:
        raise InvalidArgument(f"the keys of {collection.name} are integers: {error}") from None
