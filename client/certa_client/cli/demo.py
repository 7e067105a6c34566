"""certa demo"""

import ast
import os
import shlex
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import MISSING, fields, is_dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from certa_client.cli.output import print_table, say
from certa_client.cli.search import certificate_text
from certa_client.collection import Collection
from certa_client.database import connect
from certa_client.display import counted
from certa_client.snippets import marked_rows
from certa_model.errors import Unavailable
from certa_model.indexes import Index, TextIndex, VectorIndex
from certa_model.queries import Bool, Boost, Hybrid, Match, MultiMatch, Nearest, Phrase, Query

_HOST = "127.0.0.1"
_DIMENSIONS = 128
_NAME = "python-docs"
# Settings for a real server, which would lock the demo out of its own.
_NOT_INHERITED = ("CERTA_API_KEYS", "CERTA_TLS", "CERTA_PREWARM")


@click.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False))
def demo(folder: str | None) -> None:
    """Index Python's own docstrings, serve them, and show each kind of query.

    The data is kept only if DIR is given.
    """
    with TemporaryDirectory(prefix="certa-demo-") as scratch:
        rows = list(_docstrings())
        indexes: list[Index] = [
            TextIndex("name"),
            TextIndex("doc", language="english"),
            VectorIndex("spelling", metric="cosine"),
        ]
        with _serving(folder or scratch) as (target, metrics_port), connect(target) as db:
            started = time.monotonic()
            if _NAME in db.list_collections():
                docs = db.collection(_NAME)
            else:
                docs = db.create_collection(_NAME, rows, indexes=indexes)
            say(
                f"{counted(docs.count(), 'docstring')} of Python's standard library are ready at "
                f"{target}, after {time.monotonic() - started:.1f} s."
            )
            _tour(docs)
            _heading(f"What Prometheus reads at http://{_HOST}:{metrics_port}/metrics")
            for line in _fetch(metrics_port, "/metrics").splitlines():
                if line.startswith("wand_exactness_certificate"):
                    say(line)
    _say_how_to_go_on(folder)


def _tour(docs: Collection) -> None:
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
    rows = marked_rows(hits.to_list(), hits.highlights, length=70)
    print_table([{name: row[name] for name in list(row)[1:]} for row in rows])
    if hits.certificate.attempts:
        say(f"Certificate: {certificate_text(hits.certificate)}")
    elif has_vector:
        say("Certificate: none; distances are exact, and the choice of neighbours is approximate.")
    else:
        say("Certificate: none needed; this kind of query always runs the exact scorer.")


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


@contextmanager
def _serving(folder: str) -> Iterator[tuple[str, int]]:
    """Run `certa serve`, and give its address and metrics port once it is ready."""
    port, metrics_port = _free_port(50051), _free_port(9464)
    flags = [
        "--listen",
        f"{_HOST}:{port}",
        "--metrics",
        f"{_HOST}:{metrics_port}",
        "--workers",
        "1",
    ]
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)
    }
    say("Starting a server. The first start on a machine also compiles the search kernels.")
    command = [sys.executable, "-P", "-m", "certa_client", "serve", *flags, "--", folder]
    with subprocess.Popen(command, env=environment) as server:
        try:
            while not _is_ready(metrics_port):
                if server.poll() is not None:
                    raise Unavailable("the demo's server stopped; its message is above")
                time.sleep(0.1)
            yield f"grpc://{_HOST}:{port}", metrics_port
        finally:
            server.terminate()


def _free_port(preferred: int) -> int:
    try:
        listener = socket.create_server((_HOST, preferred))
    except OSError:
        listener = socket.create_server((_HOST, 0))
    with listener:
        return int(listener.getsockname()[1])


def _is_ready(metrics_port: int) -> bool:
    try:
        _fetch(metrics_port, "/healthz")
    except (OSError, HTTPException):
        return False
    return True


def _fetch(port: int, path: str) -> str:
    with closing(HTTPConnection(_HOST, port, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        if response.status != 200:
            raise HTTPException(f"{path} answered {response.status}")
        return response.read().decode()
