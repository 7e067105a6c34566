"""The options that several commands share."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import click

from certa_client.database import DEFAULT_TARGET, Database, connect, is_address
from certa_model.errors import NotFound

type Command = Callable[..., None]
_FILE = click.Path(exists=True, dir_okay=False)


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Join decorators into one."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


@dataclass(frozen=True, slots=True)
class Target:
    location: str
    credentials: dict[str, str]

    def connect(self, *, writes: bool = False, creates: bool = False) -> Database:
        if is_address(self.location):
            return connect(self.location, **self.credentials)
        if not (creates or ":" in self.location or os.path.exists(self.location)):
            raise NotFound(f"there is no folder {self.location}; `certa load` makes one")
        return connect(self.location, background_merges=writes)


def connected(command: Command) -> Command:
    """Give a command `target` and `timeout`."""

    @options(
        click.option(
            "--target",
            envvar="CERTA_TARGET",
            default=DEFAULT_TARGET,
            show_default=True,
            metavar="WHERE",
            help="A server's address, or a data folder to work in directly.",
        ),
        click.option("--timeout", type=float, metavar="SECONDS", help="Give up after this long."),
        click.option("--api-key", envvar="CERTA_API_KEY", show_envvar=True, help="For the server."),
        click.option("--ca-file", type=_FILE, help="The authority that signed a grpcs:// server."),
        click.option("--cert-file", type=_FILE, help="This client's certificate, for mutual TLS."),
        click.option("--key-file", type=_FILE, help="The private key of --cert-file."),
    )
    @wraps(command)
    def run(target: str, **given: Any) -> None:
        values = {name: given.pop(name) for name in ("api_key", "ca_file", "cert_file", "key_file")}
        credentials = {name: value for name, value in values.items() if value}
        command(target=Target(target, credentials), **given)

    return run


def _parameters(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, object]:
    parameters: dict[str, object] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"expected NAME=VALUE, not {pair!r}")
        try:
            parameters[name] = json.loads(text)
        except ValueError, RecursionError:
            parameters[name] = text
    return parameters


def _selection(_: click.Context, __: click.Parameter, names: tuple[str, ...]) -> list[str] | None:
    return [name for name in names if name] if names else None


filtered = options(
    click.option("--where", metavar="SQL", help='A filter, such as "price < 20 AND shop = :shop".'),
    click.option(
        "--param",
        "params",
        multiple=True,
        metavar="NAME=VALUE",
        callback=_parameters,
        help="The value of :NAME in the filter, as JSON or else as text.",
    ),
)
selecting = click.option(
    "--select",
    multiple=True,
    metavar="COLUMN",
    callback=_selection,
    help="A column to show; repeat for more, or give '' for none. By default, all but vectors.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print lines of JSON.")
