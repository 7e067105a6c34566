"""A real Prometheus scrapes a real server, with the shipped settings, rules and dashboard."""

import json
import math
import re
import shutil
import subprocess
import time
import urllib.parse
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from benchmarks.server import answers, free_addresses, running_server
from certa_client import Certificate, InvalidArgument, Match, TextIndex, connect
from tests.programs import program

DEPLOY = Path(__file__).parents[2] / "deploy"
PANELS = json.loads((DEPLOY / "grafana/dashboards/certa.json").read_text())["panels"]
(ALERTS,) = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture(scope="module")
def monitored(tmp_path_factory):
    executable, folder = program("prometheus"), tmp_path_factory.mktemp("monitored")
    settings = shutil.copytree(DEPLOY / "prometheus", folder / "settings") / "prometheus.yml"
    with running_server(folder / "data") as server, connect(server.target) as database:
        # The one change: outside Compose the server has no host name.
        metrics = urllib.parse.urlsplit(server.metrics_url).netloc
        settings.write_text(settings.read_text().replace("certa:9464", metrics))
        (address,) = free_addresses(1)

        def query(expression):
            parameters = urllib.parse.urlencode({"query": expression})
            with urllib.request.urlopen(f"http://{address}/api/v1/query?{parameters}") as reply:
                return [float(series["value"][1]) for series in json.load(reply)["data"]["result"]]

        flags = f"--config.file={settings}", f"--storage.tsdb.path={folder / 'series'}"
        with subprocess.Popen([executable, *flags, f"--web.listen-address={address}"]) as process:
            try:
                rows = [{"body": text} for text in ("fox", "red fox", "owl", "owl")]
                docs = database.create_collection("docs", rows, indexes=[TextIndex("body")])
                wait_until(lambda: answers(f"http://{address}/-/ready"))
                attempts = "sum(wand_exactness_certificate_attempts_total)"
                # A rate needs two scrapes with some traffic between them.
                for scrapes in (1, 2):
                    send_traffic(docs)
                    wait_until(lambda n=scrapes: query(attempts) == [3 * n])
                yield SimpleNamespace(query=query)
            finally:
                process.terminate()


def send_traffic(docs):
    """One error, then one search for each of the certificate's verdicts."""
    with pytest.raises(InvalidArgument):
        docs.search(Match("fox", "missing"))
    docs.search(Match("fox", "body"), k=1)  # strict, from 2 candidates
    docs.search(Match("red", "body"), k=1)  # exhaustive, from 1
    docs.search(Match("owl", "body"), k=1)  # a tie, from 2


def test_prometheus_reads_the_certificate_counters_back(monitored):
    names = [f"wand_exactness_certificate_{field}_total" for field in Certificate._fields]
    counts = Certificate(*(monitored.query(f'{name}{{job="certa"}}')[0] for name in names))
    assert counts == Certificate(attempts=6, strict=2, exhaustive=2, fallbacks=2, candidates=10)


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_every_query_of_the_dashboard_gives_a_number(monitored, panel):
    for target in panel["targets"]:
        values = monitored.query(target["expr"].replace("$__rate_interval", "5m"))
        assert any(map(math.isfinite, values)), target["expr"]


@pytest.mark.parametrize("rule", ALERTS["rules"], ids=lambda rule: rule["alert"])
def test_an_alert_watches_real_series_and_is_quiet_on_a_healthy_server(monitored, rule):
    selectors = re.findall(r"\b(?:certa_\w+|up)(?:\{[^}]*\})?", rule["expr"])
    assert selectors
    assert all(map(monitored.query, selectors))
    assert monitored.query(rule["expr"]) == []
