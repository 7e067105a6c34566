"""certa loadtest"""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table

from certa_client.cli.options import Target, connected
from certa_client.database import DEFAULT_TARGET
from certa_client.display import printable
from certa_client.loadtest.driver import WRONG_RESULT
from certa_client.loadtest.page import render_page
from certa_client.loadtest.plan import Plan, Variant
from certa_client.loadtest.query_files import TEXT_FORMS, read_queries
from certa_client.loadtest.runner import run_blocks
from certa_client.loadtest.summary import Json, summarize
from certa_client.loadtest.tables import result_tables, verdict
from certa_model import limits
from certa_model.checks import check_number
from certa_model.errors import FailedPrecondition, InvalidArgument, shown, unknown

_DEFAULT_METRICS = "http://127.0.0.1:9464/metrics"
_DEFAULT_TIMEOUT_SECONDS = 5.0
_REPORT = click.Path(dir_okay=False, writable=True, path_type=Path)


class _Range(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return self.fail("nan is not a number", param, ctx) if math.isnan(number) else number


_option = partial(click.option, show_default=True)
_RATE = _Range(0.01, limits.MAX_LOADTEST_RATE)
_SECONDS = _Range(0.01, limits.MAX_LOADTEST_BLOCK_SECONDS)


@click.command()
@click.argument("collection", metavar="NAME")
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@_option("--as", "form", type=click.Choice(TEXT_FORMS), default="string", help="How to send text.")
@_option("--field", "fields", multiple=True, metavar="COLUMN", help="The text columns for --as.")
@_option("--vector-field", metavar="COLUMN", help="The column that a .npy file's vectors search.")
@_option("-k", default=10, help="The hits per query.")
@_option("--where", metavar="SQL", help="A filter for every query.")
@_option("--select", multiple=True, metavar="COLUMN", help="Fetch this column with each hit.")
@_option("--batch", type=click.IntRange(1), default=1, help="Queries per call.")
@_option("--writes", type=_Range(0, 1), default=0, help="The share of calls that rewrite rows.")
@_option("--rate", type=_RATE, help="Calls a second, for an open loop.")
@_option("--concurrency", type=click.IntRange(1, 4096), default=8, help="Calls in flight, at most.")
@_option("--processes", type=click.IntRange(1, 256), default=1, help="Client processes.")
@_option("--duration", type=_SECONDS, default=10, help="Seconds per block.")
@_option("--warm-up", type=_SECONDS, default=2, help="Seconds of load before timing starts.")
@_option("--rounds", type=click.IntRange(1, 100), default=1, help="Repeat the blocks this often.")
@_option("--versus", multiple=True, metavar="OPTION=VALUE", help="Compare with this changed.")
@_option("--metrics", metavar="URL", help="The server's /metrics, for the certificate census.")
@_option("--json", "json_file", type=_REPORT, help="Write the report to this file as JSON.")
@_option("--html", "html_file", type=_REPORT, help="Write the report as a page with plots.")
@connected
def loadtest(
    files: Sequence[Path],
    form: str,
    fields: Sequence[str],
    vector_field: str | None,
    processes: int,
    duration: float,
    warm_up: float,
    rounds: int,
    versus: Sequence[str],
    json_file: Path | None,
    html_file: Path | None,
    target: Target,
    timeout: float | None,
    **settings: Any,
) -> None:
    """Put the collection NAME under load with the queries in FILES, and check every answer.

    A file holds a query a line, as text or as JSON (.jsonl), or a vector a row (.npy). A call
    times out after 5 seconds unless --timeout says otherwise.

    \b
      certa loadtest docs queries.txt --html report.html
      certa loadtest docs queries.txt --rate 2000 --concurrency 64 --processes 2
      certa loadtest docs queries.txt --as or --field body --versus k=100
    """
    for file in filter(None, (json_file, html_file)):
        if not os.access(file if file.exists() else file.parent, os.W_OK):
            raise InvalidArgument(f"cannot write {file}: its folder is missing or read-only")
    timeout = _DEFAULT_TIMEOUT_SECONDS if timeout is None else timeout
    first = {**settings, "target": target.location, "timeout": timeout}
    variants = {"A": _variant(first)}
    if versus:
        variants["B"] = _variant(_changed(first, versus))
    queries = read_queries(files, form, fields, vector_field)
    plan = Plan(queries, variants, processes, duration, warm_up, rounds, target.credentials)

    report = summarize(plan, run_blocks(plan, lambda step: click.echo(printable(step), err=True)))
    _print(report)
    try:
        if json_file:
            json_file.write_text(json.dumps(report, indent=1) + "\n", "utf-8")
        if html_file:
            html_file.write_text(render_page(report), "utf-8")
    except OSError as error:
        raise click.ClickException(f"cannot write the report: {error}") from None
    for name, variant in report["variants"].items():
        if WRONG_RESULT in variant["failures"]:
            raise FailedPrecondition(f"{name} gave wrong results under load")
        if variant["errors"] == variant["calls"]:
            raise FailedPrecondition(f"no call to {name} succeeded")


def _variant(settings: dict[str, Any]) -> Variant:
    check_number("--timeout", settings["timeout"], 0.001, limits.MAX_LOADTEST_BLOCK_SECONDS)
    default_metrics = _DEFAULT_METRICS if settings["target"] == DEFAULT_TARGET else None
    metrics = settings["metrics"] or default_metrics
    return replace(Variant(**settings), metrics=None if metrics == "off" else metrics)


def _changed(settings: dict[str, Any], changes: Sequence[str]) -> dict[str, Any]:
    """Apply each OPTION=VALUE, with the checks that the option itself has."""
    context = click.get_current_context()
    options = {option.name: option for option in context.command.params}
    changed: dict[str, Any] = {}
    for change in changes:
        name, equals, text = change.partition("=")
        if not equals:
            raise InvalidArgument(f"--versus takes OPTION=VALUE, not {shown(change)}")
        if name not in settings:
            raise InvalidArgument(unknown("option for --versus", name, settings))
        if name == "select":
            changed[name] = changed.get(name, ()) + ((text,) if text else ())
        elif not text and name in ("where", "rate"):
            changed[name] = None
        else:
            changed[name] = options[name].type.convert(text, options[name], context)
    # Another server's counters are not at this one's address.
    return settings | ({"metrics": None} if "target" in changed else {}) | changed


def _print(report: Json) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    for table in result_tables(report):
        columns = (
            Column(name, justify="left" if place < table.text_columns else "right", overflow="fold")
            for place, name in enumerate(table.header)
        )
        shown_table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
        for row in table.rows:
            shown_table.add_row(*map(printable, row))
        console.print("", table.title, shown_table, sep="\n")
    console.print("", verdict(report), sep="\n")
