"""The client processes. One Python process cannot send calls as fast as a server answers them."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection

from certa_client.loadtest.answers import Baseline
from certa_client.loadtest.driver import Driver, Outcome, join
from certa_client.loadtest.plan import Plan
from certa_model.errors import CertaError, Internal

# Time for an order to reach every process, so that all start together.
_NOTICE_SECONDS = 0.05


class Clients:
    def __init__(self, pipes: list[Connection]) -> None:
        self._pipes = pipes

    def run(self, variant: str, seconds: float) -> Outcome:
        start = time.monotonic() + _NOTICE_SECONDS
        return join(_ask(self._pipes, (variant, start, seconds)))


@contextmanager
def start_clients(plan: Plan, baselines: Mapping[str, Baseline]) -> Iterator[Clients]:
    # This process has used gRPC, which does not survive a fork.
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        pipes = []
        for number in range(plan.processes):
            ours, theirs = context.Pipe()
            # The plan follows by pipe: given large arguments, `start` hangs if the process dies.
            process = context.Process(target=_serve, args=(theirs, number))
            process.start()
            stack.callback(process.join)
            stack.callback(process.terminate)
            theirs.close()
            pipes.append(stack.enter_context(ours))
        _ask(pipes, (plan, baselines))  # each answers once it has connected
        yield Clients(pipes)


def _ask(pipes: list[Connection], order: object) -> list[Outcome]:
    try:
        for pipe in pipes:
            pipe.send(order)
        replies = [pipe.recv() for pipe in pipes]
    except EOFError, OSError:
        raise Internal("a client process ended before the test did") from None
    for reply in replies:
        if isinstance(reply, CertaError):
            raise reply
    return replies


def _serve(pipe: Connection, number: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends this process
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        plan, baselines = pipe.recv()
        drivers = {}
        for name, variant in plan.variants.items():
            collection = plan.connect(variant).collection(variant.collection, timeout=60)
            drivers[name] = Driver(plan, variant, baselines[name], collection, number)
        pipe.send(None)
        while True:
            name, start, seconds = pipe.recv()
            pipe.send(drivers[name].run(start, seconds))
    except CertaError as error:
        pipe.send(error)
    except EOFError:
        pass  # the test is over


def _end_with_parent() -> None:
    """Stop the load at once if the command is killed."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
