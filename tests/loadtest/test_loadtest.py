"""`certa loadtest` as a user runs it, against a real server."""

import json
import multiprocessing
import os
import re
import subprocess
import threading
import time

import numpy as np
import pytest
from click.testing import CliRunner

from certa_client import Nearest, TextIndex, VectorIndex, connect
from certa_client.cli import main
from certa_client.loadtest import clients
from certa_client.loadtest.tables import legend
from certa_model.errors import ResourceExhausted
from tests.programs import program

WORDS = ["amber", "birch", "cedar", "delta", "ember", "fjord", "grove"]
NAME = "loadtest"


def make_rows(count=300):
    rng = np.random.default_rng(7)
    return [
        {"id": key, "body": " ".join(rng.choice(WORDS, 4)), "v": rng.random(4).tolist()}
        for key in range(count)
    ]


@pytest.fixture(scope="module")
def docs(remote_db):
    indexes = [TextIndex("body"), VectorIndex("v")]
    docs = remote_db.create_collection(NAME, make_rows(), "id", indexes)
    docs.search_batch(["amber", Nearest([1, 0, 0, 0], "v")])  # compiles with no timeout
    yield docs
    remote_db.drop_collection(NAME)


@pytest.fixture
def run(docs, server, tmp_path, monkeypatch):
    """Run the command in a folder that holds queries.txt. Return its result and its report."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "queries.txt").write_text("amber birch\ncedar\nfjord grove\n")

    def run(*arguments, name=NAME):
        common = ["--target", server.target, "--duration", "0.3", "--warm-up", "0.05"]
        command = ["loadtest", name, *common, "--json", "report.json", *map(str, arguments)]
        result = CliRunner().invoke(main, command, catch_exceptions=False)
        report = tmp_path / "report.json"
        return result, json.loads(report.read_text()) if report.exists() else None

    return run


@pytest.fixture
def during_timing(monkeypatch):
    """Call a function after the checks and the warm-up, just before the first timed block."""

    def arrange(action):
        run, blocks = clients.Clients.run, []

        def run_block(self, variant, seconds):
            blocks.append(variant)
            if len(blocks) == 2:
                action()
            return run(self, variant, seconds)

        monkeypatch.setattr(clients.Clients, "run", run_block)

    return arrange


def test_a_comparison_runs_abba_and_its_census_counts_the_timed_queries(run, server):
    result, report = run(
        *("queries.txt", "--as", "or", "--field", "body", "--metrics", server.metrics_url),
        *("--processes", 2, "--concurrency", 3, "--versus", "batch=3", "--versus", "k=5"),
    )
    assert result.exit_code == 0
    assert [block["variant"] for block in report["blocks"]] == list("ABBA")
    for name, batch, k in [("A", 1, 10), ("B", 3, 5)]:
        assert legend(report)[name] == f"{server.target}, k {k}, batch {batch}"
        variant = report["variants"][name]
        queries, census = variant["calls"] * batch, variant["certificate"]
        assert variant["errors"] == 0 < queries
        assert variant["qps"] == pytest.approx(queries / variant["seconds"])
        assert census["attempts"] == queries
        assert census["strict"] + census["exhaustive"] + census["fallbacks"] == queries
        assert census["candidates"] == queries * (k + 1)
        assert f"{census['attempts']:,}" in result.stdout
        assert list(variant["latency_ms"].values()) == sorted(variant["latency_ms"].values())


def test_an_open_loop_sends_a_mix_on_schedule_and_its_writes_change_no_row(run, docs, tmp_path):
    np.save("vectors.npy", np.eye(4))
    hybrid = {"hybrid": {"queries": ["amber", {"nearest": {"vector": [1, 0, 0, 0], "field": "v"}}]}}
    (tmp_path / "more.jsonl").write_text(json.dumps(hybrid))
    rows, version = docs.scan(select=["body", "v"]).read_all(), docs.describe().version
    result, report = run(
        *("queries.txt", "vectors.npy", "more.jsonl", "--vector-field", "v", "--writes", 0.2),
        *("--rate", 80, "--duration", 0.5, "--processes", 2, "--timeout", 120),
    )
    assert result.exit_code == 0
    calls = {kind: some["calls"] for kind, some in report["variants"]["A"]["kinds"].items()}
    assert calls == {"text": 12, "vector": 16, "hybrid": 4, "write": 8}
    assert report["variants"]["A"]["errors"] == 0
    assert docs.describe().version > version
    assert docs.scan(select=["body", "v"]).read_all() == rows


@pytest.fixture
def stall(server, monkeypatch, during_timing):
    """Make the server's first timed search take this long."""

    def arrange(seconds):
        search, first = server.engine.search, threading.Lock()

        def slow_search(*arguments):
            if first.acquire(blocking=False):
                time.sleep(seconds)
            return search(*arguments)

        during_timing(lambda: monkeypatch.setattr(server.engine, "search", slow_search))

    return arrange


