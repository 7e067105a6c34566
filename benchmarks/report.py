"""Benchmark output, as Markdown that can go straight into docs/performance.md."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

_VECTOR_UNITS = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}


def hardware() -> str:
    processor = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", processor)
    units = [name for flag, name in _VECTOR_UNITS.items() if flag in processor.split()]
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{model[1] if model else platform.machine()} ({units[0] if units else 'no SIMD'}), "
        f"{len(os.sched_getaffinity(0))} cores, {memory_gib:.0f} GiB, "
        f"Python {platform.python_version()}"
    )


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table whose first column names the row and whose others hold figures."""
    lines = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    print(f"\n{title}\n")
    for name, *figures in lines:
        cells = [name.ljust(widths[0]), *map(str.rjust, figures, widths[1:], strict=True)]
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def print_target(
    what: str,
    measured: float,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    unit: str = "x",
) -> bool:
    """Print a figure beside its target, and return whether the target is met."""
    met = (at_least is None or measured >= at_least) and (at_most is None or measured <= at_most)
    target = f"at least {at_least:g}" if at_least is not None else f"at most {at_most:g}"
    verdict = "met" if met else "NOT MET"
    print(f"- {verdict}: {what}: {measured:.4g}{unit} (target: {target}{unit})", flush=True)
    return met


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
