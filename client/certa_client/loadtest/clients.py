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
        for pipe in self._pipes:
            pipe.send((variant, start, seconds))
        return join([_receive(pipe) for pipe in self._pipes])


@contextmanager
def start_clients(plan: Plan, baselines: Mapping[str, Baseline]) -> Iterator[Clients]:
    # This process has used gRPC, which does not survive a fork.
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        pipes = []
        for number in range(plan.processes):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, plan, baselines, number))
            process.start()
            stack.callback(process.join)
            stack.callback(process.terminate)
            theirs.close()
            pipes.append(stack.enter_context(ours))
        for pipe in pipes:
            _receive(pipe)  # it has connected
        yield Clients(pipes)


def _receive(pipe: Connection) -> Outcome:
    try:
        reply: Outcome | CertaError = pipe.recv()
    except (EOFError, OSError):
        raise Internal("a client process ended before the test did") from None
    if isinstance(reply, CertaError):
        raise reply
    return reply


def _serve(pipe: Connection, plan: Plan, baselines: Mapping[str, Baseline], number: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends this process
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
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
