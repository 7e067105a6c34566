"""Run the text benchmarks: `python -m benchmarks.text [SECTION...]`."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import get_args

import click

from benchmarks.data import Half
from benchmarks.report import hardware
from benchmarks.text import building, exactness, paths, rivals, scale, startup
from benchmarks.text.run import Run
from benchmarks.text.workloads import KS

SECTIONS: dict[str, Callable[[Run], None]] = {
    "sets": rivals.six_sets,
    "multi": rivals.multi_match,
    "fuzzy": rivals.fuzzy,
    "lengths": rivals.lengths,
    "single": rivals.single_calls,
    "small": rivals.small,
    "long": rivals.long_documents,
    "bulk": paths.bulk,
    "certificate": paths.certificate,
    "ties": paths.ties,
    "census": paths.census,
    "build": building.build,
    "scale-build": scale.scale_build,
    "scale": scale.scale,
    "first-start": startup.first_start,
    "restart": startup.restart,
    "exact": exactness.exact,
    "lance-scores": exactness.lance_scores,
    "relevance": exactness.relevance,
    "served": exactness.served,
}
# click keeps the lines of a paragraph that starts with \b as they are.
_LISTING = "\b\n" + "\n".join(f"{name:13}{section.__doc__}" for name, section in SECTIONS.items())


@click.command(epilog=_LISTING)
@click.argument("sections", nargs=-1, type=click.Choice([*SECTIONS, "all"]), metavar="[SECTION]...")
@click.option(
    "--half", type=click.Choice(get_args(Half.__value__)), default="report", show_default=True
)
@click.option("-k", "ks", type=int, multiple=True, default=KS, show_default=True)
@click.option("--only", default="", help="Time only the query sets whose name matches this regex.")
@click.option("--rounds", default=1, show_default=True, help="A-B-B-A rounds for each cell.")
@click.option("--lance/--no-lance", default=True, help="Time Lance beside Lucene.")
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep Certa's collections in this folder, and use those that are there.",
)
def main(
    sections: tuple[str, ...],
    half: Half,
    ks: tuple[int, ...],
    only: str,
    rounds: int,
    lance: bool,
    keep: Path | None,
) -> None:
    """Run the sections named, or `all`. The default is `sets`."""
    print(f"{hardware()}; queries: {half}")
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(half, ks, re.compile(only), rounds, lance, keep or Path(scratch))
        with run.database:
            for name in SECTIONS if "all" in sections else sections or ["sets"]:
                SECTIONS[name](run)


if __name__ == "__main__":
    main()
