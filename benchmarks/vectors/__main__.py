"""python -m benchmarks.vectors [SECTION...]"""

import argparse
from collections.abc import Callable
from pathlib import Path

import faiss

from benchmarks.report import hardware
from benchmarks.vectors import building, searching
from benchmarks.vectors.peers import Peer


def main() -> None:
    sections: dict[str, Callable[[], object]] = {
        "batch": lambda: searching.batches(options.half, options.plots),
        "single": lambda: searching.singles(options.half),
        "lance": lambda: searching.lance(options.half),
        "kinds": lambda: searching.kinds(options.half),
        "exact": lambda: searching.exact(options.half),
        "scaling": lambda: searching.scaling(options.half),
        "recall": lambda: searching.recall(options.half),
        "options": lambda: searching.options(options.half),
        "history": lambda: building.history(options.half),
        "size": building.size,
        "optimize": building.certa_build,
        "build": building.build,
    }
    parser = argparse.ArgumentParser(description="Vector search beside ScaNN, FAISS and Lance.")
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; or all")
    parser.add_argument("--half", choices=("tune", "report"), default="report")
    parser.add_argument("--plots", type=Path, help="a folder for the plots of the batch section")
    parser.add_argument("--built", action="store_true", help="skip peers with no index built yet")
    options = parser.parse_args()
    Peer.builds_missing = not options.built
    chosen = options.sections or ["batch", "single"]
    if chosen == ["all"]:
        chosen = [name for name in sections if name != "optimize"]  # build includes it
    if unknown := set(chosen) - sections.keys():
        parser.error(f"no such section: {', '.join(unknown)}")
    print(hardware())
    threads = faiss.omp_get_max_threads()
    for name in chosen:
        faiss.omp_set_num_threads(threads if name == "build" else 1)
        sections[name]()


main()
