"""The raw queries and SciFact, which no package holds: from a folder, or from their publishers."""

import gzip
import io
import os
import urllib.request
import zipfile
from pathlib import Path

_GAME = "https://raw.githubusercontent.com/quickwit-oss/search-benchmark-game/master/queries.txt"
_MARCO = (
    "https://raw.githubusercontent.com/castorini/anserini-tools/master/"
    "topics-and-qrels/topics.msmarco-passage.dev-subset.txt"
)
_SCIFACT = "https://public.ukp.informatik.tu-darmstadt.de/thakur/BEIR/datasets/scifact.zip"
_FILES = [
    "queries/game-queries.jsonl",
    "queries/msmarco-dev-1000.tsv",
    "scifact/corpus.jsonl.gz",
    "scifact/queries.jsonl",
    "scifact/qrels/test.tsv",
]


def make_sources(target: Path) -> None:
    folder = os.environ.get("CERTA_BENCH_SOURCES")
    try:
        contents = [Path(folder, file).read_bytes() for file in _FILES] if folder else _download()
    except OSError as error:
        raise SystemExit(
            f"cannot get the raw queries and SciFact ({error}). "
            f"Set CERTA_BENCH_SOURCES to a folder that holds {', '.join(_FILES)}"
        ) from error
    for file, content in zip(_FILES, contents, strict=True):
        (target / file).parent.mkdir(parents=True, exist_ok=True)
        (target / file).write_bytes(content)


def _download() -> list[bytes]:
    scifact = zipfile.ZipFile(io.BytesIO(_read(_SCIFACT)))
    return [
        _read(_GAME),
        b"".join(_read(_MARCO).splitlines(keepends=True)[:1000]),
        gzip.compress(scifact.read("scifact/corpus.jsonl")),
        scifact.read("scifact/queries.jsonl"),
        scifact.read("scifact/qrels/test.tsv"),
    ]


def _read(url: str) -> bytes:
    with urllib.request.urlopen(url, timeout=60) as response:
        return bytes(response.read())
