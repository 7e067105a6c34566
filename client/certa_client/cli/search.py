"""certa search"""

import dataclasses
from collections.abc import Sequence
from functools import cache
from typing import Any

import click

from certa_client.cli.options import Target, connected, filtered, json_option, selecting
from certa_client.cli.output import print_json, print_table, say
from certa_client.cli.queries import QueryFlags, query_flags, text_columns
from certa_client.display import counted
from certa_client.hits import Hits
from certa_client.snippets import marked_rows
from certa_model.queries import Nearest
from certa_model.results import Certificate, Explanation


@click.command()
@click.argument("name")
@click.argument("text", metavar="[QUERY]", required=False)
@click.option("-k", default=10, show_default=True, help="How many hits to return.")
@filtered
@selecting
@json_option
@query_flags
@click.option("--highlight", multiple=True, metavar="COLUMN", help="Mark matches in this column.")
@click.option("--facet", "facets", multiple=True, metavar="COLUMN", help="Count matches per value.")
@click.option("--facet-size", default=10, show_default=True, help="The values per facet.")
@click.option("--total", is_flag=True, help="Count all matches.")
@click.option("--sort", metavar="COLUMN", help="Order by a column in place of the score.")
@click.option("--descending", is_flag=True, help="Reverse --sort.")
@click.option("--group-by", metavar="COLUMN", help="Keep only the best hits for each value.")
@click.option("--group-size", default=1, show_default=True, help="The hits per group.")
@click.option("--explain", is_flag=True, help="Show how each score came about, and the proof.")
@click.option("--cursor", "wants_cursor", is_flag=True, help="Print the next page's cursor.")
@click.option("--after", metavar="CURSOR", help="Continue from the page that gave this cursor.")
@click.option("--depth", type=int, help="The length of a vector or hybrid ranking.")
@connected
def search(
    name: str, text: str | None, as_json: bool, wants_cursor: bool, target: Target, **given: Any
) -> None:
    """Search the collection NAME.

    QUERY is what people type in a search box: words, "a phrase", +must, -not, title:word, typo~
    and pre*. Without it, every row that passes the filter matches.

    \b
      certa search shop 'kettle -electric' --where 'price < 50' --facet brand
      certa search docs 'how do I undo a commit' --hybrid -k 5 --json
    """
    flags = QueryFlags(**{one.name: given.pop(one.name) for one in dataclasses.fields(QueryFlags)})
    with target.connect() as db:
        collection = db.collection(name, timeout=given["timeout"])
        describe = cache(lambda: collection.describe(timeout=given["timeout"]))
        query = flags.query(text, describe)
        if not (as_json or given["highlight"] or query is None or isinstance(query, Nearest)):
            shown = given["select"]
            given["highlight"] = [
                column for column in text_columns(describe()) if shown is None or column in shown
            ]
        if not as_json and given["select"] is not None:
            given["select"] = list(dict.fromkeys([*given["select"], *given["highlight"]]))
        hits = collection.search(query, **given)
    summary: dict[str, Any] = {
        "_total": hits.total,
        "_facets": hits.facets or None,
        "_certificate": hits.certificate if given["explain"] else None,
    }
    summary = {part: value for part, value in summary.items() if value is not None}
    if wants_cursor or given["after"]:
        summary["_cursor"] = hits.cursor
    if as_json:
        _print_lines(hits, summary, given["explain"])
    else:
        _print_page(hits, summary, given["explain"])


def certificate_text(certificate: Certificate) -> str:
    return ", ".join(f"{name} {count}" for name, count in certificate._asdict().items())


def _print_lines(hits: Hits, summary: dict[str, Any], explain: bool) -> None:
    extras: dict[str, Sequence[Any]] = {
        "_highlights": hits.highlights,
        "_explanation": hits.explanations,
        "_legs": hits.legs if explain else (),
    }
    for rank, row in enumerate(hits):
        print_json(row | {name: values[rank] for name, values in extras.items() if values})
    if "_facets" in summary:
        summary["_facets"] = {
            column: [{"value": value, "count": count} for value, count in counts.items()]
            for column, counts in hits.facets.items()
        }
    if summary:
        print_json(summary)


def _print_page(hits: Hits, summary: dict[str, Any], explain: bool) -> None:
    rows = marked_rows(hits.to_list(), hits.highlights)
    for row, legs in zip(rows, hits.legs, strict=False):
        row["_ranks"] = " ".join("-" if leg is None else str(leg.rank) for leg in legs)
    print_table(rows)
    line = counted(len(hits), "hit") + ("" if hits.total is None else f" of {hits.total:,}")
    say(line + ", approximate" * hits.approximate)
    for column, counts in hits.facets.items():
        say(f"{column}: " + ", ".join(f"{value} ({count:,})" for value, count in counts.items()))
    if explain:
        for key, explanation in zip(hits.keys, hits.explanations, strict=False):
            say(f"{key}:")
            _say_explanation(explanation, 1)
        say(f"Certificate: {certificate_text(hits.certificate)}")
    if summary.get("_cursor"):
        say(f"Next page: --after {summary['_cursor']}")


def _say_explanation(explanation: Explanation, depth: int) -> None:
    say(f"{'  ' * depth}{explanation.score:.4f} {explanation.description}")
    for part in explanation.parts:
        _say_explanation(part, depth + 1)
