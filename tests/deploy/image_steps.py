"""The Dockerfile's install and start steps, run without a Docker engine: `make test-image`.

Its folders move under a temporary root, and its addresses to free loopback ports. The base image
and the change of user are left out.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dockerfile_parse import DockerfileParser

from benchmarks.server import free_addresses
from certa_client import TextIndex, connect

ROOT = Path(__file__).parents[2]


class Image:
    def __init__(self, root):
        self.listen, self.metrics = free_addresses(2)
        text = (ROOT / "Dockerfile").read_text()
        text = re.sub(r"(?<![\w/])/(?=src|opt/certa|var/lib/certa)", f"{root}/", text)
        text = re.sub(r"[\d.]+:9464", self.metrics, text.replace("0.0.0.0:50051", self.listen))
        (root / "Dockerfile").write_text(text)
        self._parser = DockerfileParser(str(root), parent_env={"PATH": os.defpath})
        self.volume = Path(self.values("VOLUME")[0])
        self.env = self._parser.envs

    def values(self, instruction):
        return [s["value"] for s in self._parser.structure if s["instruction"] == instruction]

    def build(self):
        source = Path(self.values("WORKDIR")[0])
        source.mkdir()
        for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
        # pip keeps this machine's settings, and gets nothing of this environment's packages.
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        env["PATH"] = f"{Path(sys.executable).parent}:{os.defpath}"
        *build_stage, _add_user = self.values("RUN")
        for step in build_stage:
            subprocess.run(step, shell=True, cwd=source, env=env, check=True)
        shutil.rmtree(source)  # the last stage does not have it
        self.volume.mkdir(parents=True)

    def command(self, *arguments):
        (entrypoint,), (default,) = self.values("ENTRYPOINT"), self.values("CMD")
        return [*json.loads(entrypoint), *(arguments or json.loads(default))]

    def run(self, command):
        options = {"cwd": self.volume, "capture_output": True, "text": True}
        return subprocess.run(command, env=self.env, **options)

    def is_healthy(self):
        check = json.loads(self.values("HEALTHCHECK")[0].partition("CMD")[2])
        return self.run(check).returncode == 0

    @contextmanager
    def started(self, log):
        with (
            log.open("w") as output,
            subprocess.Popen(
                self.command(), cwd=self.volume, env=self.env, stderr=output
            ) as server,
        ):
            try:
                while not self.is_healthy():
                    assert server.poll() is None, log.read_text()
                    time.sleep(1)
                with connect(f"grpc://{self.listen}") as database:
                    yield database
            finally:
                server.terminate()
        assert server.returncode == 0


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    image = Image(tmp_path_factory.mktemp("image"))
    image.build()
    return image


def test_data_and_kernels_outlive_a_restart_in_the_volume(image, tmp_path):
    assert not image.is_healthy()
    with image.started(tmp_path / "first.log") as database:
        database.create_collection("docs", [{"body": "a red fox"}], indexes=[TextIndex("body")])
    assert "Compiling" in (tmp_path / "first.log").read_text()
    assert {path.name for path in image.volume.iterdir()} == {"data", "kernels"}

    with image.started(tmp_path / "second.log") as database:
        assert database.collection("docs").search("fox").keys.tolist() == [0]
        (image.volume / "queries.txt").write_text("fox\n")
        target = f"--target=grpc://{image.listen}"
        loadtest = "loadtest", "docs", "queries.txt", target, "--duration=0.2", "--warm-up=0.1"
        done = image.run(image.command(*loadtest, "--html=report.html"))
    assert "Compiling" not in (tmp_path / "second.log").read_text()
    assert done.returncode == 0, done.stderr
    assert "<svg" in (image.volume / "report.html").read_text()


def test_what_is_left_of_the_libraries_loads_files(image, tmp_path):
    pq.write_table(pa.table({"body": ["a red fox"]}), tmp_path / "rows.parquet")
    (tmp_path / "rows.csv").write_text("body\na red fox\n")
    (tmp_path / "rows.jsonl").write_text('{"body": "a red fox"}\n')
    for kind in ("parquet", "csv", "jsonl"):
        load = "load", kind, tmp_path / f"rows.{kind}", "--text=body:english"
        for arguments in (load, ("search", kind, "foxes")):
            done = image.run(image.command(*arguments, f"--target={tmp_path / 'data'}"))
            assert done.returncode == 0, done.stderr
        assert "a red fox" in done.stdout
