"""Run the benchmarks of search features: `python -m benchmarks.features [SECTION...]`."""

import re
import tempfile
from pathlib import Path
from typing import get_args

import click

from benchmarks.data import Half
from benchmarks.features import costs, rivals
from benchmarks.features.catalogue import SIZES
from benchmarks.features.relevance import relevance
from benchmarks.report import hardware
from benchmarks.text.run import Run

TIMED = {
    "filters": rivals.filters,
    "bool": rivals.nested,
    "text": costs.text_features,
    "vectors": costs.vector_features,
}


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice([*TIMED, "relevance"]))
@click.option("--size", "sizes", type=click.Choice(list(SIZES)), multiple=True, default=list(SIZES))
@click.option(
    "--half", type=click.Choice(get_args(Half.__value__)), default="report", show_default=True
)
@click.option("--only", default="", help="Time only the rows whose name matches this regex.")
@click.option("--lance/--no-lance", default=True, help="Time Lance beside Lucene.")
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep Certa's collections in this folder, and use those that are there.",
)
def main(
    sections: tuple[str, ...],
    sizes: tuple[str, ...],
    half: Half,
    only: str,
    lance: bool,
    keep: Path | None,
) -> None:
    """Run the sections named, or all of them, on 10,000 (small) and 1.03M (large) rows."""
    print(f"{hardware()}; queries: {half}")
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(half, [10], re.compile(only), 1, lance, keep or Path(scratch))
        with run.database:
            for name in sections or [*TIMED, "relevance"]:
                if name == "relevance":
                    relevance(run)
                    continue
                for size in sizes:
                    TIMED[name](run, SIZES[size])


if __name__ == "__main__":
    main()
