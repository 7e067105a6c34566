"""Keeps an actor on each node that Ray says is alive, and asks them all at once."""

import logging
import pickle
import signal
import threading
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from certa_core.cluster.placement import place
from certa_core.cluster.shard import Shard, Share
from certa_core.masks import RowMask
from certa_core.store.snapshot import Snapshot
from certa_core.store.upkeep import logging_failure
from certa_model.call import Call
from certa_model.errors import CertaError, Internal, Unavailable

_LOOK_SECONDS = 1.0
# How soon a wait sees that its call has ended.
_WAIT_SECONDS = 0.05
# Bounded, so that a request that crashes actors cannot go through them all.
_ATTEMPTS = 3
_THREADS_PER_ACTOR = 32
_LOST = object()
_log = logging.getLogger("certa.cluster")


@dataclass(eq=False)
class _Node:
    id: str
    actor: Any
    # The answer to come from `Shard.report`. The first says that the actor is ready.
    report: Any
    figures: dict[str, int] | None = None
    # By collection, the files of the replicas that it was last told to keep ready.
    spare: dict[str, object] = field(default_factory=dict)


class Nodes:
    """Nodes that offer Ray no CPU, such as a head or the server's own, are left alone."""

    def __init__(
        self,
        address: str,
        replicas: int,
        shard_arguments: Sequence[Any],
        collections_in_use: Callable[[], Collection[str]],
    ) -> None:
        self._owns_connection = not ray.is_initialized()
        if self._owns_connection:
            _connect(address)
        self.ready: tuple[_Node, ...] = ()
        self._replicas = replicas
        self._shard_arguments = shard_arguments
        self._collections_in_use = collections_in_use
        # Cancellations have a thread of their own, since searches may fill all the others.
        self._actor_class = ray.remote(
            num_cpus=0, max_concurrency=_THREADS_PER_ACTOR, concurrency_groups={"cancels": 1}
        )(Shard)
        self._tickets = count()
        self._nodes: dict[str, _Node] = {}
        self._departed = Counter[str]()
        self._fault = "no Ray node with a CPU is ready"
        self._guard = threading.RLock()
        self._closed = threading.Event()
        self._look()
        self._watcher = threading.Thread(target=self._watch, name="certa-nodes", daemon=True)
        self._watcher.start()

    def wait_until_started(self) -> None:
        """Wait for the actors that are starting to be ready, or to fail."""
        with self._guard:
            reports = [node.report for node in self._nodes.values()]
        ray.wait(reports, num_returns=len(reports))
        self._look()

    def ask(
        self,
        snapshot: Snapshot,
        mask: RowMask,
        call: Call,
        function: Callable[..., Any],
        *arguments: Any,
    ) -> list[tuple[Sequence[int], Any]]:
        """Run a function of `work` on every segment once. Return each share's numbers and answer.

        If a node is lost, the round starts again without it. No answer is ever left out.
        """
        for _ in range(_ATTEMPTS):
            asked, ticket = [], next(self._tickets)
            for node, share in self._shares(snapshot):
                rows = None
                if mask is not snapshot.live:
                    numbers = share.numbers
                    rows = [mask.bitmaps[n] for n in numbers], [mask.counts[n] for n in numbers]
                request = ticket, share, call.seconds_left, function, (rows, *arguments)
                asked.append((node, share.numbers, node.actor.run.remote(pickle.dumps(request))))
            answers = []
            try:
                for node, numbers, reply in asked:
                    if (answer := self._answer(node, reply, call)) is _LOST:
                        break
                    answers.append((numbers, answer))
                else:
                    return answers
            finally:
                for node, _, reply in asked[len(answers) :]:
                    # Ray drops a request that still waits, but cannot stop one that runs.
                    ray.cancel(reply)
                    node.actor.cancel.options(concurrency_group="cancels").remote(ticket)
        raise self._unavailable()

    def check_any(self) -> None:
        if not self._nodes:
            raise self._unavailable()

    def figures(self) -> dict[str, int]:
        """Return the caches' counts over all nodes, and the bytes in the fullest."""
        with self._guard:
            each = [node.figures or {} for node in self.ready]
            counts = sum(map(Counter, each), self._departed)
        fullest = max((figures["cache_bytes"] for figures in each), default=0)
        return {**counts, "cache_bytes": fullest}

    def close(self) -> None:
        self._closed.set()
        self._watcher.join(5 * _LOOK_SECONDS)
        with self._guard:
            nodes, self._nodes, self.ready = self._nodes, {}, ()
        for node in nodes.values():
            ray.kill(node.actor)
        if self._owns_connection:
            ray.shutdown()

    def _answer(self, node: _Node, reply: Any, call: Call) -> Any:
        try:
            answer = pickle.loads(await_reply(reply, call))
        except RayError as error:
            self._lose(node, cause_of(error))
            return _LOST
        if isinstance(answer, CertaError):
            raise answer
        return answer

    def _shares(self, snapshot: Snapshot) -> list[tuple[_Node, Share]]:
        if not (ready := self.ready):
            raise self._unavailable()
        placed_on, shares = snapshot.derived.get(self, ((), []))
        if placed_on is not ready:
            shares = self._place(snapshot, ready)
            snapshot.derived[self] = ready, shares
        return list(shares)

    def _place(self, snapshot: Snapshot, ready: Sequence[_Node]) -> list[tuple[_Node, Share]]:
        segments, shares = snapshot.segments, []
        duties = place([each.id for each in segments], [node.id for node in ready], self._replicas)
        nothing = Share(snapshot.collection_id, snapshot.version, snapshot.token, [])
        for node in ready:
            searched, spare = duties[node.id]
            if searched:
                shares.append((node, nothing._replace(numbers=searched)))
            # Most commits add only a segment so small that it has no index files.
            files = {n: segments[n].index_files for n in spare if segments[n].index_files}
            if node.spare.get(snapshot.collection_id, []) != list(files.values()):
                node.spare[snapshot.collection_id] = list(files.values())
                node.actor.stand_by.remote(nothing._replace(numbers=list(files)))
        # With no segments, one node still checks the request and shapes the empty answer.
        return shares or [(ready[0], nothing)]

    def _watch(self) -> None:
        while not self._closed.wait(_LOOK_SECONDS):
            with logging_failure("looking for Ray's nodes"):
                self._look()

    def _look(self) -> None:
        listed, in_use = ray.nodes(), self._collections_in_use()
        alive = {node["NodeID"] for node in listed if node["Alive"] and "CPU" in node["Resources"]}
        with self._guard:
            if self._closed.is_set():
                return
            for node in list(self._nodes.values()):
                if node.id in alive:
                    self._take_report(node, in_use)
                else:
                    self._lose(node, "it has left the cluster")
            for node_id in alive - self._nodes.keys():
                pinned = NodeAffinitySchedulingStrategy(node_id, soft=False)
                actor_class = self._actor_class.options(scheduling_strategy=pinned)
                actor = actor_class.remote(*self._shard_arguments)
                self._nodes[node_id] = _Node(node_id, actor, actor.report.remote(in_use))

    def _take_report(self, node: _Node, in_use: Collection[str]) -> None:
        if not ray.wait([node.report], timeout=0)[0]:
            return
        try:
            node.figures = ray.get(node.report)
        except RayError as error:
            self._lose(node, cause_of(error))
            return
        node.report = node.actor.report.remote(in_use)
        for collection_id in set(node.spare).difference(in_use):
            del node.spare[collection_id]
        if node not in self.ready:
            self.ready += (node,)
            _log.info("Ray node %s is serving", node.id)

    def _lose(self, node: _Node, cause: str) -> None:
        """Stop using an actor. If its node lives, the next look starts another there."""
        with self._guard:
            if self._nodes.get(node.id) is not node:
                return
            del self._nodes[node.id]
            self.ready = tuple(other for other in self.ready if other is not node)
            self._departed.update(node.figures)
            self._fault = f"Ray node {node.id[:12]} was lost: {cause}"
        _log.warning("%s", self._fault)
        with suppress(RayError):
            ray.kill(node.actor)

    def _unavailable(self) -> Unavailable:
        starting = "; actors are starting" if len(self._nodes) > len(self.ready) else ""
        return Unavailable(f"the cluster cannot take the call now ({self._fault}{starting})")


def await_reply(reply: Any, call: Call, check: Callable[[], None] = lambda: None) -> Any:
    """Return a task's result. A RayError from here means that its process or node was lost."""
    while True:
        try:
            return ray.get(reply, timeout=_WAIT_SECONDS)
        except GetTimeoutError:
            call.check()
            check()
        except RayTaskError as error:
            raise Internal(f"a Ray node failed: {cause_of(error)}") from error


def cause_of(error: RayError) -> str:
    """Say what went wrong, without the message of a task's own error, which may quote a row."""
    return type(error.cause).__name__ if isinstance(error, RayTaskError) else str(error)[-500:]


def _connect(address: str) -> None:
    if address == "local":
        raise Unavailable("--ray needs a running cluster; start one with `ray start --head`")
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, configure_logging=False, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, RayError) as error:
        raise Unavailable(
            f"cannot join the Ray cluster at {address}; this machine must be one of its nodes: "
            f"{error}"
        ) from error
    # Ray's own handler would end the process with no drain.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
