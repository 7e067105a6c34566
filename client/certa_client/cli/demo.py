"""certa demo"""

import ast
import shlex
import shutil
import socket
import sys
import sysconfig
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import MISSING, fields, is_dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from certa_client.cli.output import print_table, say
from certa_client.cli.search import certificate_text
from certa_client.collection import Collection
from certa_client.database import Database, connect
from certa_client.hits import Hits
from certa_client.snippets import make_snippet
from certa_model.indexes import Index, TextIndex, VectorIndex
from certa_model.queries import Bool, Boost, Hybrid, Match, MultiMatch, Nearest, Phrase, Query

_HOST = "127.0.0.1"
_DIMENSIONS = 128
_NAME = "python-docs"
_PIPED_WIDTH = 100
_SCORE_AND_GAPS = 17
_SHORTEST_DOC = 28


@click.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False))
def demo(folder: str | None) -> None:
    """Index Python's own docstrings, serve them, and show each kind of query.

    The data is kept only if DIR is given.
    """
    from certa_server.server import Server
    from certa_server.settings import Settings

    port, metrics_port = _free_port(50051), _free_port(9464)
    with (
        TemporaryDirectory(prefix="certa-demo-") as scratch,
        Server(
            Settings(folder or scratch, listen=f"{_HOST}:{port}", metrics=f"{_HOST}:{metrics_port}")
        ) as server,
        connect(server.target) as db,
    ):
        say(f"A server is listening at {server.target}.")
        _tour(db.collection(_NAME) if _NAME in db.list_collections() else _load(db))
        _heading(f"What Prometheus reads at {server.metrics_url}")
        for line in _read_metrics(metrics_port).splitlines():
            if line.startswith("wand_exactness_certificate"):
                say(line)
    _say_how_to_go_on(folder)


def _load(db: Database) -> Collection:
    rows = list(_docstrings())
    indexes: list[Index] = [
        TextIndex("name"),
        TextIndex("doc", language="english"),
        VectorIndex("spelling", metric="cosine"),
    ]
    started = time.monotonic()
    docs = db.create_collection(_NAME, rows, indexes=indexes)
    seconds = time.monotonic() - started
    say(f"It indexed {len(rows):,} docstrings of Python's standard library in {seconds:.1f} s.")
    return docs


def _tour(docs: Collection) -> None:
    say()
    say("A certificate tells how the top hits were proved exact: by a clear gap below the last")
    say("(strict), by seeing every match (exhaustive), or by settling a tie (fallback).")
    _show(docs, "Match: any of the words", Match("compress a file", "doc"))
    _show(docs, "Match: all of the words", Match("thread lock timeout", "doc", operator="and"))
    _show(docs, "Phrase", Phrase("regular expression", "doc"))
    _show(
        docs, "MultiMatch: boosted fields", MultiMatch("temporary directory", {"name": 2, "doc": 1})
    )
    _show(docs, "Fuzzy: with typos", Match("randm integr", "doc", fuzziness="auto"))
    _show(docs, "Bool", Bool(must=[Match("socket", "doc")], must_not=[Match("server", "doc")]))
    _show(docs, "Boost: demote some", Boost(Match("archive", "doc"), Match("zip", "doc")))
    _show(docs, "A search box, with a filter", '"command line" pars*', where="kind = 'class'")
    say()
    say("The demo downloads no model, so its vectors count the letter triples of each name: they")
    say("find similar spelling, not similar meaning. For meaning, see --embed in `certa load`.")
    nearest = Nearest(_spelling("tempdirectory"), "spelling")
    _show(docs, "Nearest: names spelled like 'tempdirectory'", nearest)
    _show(
        docs, "Hybrid: that, fused with 'temporary'", Hybrid([Match("temporary", "doc"), nearest])
    )


