"""What a server's processes hold over time, in enough detail to tell a leak from a single step."""

import os
from collections import Counter
from pathlib import Path
from statistics import median
from typing import NamedTuple

# How far any stretch after warm-up may exceed the first. Growth is per process, so that one
# worker's leak cannot hide behind what another gives back.
ALLOWED_GROWTH = {"private_mib": 12, "mapped_mib": 16, "descriptors": 12}
STRETCH_SAMPLES = 10


class Footprint(NamedTuple):
    private_mib: float
    mapped_mib: float
    descriptors: int
    libraries: frozenset

    @classmethod
    def of(cls, process_id):
        folder = Path(f"/proc/{process_id}")
        status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
        private, files, shared = (
            int(status[name].split()[0]) / 1024 for name in ("RssAnon", "RssFile", "RssShmem")
        )
        mapped = (folder / "maps").read_text().splitlines()
        libraries = frozenset(line.rpartition("/")[2] for line in mapped if ".so" in line)
        return cls(private, files + shared, len(os.listdir(folder / "fd")), libraries)


class History:
    """Prints each sample as it comes, with what happened since the one before."""

    def __init__(self):
        self._last = {}
        self._totals = Counter()
        self._after_warm_up = {}
        print("seconds; for each process: private MiB + mapped MiB, descriptors; events")

    def add(self, seconds, process_ids, totals, is_warm):
        cells = []
        events = [f"{name} +{more:.0f}" for name, more in (Counter(totals) - self._totals).items()]
        self._totals = Counter(totals)
        for name, process_id in process_ids.items():
            now = Footprint.of(process_id)
            loaded = sorted(now.libraries - self._last.get(process_id, now).libraries)
            if loaded:
                events.append(f"{name} loaded {len(loaded)} libraries, such as {loaded[:3]}")
            self._last[process_id] = now
            if is_warm:
                self._after_warm_up.setdefault(name, []).append(now)
            cells.append(f"{name}: {now[0]:5.1f} + {now[1]:5.1f}, {now[2]:2}")
        print(f"{seconds:4.0f}", *cells, ", ".join(events), sep=" | ", flush=True)

    def growth(self):
        """Print the median of each stretch after warm-up, and return what grew too much."""
        faults = []
        for name, samples in self._after_warm_up.items():
            for figure, allowed in ALLOWED_GROWTH.items():
                values = [getattr(sample, figure) for sample in samples]
                starts = range(0, len(values), STRETCH_SAMPLES)
                medians = [median(values[start : start + STRETCH_SAMPLES]) for start in starts]
                print(name, figure, [round(value, 1) for value in medians])
                if max(medians) > medians[0] + allowed:
                    faults.append(f"{figure} of {name} grew by {max(medians) - medians[0]:.0f}")
        return faults
