"""A whole test: check the answers, warm up, then time each block."""

from collections.abc import Callable
from typing import NamedTuple

from certa_client.loadtest.answers import take_baselines
from certa_client.loadtest.clients import Clients, start_clients
from certa_client.loadtest.counters import read_counters
from certa_client.loadtest.driver import WRONG_RESULT, Outcome
from certa_client.loadtest.plan import Plan
from certa_model.errors import FailedPrecondition, Unavailable


class Block(NamedTuple):
    variant: str
    outcome: Outcome
    # Until its last answer came, which in an overloaded open loop is later than planned.
    seconds: float
    # How far the server's counters moved. None if they could not be read.
    counters: dict[str, float] | None


def run_blocks(plan: Plan, announce: Callable[[str], None]) -> list[Block]:
    for variant in plan.variants.values():
        if variant.metrics:
            read_counters(variant.metrics)  # a wrong address is better found now
    announce(f"Checking the answers to {len(plan.queries):,} queries")
    with start_clients(plan, take_baselines(plan)) as clients:
        for name in plan.variants:
            announce(f"Warming up {name} for {plan.warm_up_seconds:g} s")
            if wrong := clients.run(name, plan.warm_up_seconds).messages.get(WRONG_RESULT):
                raise FailedPrecondition(wrong)
        blocks = []
        for number, name in enumerate(plan.blocks, start=1):
            announce(f"Block {number} of {len(plan.blocks)}: {name} for {plan.block_seconds:g} s")
            blocks.append(_run_block(plan, clients, name, announce))
        return blocks


def _run_block(plan: Plan, clients: Clients, name: str, announce: Callable[[str], None]) -> Block:
    def counters() -> dict[str, float] | None:
        try:
            return read_counters(url) if (url := plan.variants[name].metrics) else None
        except Unavailable as error:  # a server that fell over still gets its report
            announce(str(error))
            return None

    before = counters()
    outcome = clients.run(name, plan.block_seconds)
    after = counters()
    moved = {key: after[key] - before[key] for key in after} if before and after else None
    restarted = moved is not None and min(moved.values()) < 0
    ends = outcome.calls["start"] + outcome.calls["seconds"]
    return Block(
        name, outcome, float(ends.max(initial=plan.block_seconds)), None if restarted else moved
    )
