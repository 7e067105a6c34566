"""Several workers on one port, each in a process of its own, replaced when they die.

This process never starts gRPC or opens the data, and workers are spawned rather than forked.
"""

import gc
import logging
import multiprocessing
import signal
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from certa_model.addresses import Address
from certa_model.errors import CertaError, Unavailable
from certa_model.optional import shut_out_pandas
from certa_server.budget import Holdings, trim
from certa_server.heap import share_heaps
from certa_server.logs import log, log_json_to_stderr
from certa_server.metrics import Census, MetricsPort
from certa_server.settings import Settings
from certa_server.tally import ROW_BYTES, Tally

_SPAWN = multiprocessing.get_context("spawn")
# A worker that cannot start is tried again at this pace.
_RESTART_SECONDS = 1.0
# How often the workers' caches are trimmed to their common budget, besides at each scrape.
_TRIM_SECONDS = 1.0
# After waiting this long for a busy worker, the supervisor goes ahead with what it said before.
_ANSWER_SECONDS = 2.0
# How much longer than its drain a worker gets before it is killed.
_EXIT_SECONDS = 4.0


class Supervisor:
    """Serves from when it is made until it is closed."""

    def __init__(self, settings: Settings) -> None:
        self.metrics_url: str | None = None
        self._stopping = threading.Event()
        self._restarts = 0
        self._census_lock = threading.Lock()
        with ExitStack() as opened:
            port = opened.enter_context(_reserve(settings.address)).getsockname()[1]
            self._settings = replace(settings, listen=str(settings.address._replace(port=port)))
            self.target = settings.target(port)
            self._slots = [_Slot(number) for number in range(settings.workers)]
            if settings.metrics:
                metrics = MetricsPort(settings.metrics, self._take_census, self._is_serving)
                opened.callback(metrics.close)
                self.metrics_url = metrics.url
            opened.callback(self._stop_workers)
            # The first goes alone, so that kernels are compiled once and the others find them.
            for group in (self._slots[:1], self._slots[1:]):
                for slot in group:
                    slot.start(self._settings)
                for slot in group:
                    slot.await_serving()
            for slot in self._slots:
                threading.Thread(target=self._keep_alive, args=(slot,), daemon=True).start()
            threading.Thread(target=self._keep_within_budget, daemon=True).start()
            self._opened = opened.pop_all()

    def close(self) -> None:
        self._opened.close()

    def _keep_alive(self, slot: _Slot) -> None:
        # A collection that has been dropped since the start must not keep a worker from returning.
        settings = replace(self._settings, prewarm=())
        while True:
            exit_code = slot.await_death()
            try:
                with self._census_lock:
                    if self._stopping.is_set():
                        return
                    log("worker died", logging.ERROR, worker=slot.number, exit_code=exit_code)
                    self._restarts += 1
                    slot.start(settings)
                slot.await_serving()
            except (CertaError, OSError) as error:
                log("worker failed to start", logging.ERROR, worker=slot.number, cause=str(error))
                self._stopping.wait(_RESTART_SECONDS)

    def _keep_within_budget(self) -> None:
        while not self._stopping.wait(_TRIM_SECONDS):
            with self._census_lock:
                self._trim_caches(publish=False)

    def _trim_caches(self, publish: bool) -> int:
        """Return the bytes that are left. With `publish`, the workers also update their rows."""
        serving = self._serving()
        holdings = [slot.ask(evicted=(), publish=False) for slot in serving]
        evicted, held_bytes = trim(holdings, self._settings.cache_bytes)
        if evicted or publish:
            for slot in serving:
                slot.ask(evicted, publish)
        return held_bytes

    def _serving(self) -> list[_Slot]:
        return [slot for slot in self._slots if slot.is_serving]

    def _stop_workers(self) -> None:
        with self._census_lock:
            self._stopping.set()
        processes = [slot.process for slot in self._slots if slot.process]
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + self._settings.drain_seconds + _EXIT_SECONDS
        for process in processes:
            if not wait([process.sentinel], max(0, deadline - time.monotonic())):
                process.kill()
            process.join()

    def _is_serving(self) -> bool:
        return not self._stopping.is_set() and bool(self._serving())

    def _take_census(self) -> Census:
        with self._census_lock:
            held_bytes = self._trim_caches(publish=True)
            process_ids = [slot.process.pid or 0 for slot in self._serving() if slot.process]
            figures = {
                "worker_restarts": self._restarts,
                "cache_budget_bytes": self._settings.cache_bytes,
            }
            if not self._settings.ray:
                figures["cache_bytes"] = held_bytes
        return Census([slot.row for slot in self._slots], process_ids, figures)


class _Slot:
    """One worker's place, which keeps its metrics when its process is replaced."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.row = _SPAWN.RawArray("B", ROW_BYTES)
        self.process: BaseProcess | None = None
        self.is_serving = False

    def start(self, settings: Settings) -> None:
        self._pipe, far_end = _SPAWN.Pipe()
        with far_end:
            process = _SPAWN.Process(target=_work, args=(settings, self.number, self.row, far_end))
            process.start()
        self.process = process
        self._holdings = Holdings()
        self._owes_answer = False

    def await_serving(self) -> None:
        try:
            failure = self._pipe.recv()
        except EOFError, OSError:
            failure = Unavailable(f"worker {self.number} ended while it was starting")
        if failure:
            raise failure
        self.is_serving = True

    def await_death(self) -> int | None:
        assert self.process
        self.process.join()
        self.is_serving = False
        Tally(self.row).clear_levels()
        return self.process.exitcode

    def ask(self, evicted: Sequence[str], publish: bool) -> Holdings:
        """Have the worker close some indexes, perhaps update its row, and tell what it holds."""
        with suppress(EOFError, OSError):
            if not self._owes_answer:
                self._pipe.send((evicted, publish))
            self._owes_answer = not self._pipe.poll(_ANSWER_SECONDS)
            if not self._owes_answer:
                self._holdings = self._pipe.recv()
        return self._holdings


def _reserve(address: Address) -> socket.socket:
    """Hold the port without listening on it. This fails if another server has it."""
    holder = socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        holder.bind(address)
    except OSError as error:
        holder.close()
        raise Unavailable(
            f"cannot listen on {address}: {error.strerror}; choose another with --listen"
        ) from None
    return holder


def _work(settings: Settings, number: int, row: Any, pipe: Connection) -> None:
    """Run a worker until SIGTERM, or until the supervisor is gone."""
    # Ctrl-C reaches the whole process group, and the supervisor alone decides what follows.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    shut_out_pandas()
    share_heaps()
    log_json_to_stderr()
    from certa_server.worker import Worker

    try:
        worker = Worker(settings, Tally(row), number)
        # Listening first would draw connections away from workers that are ready for them.
        worker.warm_up()
        gc.freeze()
        stop = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: stop.set())
        worker.listen()
    except CertaError as error:
        pipe.send(error)
        return

    def answer_supervisor() -> None:
        with suppress(EOFError, OSError):
            pipe.send(None)
            while True:
                evicted, publish = pipe.recv()
                worker.engine.cache.evict(evicted)
                if publish:
                    worker.publish_figures()
                pipe.send(worker.holdings())
        stop.set()

    log("worker serving", worker=number)
    threading.Thread(target=answer_supervisor, name="supervisor", daemon=True).start()
    await_signal(stop)
    worker.drain()


def await_signal(stop: threading.Event) -> None:
    # The signal may land on one of gRPC's threads, and is then seen only when this one wakes.
    while not stop.wait(0.2):
        pass
