"""The `certa serve` command. It imports the server only when it runs, so that help is quick."""

import gc
import logging
import signal
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from certa_model.errors import CertaError
from certa_model.sizes import parse_size
from certa_server.settings import Settings

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _option(flag: str, *name: str, help: str, **details: Any) -> Callable[[Any], Any]:
    variable = "CERTA_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(
        flag, *name, help=help, envvar=variable, show_envvar=True, show_default=True, **details
    )


@click.command()
@click.argument("location", metavar="[DIR]", default="certa-data", envvar="CERTA_DATA")
@_option("--listen", default=Settings.listen, metavar="HOST:PORT", help="The address for gRPC.")
@_option(
    "--metrics",
    default=Settings.metrics,
    metavar="HOST:PORT",
    help="The address for /metrics and /healthz, or 'off'.",
)
@_option(
    "--workers",
    default=Settings.workers,
    type=click.IntRange(1, 256),
    help="Processes that share the port. Use one per core for many quick searches.",
)
@_option(
    "--cache-size",
    default="4GiB",
    metavar="SIZE",
    help="The budget for open indexes, for all workers together.",
)
@_option(
    "--staleness-seconds",
    default=Settings.staleness_seconds,
    type=click.FloatRange(0),
    help="On S3: how long a search may miss other servers' writes. At 0 it asks each time.",
)
@_option(
    "--disk-cache",
    default=Settings.disk_cache,
    metavar="DIR",
    help="On S3: where to keep local copies of its files.",
)
@_option("--disk-cache-size", default="20GiB", metavar="SIZE", help="The budget for those copies.")
@_option(
    "--ray",
    metavar="ADDRESS",
    help="Search and index on a Ray cluster that this machine has joined: HOST:PORT or 'auto'.",
)
@_option(
    "--replicas",
    default=Settings.replicas,
    type=click.IntRange(1),
    help="On Ray: the nodes that keep each segment ready.",
)
@_option(
    "--prewarm",
    multiple=True,
    metavar="NAME",
    help="Open this collection's indexes before serving. Can be repeated.",
)
@_option(
    "--background-merges/--no-background-merges",
    default=Settings.background_merges,
    help="Merge segments as writes add them.",
)
@_option("--api-keys", type=_FILE, help="A TOML file of the keys that callers must present.")
@_option("--allow-anonymous", is_flag=True, help="Listen beyond loopback with no keys.")
@_option("--tls-cert", type=_FILE, help="The server's PEM certificate chain.")
@_option("--tls-key", type=_FILE, help="Its PEM private key.")
@_option("--tls-client-ca", type=_FILE, help="Admit only clients that this authority certified.")
@_option(
    "--max-searches",
    default=Settings.max_searches,
    type=click.IntRange(1, 1_024),
    help="Searches that a worker holds at once, running or waiting. It refuses more.",
)
@_option(
    "--slow-query-seconds",
    default=Settings.slow_query_seconds,
    type=click.FloatRange(0),
    help="Log searches that take this long.",
)
@_option(
    "--drain-seconds",
    default=Settings.drain_seconds,
    type=click.FloatRange(0, 86_400),
    help="The time that calls get to finish after SIGTERM.",
)
def serve(metrics: str, cache_size: str, disk_cache_size: str, **choices: Any) -> None:
    """Serve the collections in DIR (default: $CERTA_DATA, or ./certa-data) over gRPC.

    DIR may also be s3://bucket/prefix.
    """
    try:
        metrics_address = None if metrics == "off" else metrics
        choices.update(
            cache_bytes=parse_size(cache_size), disk_cache_bytes=parse_size(disk_cache_size)
        )
        _run(Settings(metrics=metrics_address, **choices))
    except CertaError as error:
        raise click.ClickException(str(error)) from None


def _run(settings: Settings) -> None:
    from certa_server.heap import share_heaps
    from certa_server.logs import log, log_json_to_stderr
    from certa_server.supervisor import Supervisor, await_signal
    from certa_server.threads import wake_without_preempting

    share_heaps()
    log_json_to_stderr()
    wake_without_preempting()
    if settings.api_keys and not (settings.tls_cert or settings.address.is_loopback):
        log("API keys cross the network unencrypted; give --tls-cert", logging.WARNING)
    # Until the server is up, SIGTERM interrupts like Ctrl-C, so that what has started is closed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if settings.workers > 1:
        server: Any = Supervisor(settings)
    else:
        from certa_server.server import Server

        server = Server(settings)
    # Start-up leaves a million objects that every full collection would otherwise walk.
    gc.freeze()
    with closing(server):
        stop = threading.Event()
        for ending in (signal.SIGTERM, signal.SIGINT):
            signal.signal(ending, lambda *_: stop.set())
        log("serving", target=server.target, metrics=server.metrics_url, workers=settings.workers)
        await_signal(stop)
        log("draining")
        # A second Ctrl-C does not wait.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    log("stopped")