def test_an_open_loop_charges_a_stall_to_every_call_that_it_delayed(run, stall):
    stall(0.6)
    _, report = run("queries.txt", "--rate", 100, "--concurrency", 1, "--timeout", 120)
    variant = report["variants"]["A"]
    # Only one call was slow, but all 30 were due before it ended.
    assert (variant["calls"], variant["errors"]) == (30, 0)
    assert variant["latency_ms"]["p50"] > 300
    assert variant["seconds"] > 0.6


def test_a_rate_beyond_the_server_ends_on_time_and_counts_what_was_not_sent(run):
    _, report = run("queries.txt", "--rate", 100_000, "--concurrency", 1, "--timeout", 0.1)
    variant = report["variants"]["A"]
    assert variant["calls"] == 30_000
    # A call with a moment left is sent and then expires, so the split depends on the machine.
    missed = {name: failure["count"] for name, failure in variant["failures"].items()}
    assert "NOT_SENT" in missed
    assert missed["NOT_SENT"] + missed.get("DEADLINE_EXCEEDED", 0) > 20_000


def test_an_answer_that_changes_under_load_fails_the_test(run, remote_db, name, during_timing):
    other = remote_db.create_collection(name, make_rows(), "id", [TextIndex("body")])
    during_timing(lambda: other.delete(other.search("cedar").keys[:1]))
    result, report = run("queries.txt", name=name)
    assert result.exit_code == 1
    assert "A gave wrong results" in result.stderr
    assert report["variants"]["A"]["failures"]["WRONG_RESULT"]["count"] > 0


def test_a_client_process_that_dies_ends_the_test(run, during_timing):
    others = set(multiprocessing.active_children())
    during_timing(lambda: (set(multiprocessing.active_children()) - others).pop().kill())
    result, _ = run("queries.txt")
    assert result.exit_code == 1
    assert "a client process ended" in result.stderr


def test_targets_that_disagree_are_not_timed(run, tmp_path):
    with connect(tmp_path / "other") as other:
        other.create_collection(NAME, make_rows(299), "id", [TextIndex("body")])
    result, report = run("queries.txt", "--versus", "target=other")
    assert (result.exit_code, report) == (1, None)
    assert "query 1 ('amber birch') did not get the same answer from A and from B" in result.stderr


def test_the_page_stands_alone_and_shows_a_servers_words_as_text(
    run, server, monkeypatch, during_timing, tmp_path
):
    chromium, search = program("chromium"), server.engine.search
    markup = "<b id=loud>full</b> [red]"

    def refuse_some(name, queries, *rest):
        if queries == ["cedar"]:
            raise ResourceExhausted(markup)
        return search(name, queries, *rest)

    during_timing(lambda: monkeypatch.setattr(server.engine, "search", refuse_some))
    result, report = run("queries.txt", "--html", "report.html", "--api-key", "a-secret")
    variant = report["variants"]["A"]
    assert variant["failures"]["RESOURCE_EXHAUSTED"]["count"] == pytest.approx(
        variant["calls"] / 3, abs=4
    )
    assert "[red]" in result.stdout

    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    flags = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        f"--user-data-dir={tmp_path / 'browser'}",
    ]
    flags += [
        *offline,
        "--host-resolver-rules=MAP * ~NOTFOUND",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    browser = [chromium, *flags, "--dump-dom", (tmp_path / "report.html").as_uri()]
    page = subprocess.run(browser, capture_output=True, text=True, check=True).stdout
    assert page.count("<svg") == 4
    assert f"{variant['calls']:,}" in page
    assert "&lt;b id=loud&gt;full&lt;/b&gt;" in page
    assert not re.search(r"<script|<link|<b |src=|href=|url\(", page)
    assert "a-secret" not in page + json.dumps(report)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--as", "phrase"], "needs exactly one --field"),
        (["--as", "or", "--field", "bodyy"], "did you mean 'body'"),
        (["--versus", "k"], "takes OPTION=VALUE"),
        (["--versus", "ratee=5"], "did you mean 'rate'"),
        (["--versus", "concurrency=0"], "not in the range"),
        (["--versus", "collection=absent"], "absent"),
        (["--duration", "inf"], "not in the range"),
        (["--rate", "nan"], "not a number"),
        (["--timeout", "0"], "--timeout"),
        (["--metrics", "127.0.0.1:9464"], "takes a URL"),
        (["--html", "absent/report.html"], "cannot write"),
    ],
)
def test_a_bad_option_is_named_before_any_load(run, arguments, cause):
    result, report = run("queries.txt", *arguments)
    assert result.exit_code != 0
    assert report is None
    assert cause in result.stderr
