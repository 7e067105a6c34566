"""`python -m benchmarks.interfaces`: the table of every call through every interface."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from benchmarks.data import DATA
from benchmarks.interfaces.action_table import time_actions
from benchmarks.interfaces.actions import actions
from benchmarks.interfaces.search_peers import peer_name
from benchmarks.interfaces.search_table import Times, time_searches
from benchmarks.interfaces.searches import SEARCHES
from benchmarks.interfaces.stage import SIZES, Stage
from benchmarks.report import hardware, print_table, print_target

_INTERFACES = ["Embedded", "Batch", "gRPC", "Stream", "gRPC batch", "Async", "Command", "Peer"]
_PEERS = {search.name: peer_name(search) for search in SEARCHES}
# Ten times the rows may take ten times as long, and a little more for sorting them and for caches.
_MOST_GROWTH = 13


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(["searches", "actions"]))
@click.option("--size", "sizes", multiple=True, type=click.Choice(list(SIZES)), default=list(SIZES))
@click.option(
    "--via", multiple=True, type=click.Choice(_INTERFACES), default=_INTERFACES, help="Only these."
)
@click.option("--only", default="", help="Time only the searches whose name matches this pattern.")
@click.option("--keep", type=Path, help="A folder in which to keep the searched collections.")
def main(
    parts: Sequence[str], sizes: Sequence[str], via: Sequence[str], only: str, keep: Path | None
) -> None:
    """Time PARTS, by default both, on 10,000 and 1,030,304 rows. Growth is from 103,030."""
    print(hardware())
    searches = [search for search in SEARCHES if re.search(only, search.name)]
    found: dict[str, Times] = {}
    for size in sorted(sizes, key=SIZES.__getitem__):
        stage, interfaces = Stage(SIZES[size]), ["Embedded"] if size == "middle" else via
        times = found[size] = {}
        if not parts or "searches" in parts:
            with tempfile.TemporaryDirectory(dir=DATA) as scratch:
                times |= time_searches(stage, searches, interfaces, (keep or Path(scratch)) / size)
        if not parts or "actions" in parts:
            times |= time_actions(list(actions(stage)), interfaces)
        if size != "middle":
            _print(stage, times, interfaces, found.get("middle") if size == "large" else None)


def _print(stage: Stage, times: Times, interfaces: Sequence[str], tenth: Times | None) -> None:
    leads = {name: _lead(seconds) for name, seconds in times.items() if "Peer" in seconds}
    growths = {name: times[name].get("Embedded", 0) / s["Embedded"] for name, s in _timed(tenth)}
    rows = []
    for name, seconds in times.items():
        row: list[object] = [name, *(_shown(seconds.get(way)) for way in interfaces)]
        row += [_PEERS.get(name, "Lance"), f"{leads[name]:.2f}x"] if name in leads else ["", ""]
        rows.append([*row, f"{growths[name]:.1f}x" if name in growths else ""])
    header = ["Call", *interfaces, "Which", "Lead", "Growth"]
    print_table(f"{stage.rows:,} rows: time for one call or query", header, rows)
    if leads:
        for name in sorted(leads, key=leads.__getitem__)[: 1 + sum(v < 1 for v in leads.values())]:
            print_target(f"{name}, over its peer", leads[name], at_least=1)
    if growths:
        worst = max(growths, key=growths.__getitem__)
        print_target(f"the most growth ({worst})", growths[worst], at_most=_MOST_GROWTH)


def _timed(times: Times | None) -> list[tuple[str, dict[str, float]]]:
    return [(name, seconds) for name, seconds in (times or {}).items() if "Embedded" in seconds]


def _lead(seconds: Mapping[str, float]) -> float:
    """The peers run in their caller's process, so they stand beside single embedded calls."""
    return seconds["Peer"] / seconds.get("Embedded", float("inf"))


def _shown(seconds: float | None) -> str:
    if seconds is None:
        return ""
    seconds = float(f"{seconds:.3g}")
    unit, scale = ("us", 1e6) if seconds < 1e-3 else ("ms", 1e3) if seconds < 1 else ("s", 1)
    return f"{seconds * scale:.3g} {unit}"


if __name__ == "__main__":
    main()
