"""The figures of a test, as the JSON value that every form of the report is made from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certa_client.loadtest.driver import join
from certa_client.loadtest.plan import KINDS, Plan, kind_of
from certa_client.loadtest.runner import Block
from certa_model.results import Certificate

type Json = dict[str, Any]

_PERCENTILES = {"p50": 50, "p95": 95, "p99": 99, "max": 100}
_CURVE = 0, 25, 50, 75, 90, 95, 98, 99, 99.5, 99.8, 99.9, 99.95, 99.99
_POINTS_PER_BLOCK = 20


def summarize(plan: Plan, blocks: Sequence[Block]) -> Json:
    starts = np.cumsum([0, *(block.seconds for block in blocks)]).tolist()
    return {
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "queries": dict(Counter(map(kind_of, plan.queries))),
        "processes": plan.processes,
        "variants": {
            name: {
                "settings": asdict(variant),
                **_variant([b for b in blocks if b.variant == name]),
            }
            for name, variant in plan.variants.items()
        },
        "blocks": [_block(block, start) for block, start in zip(blocks, starts, strict=False)],
    }


def _variant(blocks: Sequence[Block]) -> Json:
    outcome = join([block.outcome for block in blocks])
    calls, seconds = outcome.calls, sum(block.seconds for block in blocks)
    by_kind = {kind: calls[calls["kind"] == number] for number, kind in enumerate(KINDS)}
    counters = _total_counters(blocks)
    return {
        **_figures(calls, seconds),
        "seconds": seconds,
        "kinds": {kind: _figures(some, seconds) for kind, some in by_kind.items() if len(some)},
        "failures": {
            name: {"count": count, "example": outcome.messages[name]}
            for name, count in outcome.failures.most_common()
        },
        "latency_curve_ms": _latency_curve(calls),
        "client_cores": outcome.cpu_seconds / seconds,
        "server_cores": counters and counters["cpu_seconds"] / seconds,
        "certificate": counters and {name: int(counters[name]) for name in Certificate._fields},
    }


def _block(block: Block, start: float) -> Json:
    calls = block.outcome.calls
    step = block.seconds / _POINTS_PER_BLOCK
    # A call counts at the moment it ended, so a stall shows as a dip and then a peak in latency.
    points = np.minimum((calls["start"] + calls["seconds"]) // step, _POINTS_PER_BLOCK - 1)
    timeline = [
        {"at": start + (point + 0.5) * step, **_figures(calls[points == point], step)}
        for point in range(_POINTS_PER_BLOCK)
    ]
    return {
        "variant": block.variant,
        "seconds": block.seconds,
        **_figures(calls, block.seconds),
        "timeline": timeline,
    }


def _figures(calls: NDArray[np.void], seconds: float) -> Json:
    """Rates and latencies are those of the calls that succeeded: a refusal is quick, not fast."""
    succeeded = calls[calls["ok"]]
    latency = _milliseconds(succeeded, list(_PERCENTILES.values())) if len(succeeded) else None
    return {
        "calls": len(calls),
        "errors": len(calls) - len(succeeded),
        "calls_per_second": len(succeeded) / seconds,
        "qps": int(succeeded["queries"].sum()) / seconds,
        "latency_ms": latency and dict(zip(_PERCENTILES, latency, strict=True)),
    }


def _latency_curve(calls: NDArray[np.void]) -> list[tuple[float, float]]:
    """Return (percentile, latency) as far into the tail as there are calls to show it."""
    succeeded = calls[calls["ok"]]
    known = [p for p in _CURVE if len(succeeded) * (100 - p) >= 100]
    return list(zip(known, _milliseconds(succeeded, known), strict=True)) if known else []


def _milliseconds(calls: NDArray[np.void], percentiles: Sequence[float]) -> list[float]:
    seconds = np.percentile(calls["seconds"], percentiles, method="inverted_cdf")
    return [round(float(value) * 1e3, 4) for value in seconds]


def _total_counters(blocks: Sequence[Block]) -> dict[str, float] | None:
    each = [block.counters for block in blocks if block.counters]
    if len(each) < len(blocks):
        return None
    return {name: sum(counters[name] for counters in each) for name in each[0]}
