"""Where the benchmark data lives, and how it is read."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

# Outside the repository, because several sources may not be passed on.
DATA = Path(os.environ.get("CERTA_BENCH_DATA") or "~/.cache/certa-bench").expanduser().resolve()

type Half = Literal["tune", "report", "all"]


def data_path(relative: str) -> Path:
    """Return a file or folder that `make bench-data` builds."""
    path = DATA / relative
    if not path.exists():
        raise SystemExit(f"{path} is missing: run `make bench-data`, or set CERTA_BENCH_DATA")
    return path


def half_of[T](queries: Sequence[T], half: Half) -> Sequence[T]:
    """Kernels are tuned on the even-numbered queries, and figures come from the odd ones."""
    return {"tune": queries[0::2], "report": queries[1::2], "all": queries}[half]


def query_texts(name: str, half: Half) -> Sequence[str]:
    return half_of(data_path(f"queries/{name}.txt").read_text("utf-8").splitlines(), half)


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a path to fill, which becomes `target` on success: a cut-off build leaves nothing."""
    scratch = target.with_name(f".{target.name}.{os.getpid()}.partial")
    scratch.mkdir(parents=True)
    try:
        yield scratch / target.name
        (scratch / target.name).rename(target)
    finally:
        shutil.rmtree(scratch)


def size_on_disk(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
