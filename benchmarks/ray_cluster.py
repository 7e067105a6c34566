"""A real Ray cluster on loopback, for tests and benchmarks."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

_OBJECT_STORE_BYTES = 512 << 20
_START_RETRIES = 3


def add_node(cluster: Any, cpus: int = 1) -> Any:
    """A node crashes if its agent takes 15 seconds to start, and no setting lifts that limit."""
    for _ in range(_START_RETRIES):
        try:
            return _start_node(cluster, cpus)
        except Exception as error:
            if "timed out during startup" not in str(error):
                raise
    return _start_node(cluster, cpus)


def _start_node(cluster: Any, cpus: int) -> Any:
    return cluster.add_node(
        # It has registered by the time this returns. A further wait would have a fixed timeout.
        wait=False,
        num_cpus=cpus,
        num_gpus=0,
        resources={"TPU": 0},
        object_store_memory=_OBJECT_STORE_BYTES,
        include_dashboard=False,
    )


@contextmanager
def ray_cluster(node_count: int) -> Iterator[Any]:
    """Start a head that offers no CPU, for the server, and some nodes that do."""
    # Ray calls outside addresses, and the settings below stop that only by way of its internals.
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        raise RuntimeError("Ray may be started only in a network namespace with just loopback")
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    # Its name is short, since the paths of Ray's sockets begin with it.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file, the head asks three clouds' metadata addresses where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": home,
            "XDG_CACHE_HOME": caches,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # A busy machine must not pass for a dead node, or for a worker that failed to start.
            "RAY_health_check_timeout_ms": "60000",
            "RAY_gcs_rpc_server_reconnect_timeout_s": "300",
            "RAY_agent_register_timeout_ms": "300000",
            "RAY_worker_register_timeout_seconds": "300",
        }
        with mock.patch.dict(os.environ, variables):
            # Ray reads some of the variables as it is imported.
            from ray.cluster_utils import Cluster

            cluster = Cluster()
            try:
                add_node(cluster, cpus=0)
                for _ in range(node_count):
                    add_node(cluster)
                yield cluster
            finally:
                cluster.shutdown()
