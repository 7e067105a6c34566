"""The `certa` command. Each subcommand is imported only when it runs, so that it starts quickly."""

import io
import sys
from importlib import import_module
from typing import Any

import click

from certa_client.display import printable
from certa_model.errors import CertaError, unknown

_INTERRUPTED = 130
_COMMANDS = {
    "demo": "certa_client.cli.demo:demo",
    "serve": "certa_server.command:serve",
    "load": "certa_client.cli.load:load",
    "search": "certa_client.cli.search:search",
    "get": "certa_client.cli.rows:get",
    "scan": "certa_client.cli.rows:scan",
    "count": "certa_client.cli.rows:count",
    "delete": "certa_client.cli.rows:delete",
    "list": "certa_client.cli.manage:list_collections",
    "describe": "certa_client.cli.manage:describe",
    "create-index": "certa_client.cli.manage:create_index",
    "drop-index": "certa_client.cli.manage:drop_index",
    "alias": "certa_client.cli.manage:alias",
    "optimize": "certa_client.cli.manage:optimize",
    "drop": "certa_client.cli.manage:drop",
    "check": "certa_client.cli.maintenance:check",
    "backup": "certa_client.cli.maintenance:backup",
    "restore": "certa_client.cli.maintenance:restore",
    "loadtest": "certa_client.loadtest.command:loadtest",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            raise click.UsageError(unknown("command", cmd_name, _COMMANDS), ctx)
        module, _, name = _COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(import_module(module), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CertaError as error:
            raise click.ClickException(printable(str(error))) from None
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)


@click.group(
    "certa",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="certa")
def main() -> None:
    """Exact, fast text and vector search.

    \b
    See it work:       certa demo
    Search your data:  certa load docs FILE --target ./certa-data
                       certa search docs "some words" --target ./certa-data
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
