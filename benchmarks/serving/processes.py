"""What a server's processes have used. Linux only."""

import re
import time
from pathlib import Path


def family(process: int) -> list[int]:
    """Return a process and all its descendants."""
    lists = Path(f"/proc/{process}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return [process, *(member for child in children for member in family(child))]


def cpu_seconds(processes: list[int]) -> float:
    # The id that clock_getcpuclockid gives. /proc counts only in steps of 10 ms.
    return sum(time.clock_gettime((~process << 3) | 2) for process in processes)


def resident_bytes(processes: list[int]) -> int:
    statuses = "".join(Path(f"/proc/{process}/status").read_text() for process in processes)
    return 1_024 * sum(map(int, re.findall(r"VmRSS:\s*(\d+) kB", statuses)))
