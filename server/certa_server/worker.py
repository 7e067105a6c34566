"""One process's gRPC server, with its engine."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from certa.v1 import service_pb2 as wire
from certa_core.engine import Engine
from certa_model import limits
from certa_model.errors import CertaError, Unavailable
from certa_model.optional import missing_extra
from certa_server.access import Keyring, tls_credentials
from certa_server.budget import Holdings, OpenIndex
from certa_server.gate import Gate
from certa_server.heap import release_garbage
from certa_server.intake import SMALL_MESSAGE_BYTES
from certa_server.lanes import Lane
from certa_server.reads import Reads
from certa_server.settings import Settings
from certa_server.tally import SERVICE, Tally
from certa_server.writes import Writes

MAX_WRITES = 64
MAX_SCANS = 256
MAX_SEARCH_STREAMS = 1_024
# Calls of one method that wait to be admitted or refused. gRPC ends further ones as CANCELLED, by
# default from 1,000 on. A longer queue would only be slower: this one takes seconds to clear.
MAX_BACKLOG = 10_000
# There a search mostly waits for the nodes, so this machine's cores are no guide.
_RUNNERS_ON_RAY = 16
# Connections are renewed this often, without breaking calls, to bring a new worker its share.
_CONNECTION_SECONDS = 300
# A drain ends once no work has been seen for this long, which lets the last replies go out.
_QUIET_SECONDS = 1.0
_DRAIN_POLL_SECONDS = 0.05


class Worker:
    def __init__(self, settings: Settings, tally: Tally, number: int = 0) -> None:
        self._settings = settings
        self._tally = tally
        self._credentials = tls_credentials(settings)
        self._gate = Gate(Keyring(settings.api_keys) if settings.api_keys else None, tally)
        cores = _RUNNERS_ON_RAY if settings.ray else os.process_cpu_count()
        self._searches = Lane("searches at once", settings.max_searches, cores)
        self._stream_turns = Lane("streamed searches at once", MAX_SEARCH_STREAMS, cores)
        self._streams = Lane("open search streams", MAX_SEARCH_STREAMS)
        self._scans = Lane("scans and lookups at once", MAX_SCANS)
        self._writes = Lane("writes at once", MAX_WRITES)
        self.engine = _engine_maker(settings)(
            settings.location,
            # On Ray, each worker has caches of its own on the nodes.
            cache_bytes=settings.cache_bytes // (settings.workers if settings.ray else 1),
            cache_sharers=settings.workers,
            background_merges=settings.background_merges,
            staleness_seconds=settings.staleness_seconds,
            disk_cache=settings.disk_cache,
            disk_cache_bytes=settings.disk_cache_bytes,
        )
        self._engine_figures = self.engine.figures()
        self._lookup_times: dict[int, float] = {}
        self._add_routes(wire.GetServerResponse(worker_count=settings.workers, worker=number))
        self._health = health.HealthServicer()
        self._set_serving(False)
        self._server = grpc.server(self._gate.threads, options=_grpc_options(settings))
        self._server.add_registered_method_handlers(SERVICE.full_name, self._gate.handlers)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        services = SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME
        reflection.enable_server_reflection(services, self._server)

    def listen(self) -> int:
        """Start answering, and return the port."""
        address = self._settings.listen
        try:
            if self._credentials is None:
                port = self._server.add_insecure_port(address)
            else:
                port = self._server.add_secure_port(address, self._credentials)
        except RuntimeError:
            raise Unavailable(f"cannot listen on {address}; choose another with --listen") from None
        self._server.start()
        return port

    def warm_up(self) -> None:
        """Load the kernels and the chosen indexes, and then report SERVING."""
        if self._settings.warm_up:
            self.engine.warm_up()
        for name in self._settings.prewarm:
            self.engine.prewarm(name)
        release_garbage()
        self._set_serving(True)

    def publish_figures(self) -> None:
        in_flight = sum(
            lane.in_use for lane in (self._searches, self._streams, self._scans, self._writes)
        )
        own = {"requests_in_flight": in_flight, "cpu_seconds": time.process_time()}
        # Metrics are most wanted when the storage fails, so its last figures stand in.
        with suppress(CertaError, OSError):
            self._engine_figures = self.engine.figures()
        self._tally.publish({**self._engine_figures, **own})

    def holdings(self) -> Holdings:
        """The cache numbers its lookups, so each is dated here, when it is first seen."""
        cache, known, now = self.engine.cache, self._lookup_times, time.monotonic()
        opened = cache.opened()
        times = self._lookup_times = {lookup: known.get(lookup, now) for lookup, _, _ in opened}
        indexes = [OpenIndex(times[lookup], index_id, size) for lookup, index_id, size in opened]
        return Holdings(cache.columns.nbytes, indexes)

    def drain(self) -> None:
        """Take no more calls, finish those in progress, and close the engine."""
        self._set_serving(False)
        self._gate.draining = True
        stopped = self._server.stop(self._settings.drain_seconds)
        last_work = time.monotonic()
        while not stopped.wait(_DRAIN_POLL_SECONDS):
            if self._gate.open_calls or self._is_working():
                last_work = time.monotonic()
            elif time.monotonic() - last_work > _QUIET_SECONDS:
                # Only idle streams are left, and they would stay for the whole grace period.
                self._server.stop(None)
        # Calls that ran out of grace have been cancelled, and are now clearing up.
        while self._is_working():
            time.sleep(_DRAIN_POLL_SECONDS)
        self.engine.close()

    def _is_working(self) -> bool:
        lanes = self._searches, self._stream_turns, self._scans, self._writes
        return any(lane.in_use for lane in lanes)

    def _set_serving(self, serving: bool) -> None:
        self.is_serving = serving
        status = health_pb2.HealthCheckResponse
        for service in ("", SERVICE.full_name):
            self._health.set(service, status.SERVING if serving else status.NOT_SERVING)

    def _add_routes(self, about: wire.GetServerResponse) -> None:
        reads = Reads(self.engine, self._tally, self._settings.slow_query_seconds)
        writes, gate = Writes(self.engine), self._gate
        gate.add_unary("Search", self._searches, reads.search)
        gate.add_unary("BatchSearch", self._searches, reads.batch_search)
        gate.add_unary("CountRows", self._searches, reads.count)
        gate.add_exchange("StreamSearch", self._streams, self._stream_turns, reads.stream_search)
        gate.add_streaming("GetRows", self._scans, reads.get)
        gate.add_streaming("ScanRows", self._scans, reads.scan)
        gate.add_unary("GetCollection", self._scans, reads.describe)
        gate.add_unary("ListCollections", self._scans, reads.list_collections)
        gate.add_unary("ListAliases", self._scans, reads.list_aliases)
        gate.add_unary("GetServer", self._scans, lambda *_: about)
        gate.add_streaming("CreateCollection", self._writes, writes.create_collection)
        gate.add_streaming("UpsertRows", self._writes, writes.upsert)
        gate.add_streaming("UpdateRows", self._writes, writes.update)
        gate.add_streaming("CreateIndex", self._writes, writes.create_index)
        gate.add_streaming("OptimizeCollection", self._writes, writes.optimize)
        gate.add_unary("DeleteRows", self._writes, writes.delete)
        gate.add_unary("DeleteIndex", self._writes, writes.drop_index)
        gate.add_unary("DeleteCollection", self._writes, writes.drop_collection)
        gate.add_unary("SetAlias", self._writes, writes.set_alias)


def _engine_maker(settings: Settings) -> Callable[..., Engine]:
    if settings.ray is None:
        return Engine
    try:
        from certa_core.cluster.engine import ClusterEngine
    except ModuleNotFoundError:
        raise missing_extra("--ray", "ray") from None
    return partial(ClusterEngine, address=settings.ray, replicas=settings.replicas)


def _grpc_options(settings: Settings) -> list[tuple[str, Any]]:
    # `grpc.minimal_stack` would be quicker, but drops the limit on messages and connections' age.
    options = {
        "grpc.max_receive_message_length": limits.MAX_MESSAGE_BYTES,
        # Left on, a second server would take a share of this one's port without a word.
        "grpc.so_reuseport": int(settings.workers > 1),
        # Pings find clients that vanished, whose streams would keep their places for hours.
        "grpc.keepalive_time_ms": 60_000,
        "grpc.http2.min_ping_interval_without_data_ms": 10_000,
        "grpc.enable_channelz": 0,
        "grpc.server.max_pending_requests": MAX_BACKLOG,
        "grpc.server.max_pending_requests_hard_limit": MAX_BACKLOG,
        # Left to itself, gRPC widens the window of calls that nobody is reading yet.
        "grpc.http2.bdp_probe": 0,
        "grpc.http2.lookahead_bytes": SMALL_MESSAGE_BYTES,
        "grpc.http2.max_frame_size": SMALL_MESSAGE_BYTES,
    }
    if settings.workers > 1:
        options["grpc.max_connection_age_ms"] = _CONNECTION_SECONDS * 1_000
    return list(options.items())
