"""The HTTP port for Prometheus and for health probes."""

import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple
from wsgiref.simple_server import WSGIRequestHandler, make_server

import numpy as np
from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.registry import Collector

from certa_model.addresses import Address
from certa_model.errors import Unavailable
from certa_server import tally

_CERTIFICATE_HELP = {
    "attempts": "Fast probes whose result was classified.",
    "strict": "Probes proved exact because the k-th score beat the next.",
    "exhaustive": "Probes proved exact because they found every match.",
    "fallbacks": "Probes that ended in a tie, which the exact scorer settled.",
    "candidates": "Rows that probes returned.",
}
_COUNTER_HELP = {
    "cache_hits": "Lookups that found an index already open.",
    "cache_misses": "Lookups that had to open an index.",
    "cache_evictions": "Indexes closed to stay within the cache's budget.",
    "merges": "Merges of segments that were committed.",
    "cpu_seconds": "Processor time of all workers.",
    "worker_restarts": "Workers that died and were replaced.",
}
_GAUGE_HELP = {
    "cache_bytes": "The size of the open indexes, each counted once however many workers map it.",
    "cache_budget_bytes": "The most that the open indexes of all workers may take.",
    "collections": "Collections in the data folder.",
    "segments": "Segments of all collections.",
    "requests_in_flight": "Calls in progress, open streams included.",
    "workers": "Workers that are serving.",
    "resident_memory_bytes": "Resident memory. A mapped file counts once per worker that reads it.",
    "open_descriptors": "Open files and sockets of all workers.",
}
# Every worker sees the same folder, so these are not added up.
_SHARED_LEVELS = ("collections", "segments")
_PROCESS_SAMPLES = {
    "process_resident_memory_bytes": "resident_memory_bytes",
    "process_open_fds": "open_descriptors",
}


class Census(NamedTuple):
    """The state of the workers at a scrape."""

    rows: Sequence[Any]
    process_ids: Sequence[int]
    # Those that are no sum over the workers' rows.
    figures: Mapping[str, float]


class MetricsPort:
    """Serves /metrics, and /healthz for probes that cannot speak gRPC."""

    def __init__(
        self, listen: str, take_census: Callable[[], Census], is_serving: Callable[[], bool]
    ) -> None:
        registry = CollectorRegistry()
        registry.register(_Collector(take_census))
        self._metrics_app = make_wsgi_app(registry)
        self._is_serving = is_serving
        address = Address.parse(listen)
        server = _Ipv6Server if ":" in address.host else ThreadingWSGIServer
        try:
            self._http = make_server(*address, self._answer, server, _QuietHandler)
        except OSError as error:
            raise Unavailable(
                f"cannot serve metrics on {listen}: {error.strerror}; choose another with --metrics"
            ) from None
        self.url = f"http://{address._replace(port=self._http.server_port)}/metrics"
        threading.Thread(target=self._http.serve_forever, name="metrics", daemon=True).start()

    def close(self) -> None:
        # Shutting the socket wakes the loop, which would otherwise finish its half-second poll.
        with suppress(OSError):
            self._http.socket.shutdown(socket.SHUT_RDWR)
        self._http.shutdown()
        self._http.server_close()

    def _answer(self, request: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if request["PATH_INFO"] == "/metrics":
            body: Iterable[bytes] = self._metrics_app(request, start_response)
            return body
        status = "404 Not Found"
        if request["PATH_INFO"] == "/healthz":
            status = "200 OK" if self._is_serving() else "503 Service Unavailable"
        start_response(status, [("Content-Type", "text/plain")])
        return [f"{status}\n".encode()]


class _Ipv6Server(ThreadingWSGIServer):
    address_family = socket.AF_INET6


class _QuietHandler(WSGIRequestHandler):
    # Seconds, after which a connection that sends nothing gives its thread back.
    timeout = 10

    def log_message(self, format: str, *arguments: Any) -> None:
        """Keep scrapes out of the log."""


class _Collector(Collector):
    def __init__(self, take_census: Callable[[], Census]) -> None:
        self._take_census = take_census

    def collect(self) -> Iterator[Metric]:
        census = self._take_census()
        rows = np.array([np.frombuffer(bytes(row)) for row in census.rows])
        totals: list[float] = rows.sum(axis=0).tolist()
        figures = {name: totals[place] for name, place in tally.FIGURE_AT.items()}
        figures |= {name: rows[:, tally.FIGURE_AT[name]].max() for name in _SHARED_LEVELS}
        figures |= _process_figures(census.process_ids)
        figures["workers"] = len(census.process_ids)
        figures |= census.figures

        for name, meaning in _CERTIFICATE_HELP.items():
            yield CounterMetricFamily(f"wand_exactness_certificate_{name}", meaning, figures[name])
        for name, meaning in _COUNTER_HELP.items():
            yield CounterMetricFamily(f"certa_{name}", meaning, figures[name])
        for name, meaning in _GAUGE_HELP.items():
            yield GaugeMetricFamily(f"certa_{name}", meaning, figures[name])
        kinds = {name: tally.KIND_AT[kind] for kind, name in tally.QUERY_KINDS.items()}
        yield from _series(totals, "requests", "request", "rpc", tally.RPC_AT)
        yield from _series(totals, "queries", "query", "kind", kinds)


def _series(
    totals: list[float], plural: str, singular: str, label: str, starts: Mapping[str, int]
) -> Iterator[Metric]:
    counts = CounterMetricFamily(
        f"certa_{plural}", f"Finished {plural}, by gRPC status code.", labels=(label, "code")
    )
    durations = HistogramMetricFamily(
        f"certa_{singular}_duration_seconds", f"The time that a {singular} took.", labels=(label,)
    )
    bounds = [*map(str, tally.BUCKET_SECONDS), "+Inf"]
    for name, start in starts.items():
        # Zeros are shown too, or `rate` would miss the first error of each kind.
        for place, code in enumerate(tally.CODES, start):
            counts.add_metric((name, code), totals[place])
        buckets = accumulate(totals[start + tally.BUCKETS_AT : start + tally.SECONDS_AT])
        seconds = totals[start + tally.SECONDS_AT]
        durations.add_metric((name,), list(zip(bounds, buckets, strict=True)), seconds)
    yield counts
    yield durations


def _process_figures(process_ids: Iterable[int]) -> dict[str, float]:
    figures = dict.fromkeys(_PROCESS_SAMPLES.values(), 0.0)
    for process_id in process_ids:
        for metric in ProcessCollector(pid=process_id.__str__, registry=None).collect():
            if name := _PROCESS_SAMPLES.get(metric.name):
                figures[name] += metric.samples[0].value
    return figures
