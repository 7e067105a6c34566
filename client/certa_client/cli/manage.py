"""The commands that look at or change whole collections."""

from dataclasses import asdict

import click

from certa_client.cli.indexes import indexing, summary
from certa_client.cli.options import Target, connected, json_option
from certa_client.cli.output import print_json, print_table, progress_bar, say, size
from certa_client.display import counted
from certa_model.description import Description, type_name
from certa_model.indexes import Index


@click.command("list")
@connected
def list_collections(target: Target, timeout: float | None) -> None:
    """Name the collections."""
    with target.connect() as db:
        for name in db.list_collections(timeout=timeout):
            say(name)


@click.command()
@click.argument("name", required=False)
@json_option
@connected
def describe(name: str | None, as_json: bool, target: Target, timeout: float | None) -> None:
    """Show the size, columns and indexes of a collection, or of all."""
    with target.connect() as db:
        for each in db.list_collections(timeout=timeout) if name is None else [name]:
            description = db.collection(each, timeout=timeout).describe(timeout=timeout)
            if as_json:
                columns = {field.name: type_name(field.type) for field in description.schema}
                print_json(asdict(description) | {"schema": columns})
            else:
                _say_description(description)


@click.command()
@click.argument("name")
@indexing
@connected
def create_index(name: str, indexes: list[Index], target: Target, timeout: float | None) -> None:
    """Index columns of a collection, while it stays in use."""
    if not indexes:
        raise click.UsageError("give --text, --vector or --embed")
    with target.connect(writes=True) as db:
        collection = db.collection(name, timeout=timeout)
        for index in indexes:
            with progress_bar() as progress:
                collection.create_index(index, timeout=timeout, progress=progress)
            say(f"Indexed {index.column} ({summary(index)}).")


@click.command()
@click.argument("name")
@click.argument("column")
@connected
def drop_index(name: str, column: str, target: Target, timeout: float | None) -> None:
    """Remove a column's index. The column stays."""
    with target.connect() as db:
        db.collection(name, timeout=timeout).drop_index(column, timeout=timeout)
    say(f"Dropped the index on {column}.")


@click.command()
@click.argument("name", metavar="[ALIAS]", required=False)
@click.argument("collection", required=False)
@click.option("--drop", is_flag=True, help="Remove ALIAS.")
@connected
def alias(
    name: str | None, collection: str | None, drop: bool, target: Target, timeout: float | None
) -> None:
    """Point ALIAS at COLLECTION in one step, or list the aliases."""
    if (name is not None) + (collection is not None) + drop not in (0, 2):
        raise click.UsageError("give ALIAS and COLLECTION, or ALIAS and --drop")
    with target.connect() as db:
        if name is not None and collection is not None:
            db.set_alias(name, collection, timeout=timeout)
        elif name is not None:
            db.drop_alias(name, timeout=timeout)
        for each, pointed_at in sorted(db.list_aliases(timeout=timeout).items()):
            say(f"{each} -> {pointed_at}")


@click.command()
@click.argument("name")
@connected
def optimize(name: str, target: Target, timeout: float | None) -> None:
    """Merge a collection's segments now. They also merge by themselves."""
    with target.connect() as db:
        collection = db.collection(name, timeout=timeout)
        with progress_bar() as progress:
            collection.optimize(timeout=timeout, progress=progress)
        say(_headline(collection.describe(timeout=timeout)))


@click.command()
@click.argument("name")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@connected
def drop(name: str, yes: bool, target: Target, timeout: float | None) -> None:
    """Delete a collection and all of its rows."""
    with target.connect() as db:
        if not yes:
            rows = counted(db.collection(name, timeout=timeout).count(timeout=timeout), "row")
            click.confirm(f"Delete {name} and its {rows}?", abort=True)
        db.drop_collection(name, timeout=timeout)
    say(f"Dropped {name}.")


def _headline(description: Description) -> str:
    return (
        f"{description.name}: {counted(description.rows, 'row')} in "
        f"{counted(description.segments, 'segment')}, {size(description.size_bytes)}"
    )


def _say_description(description: Description) -> None:
    say(_headline(description))
    if description.aliases:
        say(f"Aliases: {', '.join(description.aliases)}")
    notes = {
        one.index.column: f"{summary(one.index)}; {size(one.size_bytes)}"
        for one in description.indexes
    }
    print_table(
        [
            {
                "column": field.name + " (key)" * (field.name == description.key),
                "type": type_name(field.type),
                "index": notes.get(field.name),
            }
            for field in description.schema
        ]
    )
    for one in description.indexes:
        figures = (
            f"{name} {value:.6g}" if isinstance(value, float) else f"{name} {value}"
            for name, value in one.figures.items()
        )
        say(f"{one.index.column}: {', '.join(figures)}")
    say()
