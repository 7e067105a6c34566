"""Measure the server: `python -m benchmarks.serving`."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.data import DATA
from benchmarks.report import hardware
from benchmarks.serving import cost, overload
from benchmarks.serving.opensearch import running_opensearch
from benchmarks.text.corpora import PASSAGES
from certa_client import TextIndex, connect


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("cost", "overload"))
    parser.add_argument("--rounds", type=int, default=1, help="of A-B-B-A")
    parser.add_argument("--warm-seconds", type=float, default=60, help="for OpenSearch's JIT")
    options = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        with connect(folder) as db:
            rows = PASSAGES.table(["body"])
            db.create_collection(cost.COLLECTION, rows, "id", [TextIndex("body")])
        if options.only != "overload":
            with running_opensearch(PASSAGES) as peer:
                cost.warm_up(peer, options.warm_seconds)
                cost.compare(Path(folder), peer, options.rounds)
        if options.only != "cost":
            overload.measure(Path(folder))


if __name__ == "__main__":
    main()
