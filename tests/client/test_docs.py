"""Runs the Python blocks and the `certa` commands of the README and the manual.

A page's blocks run in order, in an empty folder with a copy of examples/. They share the client's
names and `db`, a connection to a fresh server, which also answers for the default address.
A line `<!-- not run: why -->` before a block leaves it out, and so does Docker in it.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import certa_client
from certa_client.cli import main
from certa_client.database import DEFAULT_TARGET
from certa_client.remote import RemoteService
from certa_server.embedded import open_service
from certa_server.server import Server
from certa_server.settings import Settings

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^(<!-- not run.*\n+)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
COMMAND = re.compile(r"^(?:\$ )?(?:\.venv/bin/)?certa (?!serve|demo|loadtest)(.*)", re.MULTILINE)


def steps(page):
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        left_out, language, code = block.groups()
        if language == "python" and not left_out:
            yield compile("\n" * text.count("\n", 0, block.start(3)) + code, str(page), "exec")
        elif language in ("sh", "bash", "console") and not left_out and "docker" not in code:
            for line in COMMAND.findall(code.replace("\\\n", " ")):
                yield shlex.split(line, comments=True)


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if any(steps(page))]


@pytest.fixture
def page_server(tmp_path, monkeypatch):
    """Keep a page to its own server and folder, whatever addresses it names."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    settings = Settings("certa-data", listen="127.0.0.1:0", metrics=None, warm_up=False)
    with Server(settings) as server:
        own_targets = {server.target}

        def remote(target, **options):
            target = server.target if target == DEFAULT_TARGET else target
            assert target in own_targets, "mark this block as not run"
            return RemoteService(target, **options)

        def start_server(settings):
            assert settings.listen == "127.0.0.1:0", "mark this block as not run"
            started = Server(settings)
            own_targets.add(started.target)
            return started

        def embedded(location, **options):
            assert "://" not in location, "mark this block as not run"
            assert Path(location).resolve().is_relative_to(tmp_path), "use a relative folder"
            return open_service(location, **options)

        monkeypatch.setattr("certa_client.remote.RemoteService", remote)
        monkeypatch.setattr("certa_server.embedded.open_service", embedded)
        monkeypatch.setattr("certa_server.server.Server", start_server)
        yield


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, page_server):
    with certa_client.connect() as db:
        names = {name: getattr(certa_client, name) for name in certa_client.__all__} | {"db": db}
        for step in steps(page):
            if isinstance(step, list):
                assert not any(word.startswith("/") or "s3://" in word for word in step), step
                result = CliRunner().invoke(main, step, catch_exceptions=False)
                assert result.exit_code == 0, (step, result.output)
            else:
                exec(step, names)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_between_pages_lead_somewhere(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
