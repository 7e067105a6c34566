"""What commands print: results on standard output, and progress on standard error."""

import base64
import json
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date, time

import click

from certa_client.calls import OnProgress
from certa_client.display import UNPRINTABLE, Rows, as_table, printable
from certa_model.call import Progress

# Wide enough that a table sent to a pipe keeps each row on one line.
_UNLIMITED_WIDTH = 10_000


def say(text: str = "") -> None:
    click.echo(printable(text))


def print_table(rows: Rows) -> None:
    from rich.console import Console

    if rows:
        console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
        console.print(as_table(rows, console.width))


def print_json(value: object) -> None:
    """Print a line of JSON, in UTF-8 whatever the locale."""
    line = json.dumps(_plain(value), ensure_ascii=False)
    line = UNPRINTABLE.sub(lambda code: f"\\u{ord(code[0]):04x}", line)
    sys.stdout.buffer.write(f"{line}\n".encode())


def print_rows(rows: Rows, as_json: bool) -> None:
    if as_json:
        for row in rows:
            print_json(row)
    else:
        print_table(rows)


def size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)


@contextmanager
def progress_bar() -> Iterator[OnProgress | None]:
    """Show a bar for each stage of the work, if somebody is watching."""
    if not sys.stderr.isatty():
        yield None
        return

    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,}"),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bars:
        tasks: dict[str, progress.TaskID] = {}

        def show(step: Progress) -> None:
            if step.stage not in tasks:
                tasks[step.stage] = bars.add_task(printable(step.stage), total=None)
            # The client and the service both count the rows read, one a little behind the other.
            if step.total or bars.tasks[tasks[step.stage]].total is None:
                bars.update(tasks[step.stage], completed=step.done, total=step.total or None)

        yield show


def _plain(value: object) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if hasattr(value, "_asdict"):
        return _plain(value._asdict())
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, date | time) else str(value)