def _show(docs: Collection, title: str, query: Query, where: str | None = None) -> None:
    has_vector = isinstance(query, Nearest | Hybrid)
    highlight = [] if isinstance(query, Nearest) else ["name", "doc"]
    hits = docs.search(query, k=3, where=where, select=["name", "doc"], highlight=highlight)
    _heading(title)
    if not has_vector:
        say(_as_typed(query) + (f" where {where}" if where else ""))
    print_table(list(_fitted(hits)))
    if hits.certificate.attempts:
        say(f"Certificate: {certificate_text(hits.certificate)}")
    elif has_vector:
        say("Certificate: none; distances are exact, and the choice of neighbours is approximate.")
    else:
        say("Certificate: none needed; this kind of query always runs the exact scorer.")


def _fitted(hits: Hits) -> Iterator[dict[str, Any]]:
    """Cut each docstring so that its row fits one line, in a terminal or a pipe."""
    rows = hits.to_list()
    width = shutil.get_terminal_size((_PIPED_WIDTH, 0)).columns
    room = width - max((len(row["name"]) for row in rows), default=0) - _SCORE_AND_GAPS
    for row, found in zip(rows, hits.highlights or [{}] * len(rows), strict=True):
        del row["_row_id"]
        for column, length in (("name", None), ("doc", max(room, _SHORTEST_DOC))):
            row[column] = make_snippet(row[column], found.get(column, ()), length)
        yield row


def _as_typed(value: Any) -> str:
    """Write a query as one would in Python, leaving out the defaults."""
    if isinstance(value, list):
        return f"[{', '.join(map(_as_typed, value))}]"
    if not is_dataclass(value):
        return repr(value)
    arguments = [
        ("" if field.default is MISSING else f"{field.name}=") + _as_typed(given)
        for field in fields(value)
        if (given := getattr(value, field.name)) != field.default
    ]
    return f"{type(value).__name__}({', '.join(arguments)})"


def _heading(title: str) -> None:
    click.secho(f"\n{title}", bold=True)


def _say_how_to_go_on(folder: str | None) -> None:
    # `make demo` runs this from an environment that is not on the user's PATH.
    command = sys.argv[0] if Path(sys.argv[0]).name == "certa" else "certa"
    certa = "certa" if shutil.which("certa") else shlex.quote(command)
    _heading("The demo's server has stopped. To go on with your own data:")
    say(f"  {certa} serve                        # and in another terminal:")
    say(f"  {certa} load docs FILE               # CSV, TSV, JSON Lines, Parquet or Arrow")
    say(f"  {certa} search docs 'some words'")
    say("Or, with no server, add --target FOLDER to the last two.")
    if folder is not None:
        say(f"The docstrings remain: {certa} search {_NAME} gzip --target {shlex.quote(folder)}")


def _docstrings() -> Iterator[dict[str, Any]]:
    """Read the top-level modules' sources, without running them."""
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")):
        with suppress(SyntaxError, OSError):
            yield from _documented(ast.parse(path.read_bytes()), path.stem, "module")


def _documented(node: Any, name: str, kind: str) -> Iterator[dict[str, Any]]:
    if doc := ast.get_docstring(node):
        words = " ".join(doc.encode(errors="replace").decode().split())
        yield {"name": name, "kind": kind, "doc": words, "spelling": _spelling(name)}
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef) and not child.name.startswith("_"):
            kind = "class" if isinstance(child, ast.ClassDef) else "function"
            yield from _documented(child, f"{name}.{child.name}", kind)


def _spelling(name: str) -> NDArray[np.float32]:
    padded = f" {name.lower()} ".encode()
    triples = [zlib.crc32(padded[at : at + 3]) % _DIMENSIONS for at in range(len(padded) - 2)]
    return np.bincount(triples, minlength=_DIMENSIONS).astype(np.float32)


def _free_port(preferred: int) -> int:
    try:
        listener = socket.create_server((_HOST, preferred))
    except OSError:
        listener = socket.create_server((_HOST, 0))
    with listener:
        return int(listener.getsockname()[1])


def _read_metrics(port: int) -> str:
    with closing(HTTPConnection(_HOST, port, timeout=30)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()
