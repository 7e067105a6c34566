"""ScaNN in a long-lived process, which times itself so that the pipe is not counted.

ScaNN has no build for Python 3.14, so it gets a Python 3.13 of its own in the data folder.
"""

import atexit
import pickle
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.data import DATA, atomic
from benchmarks.tools import conda_package

_VERSION = "1.4.2"


@cache
def scann_process() -> subprocess.Popen[bytes]:
    python = conda_package("python", "3.13") / "bin/python"
    packages = DATA / "tools" / f"scann-{_VERSION}"
    if not packages.exists():
        with atomic(packages) as target:
            install = [sys.executable, "-m", "pip", "--python", str(python), "install", "-qq"]
            subprocess.run([*install, "--target", str(target), f"scann=={_VERSION}"], check=True)
    command = [str(python), "-P", str(Path(__file__).with_name("scann_peer.py"))]
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env={"PYTHONPATH": packages})
    atexit.register(process.communicate)
    return process


def ask_scann(function: str, *arguments: object) -> Any:
    """Call a function of scann_peer.py."""
    process = scann_process()
    assert process.stdin and process.stdout
    pickle.dump((function, *arguments), process.stdin)
    process.stdin.flush()
    try:
        return pickle.load(process.stdout)
    except EOFError:
        raise SystemExit("ScaNN's process has ended; its error is above") from None
