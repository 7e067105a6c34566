"""One client process's share of the load: threads that send calls and record how each went."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from certa_client.collection import Collection
from certa_client.loadtest.answers import Baseline
from certa_client.loadtest.plan import KINDS, Plan, Request, Variant, requests
from certa_model.errors import CertaError

# Beside these two, a failure is named by its gRPC code.
WRONG_RESULT = "WRONG_RESULT"
# In an open loop: every thread was busy until the call's timeout had passed.
NOT_SENT = "NOT_SENT"

ROWS_PER_WRITE = 10
# `start` is in seconds from the start of the block, and `kind` is a place in KINDS.
CALL = np.dtype(
    [("start", "f8"), ("seconds", "f4"), ("kind", "u1"), ("queries", "u4"), ("ok", "?")]
)
_WRITE = Request("write", [])


class Outcome(NamedTuple):
    calls: NDArray[np.void]
    failures: Counter[str]
    # The first message of each kind of failure.
    messages: dict[str, str]
    # What the client itself used, which tells whether it was the bottleneck.
    cpu_seconds: float = 0


def join(outcomes: list[Outcome]) -> Outcome:
    return Outcome(
        np.concatenate([outcome.calls for outcome in outcomes]),
        sum((outcome.failures for outcome in outcomes), Counter[str]()),
        {name: text for outcome in outcomes for name, text in outcome.messages.items()},
        sum(outcome.cpu_seconds for outcome in outcomes),
    )


class Driver:
    """Of the calls numbered 0, 1, 2 ..., process p of n sends p, p + n, p + 2n ..."""

    def __init__(
        self, plan: Plan, variant: Variant, baseline: Baseline, collection: Collection, process: int
    ) -> None:
        self._queries, self._variant, self._baseline = plan.queries, variant, baseline
        self._collection = collection
        self._requests = requests(plan.queries, variant.batch)
        self._process, self._processes = process, min(plan.processes, variant.concurrency)

    def run(self, start: float, seconds: float) -> Outcome:
        """Send calls for `seconds` from `start`, a time on the machine's monotonic clock."""
        threads = len(range(self._process, self._variant.concurrency, self._processes))
        if self._process >= self._processes:
            return Outcome(np.empty(0, CALL), Counter(), {})
        numbers = itertools.count(self._process, self._processes)
        cpu_before = time.process_time()
        with ThreadPoolExecutor(threads) as pool:
            shares = [
                pool.submit(self._send_calls, numbers, start, seconds) for _ in range(threads)
            ]
            outcome = join([share.result() for share in shares])
        return outcome._replace(cpu_seconds=time.process_time() - cpu_before)

    def _send_calls(self, numbers: Iterator[int], start: float, seconds: float) -> Outcome:
        rate = self._variant.rate
        failures: Counter[str] = Counter()
        messages: dict[str, str] = {}

        def calls() -> Iterator[tuple[float, float, int, int, bool]]:
            for number in numbers:
                # An open loop keeps its timetable when the server falls behind. Counting from
                # the intended start puts the wait for a free thread into the latency.
                intended = start + number / rate if rate else max(start, time.monotonic())
                if intended >= start + seconds:
                    return
                if (early := intended - time.monotonic()) > 0:
                    time.sleep(early)
                request, ended, failure = self._call(number, intended)
                if failure:
                    failures[failure[0]] += 1
                    messages.setdefault(*failure)
                kind = KINDS.index(request.kind)
                yield intended - start, ended - intended, kind, len(request.numbers), not failure

        sent = np.fromiter(calls(), CALL)
        return Outcome(sent, failures, messages)

    def _call(self, number: int, intended: float) -> tuple[Request, float, tuple[str, str] | None]:
        """Return what was sent, when its answer came, and what went wrong."""
        # Writes are spread evenly among the searches, and take no search's turn.
        writes_before = math.floor(number * self._variant.writes)
        is_write = math.floor((number + 1) * self._variant.writes) > writes_before
        request = self._requests[(number - writes_before) % len(self._requests)]
        request = _WRITE if is_write else request
        timeout = intended + self._variant.timeout - time.monotonic()
        if timeout <= 0:
            advice = "no thread was free in time: lower --rate or raise --concurrency"
            return request, time.monotonic(), (NOT_SENT, advice)
        try:
            if is_write:
                self._write(writes_before, timeout)
                return request, time.monotonic(), None
            return request, *self._search(request, timeout)
        except CertaError as error:
            return request, time.monotonic(), (error.code, str(error))

    def _write(self, number: int, timeout: float) -> None:
        rows = self._baseline.rows
        assert rows is not None
        first = number * ROWS_PER_WRITE % len(rows)
        self._collection.upsert(rows.slice(first, ROWS_PER_WRITE), timeout=timeout)

    def _search(self, request: Request, timeout: float) -> tuple[float, tuple[str, str] | None]:
        queries = [self._queries[number] for number in request.numbers]
        answers = self._variant.search(self._collection, queries, timeout)
        ended = time.monotonic()
        for number, query, hits in zip(request.numbers, queries, answers, strict=True):
            if not self._baseline.signatures[number].matches(query, hits):
                return ended, (WRONG_RESULT, f"query {number + 1} changed its answer under load")
        return ended, None
