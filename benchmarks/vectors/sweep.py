"""Finds a peer's fastest settings for a recall, on the very queries that it is then timed on."""

import json
from typing import NamedTuple

from benchmarks.vectors.peers import Peer
from benchmarks.vectors.sets import Workload, mean_recall, run


class Trial(NamedTuple):
    seconds: float
    recall: float
    width: int
    rerank: int


class Sweep:
    """Trials are kept beside the peer's index, so a second run only times."""

    def __init__(self, peer: Peer, workload: Workload) -> None:
        self._peer, self._workload = peer, workload
        self._file = peer.data.indexes / f"{peer.name} {workload.name}.json"
        known = json.loads(self._file.read_text()) if self._file.exists() else []
        self._trials = {(each.width, each.rerank): each for each in map(Trial._make, known)}

    def _try(self, width: int, rerank: int) -> Trial:
        if (width, rerank) not in self._trials:
            workload = self._workload
            done = run(self._peer.batch(workload.k, width, rerank), workload.queries)
            recall = mean_recall(done.found, workload.exact)
            self._trials[width, rerank] = Trial(done.processor_seconds, recall, width, rerank)
            self._file.write_text(json.dumps(list(self._trials.values())))
        return self._trials[width, rerank]

    def _narrowest(self, recall: float, rerank: int, low: int, seconds: float) -> Trial | None:
        """Return the least width above `low` that reaches the recall in about `seconds`."""
        high = low + 1
        while (trial := self._try(high, rerank)).recall < recall:
            if high >= self._peer.widest or trial.seconds > seconds:
                return None
            low, high = high, 2 * high if seconds == float("inf") else high + high // 3 + 1
        while high - low > max(1, high // 16):
            middle = (low + high) // 2
            low, high = (
                (low, middle) if self._try(middle, rerank).recall >= recall else (middle, high)
            )
        return self._try(high, rerank)

    def best(self, recall: float) -> Trial | None:
        """Re-rank less and less, looking more widely to make up for it, while that pays."""
        found: list[Trial] = []
        for rerank in reversed(self._peer.rerank_factors):
            low, seconds = (found[-1].width - 1, min(found).seconds) if found else (0, float("inf"))
            if (trial := self._narrowest(recall, rerank, low, seconds)) is None:
                break
            found.append(trial)
        return min(found, default=None)
