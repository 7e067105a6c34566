"""One worker's metrics, as a row of numbers at fixed places.

With several workers the rows are in shared memory, where they outlive a worker that dies, and one
process adds them up at each scrape.
"""

import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certa.v1 import service_pb2
from certa_model.errors import CertaError
from certa_model.queries import Bool, Boost, Hybrid, Match, MultiMatch, Nearest, Phrase, Query
from certa_model.results import Certificate

SERVICE = service_pb2.DESCRIPTOR.services_by_name["CertaService"]
CODES = ("OK", CertaError.code, *(error.code for error in CertaError.__subclasses__()))
QUERY_KINDS: dict[type[Any], str] = {
    str: "text",
    Match: "match",
    Phrase: "phrase",
    MultiMatch: "multi_match",
    Bool: "bool",
    Boost: "boost",
    Nearest: "nearest",
    Hybrid: "hybrid",
    type(None): "all",
}
BUCKET_SECONDS = (
    *(0.000025, 0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05),
    *(0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0),
)
# The engine counts these from its own start, so a worker adds what is new since it last looked.
RUNNING_TOTALS = ("cache_hits", "cache_misses", "cache_evictions", "merges", "cpu_seconds")
LEVELS = ("cache_bytes", "collections", "segments", "requests_in_flight")

# A series is a count per code, a count per bucket (the last has no bound), and the sum of seconds.
BUCKETS_AT = len(CODES)
SECONDS_AT = BUCKETS_AT + len(BUCKET_SECONDS) + 1
_series_starts = count(0, SECONDS_AT + 1)
RPC_AT = {method.name: next(_series_starts) for method in SERVICE.methods}
KIND_AT = {kind: next(_series_starts) for kind in QUERY_KINDS}
_places = count(next(_series_starts))
FIGURE_AT = {name: next(_places) for name in (*Certificate._fields, *RUNNING_TOTALS, *LEVELS)}
ROW_BYTES = 8 * next(_places)

_CODE_AT = {code: place for place, code in enumerate(CODES)}
_CERTIFICATE_AT = FIGURE_AT["attempts"]


class Tally:
    def __init__(self, row: Any) -> None:
        self._row: Any = memoryview(row).cast("B").cast("d")
        self._lock = threading.Lock()
        self._published = dict.fromkeys(RUNNING_TOTALS, 0.0)

    def count_request(self, rpc: str, code: str, seconds: float) -> None:
        with self._lock:
            self._observe(RPC_AT[rpc], code, seconds, 1)

    def count_queries(
        self,
        queries: Sequence[Query],
        code: str,
        seconds: float,
        certificates: NDArray[np.int64] | None,
    ) -> None:
        """Count a batch, giving each of its queries an equal share of the time."""
        with self._lock:
            if len(queries) == 1:
                self._observe(KIND_AT[type(queries[0])], code, seconds, 1)
            else:
                for kind, times in Counter(map(type, queries)).items():
                    self._observe(KIND_AT[kind], code, seconds / len(queries), times)
            if certificates is not None:
                if len(certificates) != 1:
                    certificates = certificates.sum(axis=0, keepdims=True)
                for place, total in enumerate(certificates.tolist()[0], _CERTIFICATE_AT):
                    self._row[place] += total

    def publish(self, figures: Mapping[str, float]) -> None:
        with self._lock:
            for name in RUNNING_TOTALS:
                self._row[FIGURE_AT[name]] += max(0, figures[name] - self._published[name])
                self._published[name] = max(figures[name], self._published[name])
            for name in LEVELS:
                self._row[FIGURE_AT[name]] = float(figures[name])

    def clear_levels(self) -> None:
        """Forget what a worker held when it died. What it had counted stays."""
        for name in LEVELS:
            self._row[FIGURE_AT[name]] = 0.0

    def _observe(self, start: int, code: str, seconds: float, times: int) -> None:
        row = self._row
        row[start + _CODE_AT[code]] += times
        row[start + BUCKETS_AT + bisect_left(BUCKET_SECONDS, seconds)] += times
        row[start + SECONDS_AT] += seconds * times
