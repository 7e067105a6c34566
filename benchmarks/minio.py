"""A real S3 server on loopback, for tests and benchmarks."""

import os
import secrets
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.server import answers, free_addresses

BUCKET = "certa"


class Minio:
    def __init__(self, program: str, folder: Path) -> None:
        (self._address,) = free_addresses(1)
        self._command = [program, "server", "--quiet", "--address", self._address, str(folder)]
        self._home = folder.with_name("home")
        (folder / BUCKET).mkdir(parents=True)
        # With keys given, the client never asks a metadata address for any.
        self.client_variables = {
            "AWS_ACCESS_KEY_ID": "certa-test",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://{self._address}",
            "AWS_METADATA_ENDPOINT": f"http://{self._address}",
            "AWS_ALLOW_HTTP": "true",
        }

    def start(self) -> None:
        variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(self._home),
            "MINIO_ROOT_USER": self.client_variables["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": self.client_variables["AWS_SECRET_ACCESS_KEY"],
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        self._process = subprocess.Popen(self._command, env=variables, stdout=subprocess.DEVNULL)
        while not answers(f"http://{self._address}/minio/health/cluster"):
            if self._process.poll() is not None:
                raise RuntimeError(f"minio ended with status {self._process.returncode}")
            time.sleep(0.05)

    @contextmanager
    def silent(self) -> Iterator[None]:
        """Let connections be made, but answer nothing until the end."""
        self._process.send_signal(signal.SIGSTOP)
        # Its other threads go on answering until one of them has taken the signal.
        os.waitpid(self._process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
