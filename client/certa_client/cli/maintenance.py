"""certa check, backup and restore, which work on a data folder, whether or not it is served."""

import os
from collections.abc import Sequence
from typing import Any

import click

from certa_client.calls import start_call
from certa_client.cli.options import json_option, options
from certa_client.cli.output import print_json, progress_bar, say, size
from certa_client.database import is_address
from certa_client.display import counted


def _folder(context: click.Context, _: click.Parameter, location: str) -> str:
    if is_address(location):
        raise click.BadParameter("give the server's data folder; it may keep serving meanwhile")
    if context.command.name != "restore" and "://" not in location and not os.path.isdir(location):
        raise click.ClickException(
            f"there is no folder {location}; give the data folder as --target"
        )
    return location


_on_a_folder = options(
    click.option(
        "--target",
        envvar="CERTA_DATA",
        show_envvar=True,
        default="certa-data",
        show_default=True,
        metavar="FOLDER",
        callback=_folder,
        help="The data folder.",
    ),
    json_option,
)


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@_on_a_folder
def check(names: Sequence[str], target: str, as_json: bool) -> None:
    """Verify the checksums and structure of these collections, or of all."""
    import certa_server.embedded as embedded

    with progress_bar() as progress:
        reports = embedded.check(target, names, start_call(None, progress))
    _print_reports(reports, "sound", as_json)
    if any(report.faults for report in reports):
        raise SystemExit(1)


@click.command()
@click.argument("destination")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@_on_a_folder
def backup(destination: str, names: Sequence[str], target: str, as_json: bool) -> None:
    """Copy collections to a new folder, consistently, while writes go on."""
    import certa_server.embedded as embedded

    with progress_bar() as progress:
        reports = embedded.backup(target, destination, names, start_call(None, progress))
    _print_reports(reports, f"copied to {destination}", as_json)


@click.command()
@click.argument("source", metavar="BACKUP")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@_on_a_folder
def restore(source: str, names: Sequence[str], target: str, as_json: bool) -> None:
    """Bring collections back from a backup. None is overwritten."""
    import certa_server.embedded as embedded

    with progress_bar() as progress:
        reports = embedded.restore(source, target, names, start_call(None, progress))
    _print_reports(reports, f"restored to {target}", as_json)


def _print_reports(reports: Sequence[Any], outcome: str, as_json: bool) -> None:
    if not reports and not as_json:
        say("There are no collections.")
    for report in reports:
        if as_json:
            print_json(report)
        elif report.faults:
            for fault in report.faults:
                say(f"{report.name}: {fault}")
        else:
            rows = counted(report.rows, "row")
            say(f"{report.name}: {rows}, {size(report.size_bytes)}, {outcome}")
