"""The `certa` command and a real server, each in a process of its own."""

import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

CERTA = [sys.executable, "-m", "certa_client"]


@dataclass(frozen=True)
class RunningServer:
    target: str
    metrics_url: str
    pid: int
    # From the start of the process until it reported that it serves.
    start_seconds: float


@contextmanager
def running_server(
    folder: Path | str, *flags: str, env: Mapping[str, str] | None = None
) -> Iterator[RunningServer]:
    """Run `certa serve` on free loopback ports, and wait until it serves."""
    listen, metrics = free_addresses(2)
    command = [*CERTA, "serve", str(folder), "--listen", listen, "--metrics", metrics, *flags]
    start = time.perf_counter()
    with subprocess.Popen(command, env=env) as process:
        try:
            while not answers(f"http://{metrics}/healthz"):
                if process.poll() is not None:
                    raise RuntimeError(f"certa serve ended with status {process.returncode}")
                time.sleep(0.02)
            seconds = time.perf_counter() - start
            yield RunningServer(
                f"grpc://{listen}", f"http://{metrics}/metrics", process.pid, seconds
            )
        finally:
            process.terminate()


def free_addresses(count: int) -> list[str]:
    # All are held until the last is chosen, so that they differ.
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]
    for listener in listeners:
        listener.close()
    return addresses


def answers(url: str) -> bool:
    with suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False
