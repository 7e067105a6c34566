"""The server's own account of a block, from its /metrics."""

import http.client
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from certa_model.errors import InvalidArgument, Unavailable, shown
from certa_model.results import Certificate

_METRICS = {
    **{f"wand_exactness_certificate_{name}_total": name for name in Certificate._fields},
    "certa_cpu_seconds_total": "cpu_seconds",
}


def read_counters(url: str) -> dict[str, float]:
    """Return the certificate's five counts, by their names in Certificate, and `cpu_seconds`."""
    if not url.startswith(("http://", "https://")):
        raise InvalidArgument(
            f"--metrics takes a URL, such as http://HOST:9464/metrics, not {shown(url)}"
        )
    try:
        with urllib.request.urlopen(url, timeout=10) as response:
            families = list(text_string_to_metric_families(response.read().decode()))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise Unavailable(f"cannot read metrics from {url}: {error}") from error
    samples = (sample for family in families for sample in family.samples)
    counters = {
        _METRICS[sample.name]: sample.value for sample in samples if sample.name in _METRICS
    }
    if len(counters) < len(_METRICS):
        raise Unavailable(f"{url} does not hold the metrics of a Certa server")
    return counters
