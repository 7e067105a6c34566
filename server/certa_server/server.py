"""A whole server in this process: one worker and its metrics."""

import os
from contextlib import ExitStack
from typing import Self

from certa_model.errors import InvalidArgument
from certa_server.metrics import Census, MetricsPort
from certa_server.settings import Settings
from certa_server.tally import ROW_BYTES, Tally
from certa_server.worker import Worker


class Server:
    """Serves from when it is made until it is closed. Port 0 picks a free port."""

    def __init__(self, settings: Settings) -> None:
        if settings.workers != 1:
            raise InvalidArgument("a server inside a program has one worker; use `certa serve`")
        self._settings = settings
        self._row = bytearray(ROW_BYTES)
        self.metrics_url: str | None = None
        with ExitStack() as opened:
            worker = self._worker = Worker(settings, Tally(self._row))
            # Metrics close last, so that a drain can be watched.
            last = opened.enter_context(ExitStack())
            opened.callback(worker.drain)
            self.engine = worker.engine
            self.target = settings.target(worker.listen())
            if settings.metrics:
                port = MetricsPort(settings.metrics, self._take_census, lambda: worker.is_serving)
                last.callback(port.close)
                self.metrics_url = port.url
            worker.warm_up()
            self._opened = opened.pop_all()

    def close(self) -> None:
        """Finish the calls in progress, and stop."""
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _take_census(self) -> Census:
        self._worker.publish_figures()
        figures = {"worker_restarts": 0, "cache_budget_bytes": self._settings.cache_bytes}
        return Census([self._row], [os.getpid()], figures)
