"""The making of an indexed segment, as a job that this process or another machine can run."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Protocol
from weakref import WeakKeyDictionary

import pyarrow as pa

from certa_core.store.deletions import no_deletions
from certa_core.store.manifest import Definition
from certa_core.store.segment import Member, Segment
from certa_core.store.staging import with_indexes
from certa_core.store.storage import Storage
from certa_core.store.workspace import Workspace
from certa_model.indexes import VectorIndex


@dataclass(frozen=True)
class Job:
    # A plain function of a module, so that it can be sent by name.
    recipe: Callable[[Workspace, Job], Segment]
    definition: Definition
    # The rows come from these segments or these batches. Whoever has done with the batches empties
    # the list, so that their memory is free for indexing.
    members: Sequence[Member] = ()
    batches: list[pa.RecordBatch] = field(default_factory=list)
    # The collection's other segments, whose vector models it may inherit.
    others: Sequence[Segment] = ()


class Builder(Protocol):
    """Runs jobs on other machines."""

    @property
    def width(self) -> int:
        """How many jobs are worth running at once."""

    def wants(self, job: Job) -> bool: ...

    def run(self, workspace: Workspace, job: Job) -> Segment:
        """Return the segment, with its new files staged in the workspace."""


# A storage that has none here runs its jobs in this process.
builders = WeakKeyDictionary[Storage, Builder]()


def run_job(workspace: Workspace, job: Job) -> Segment:
    builder = builders.get(workspace.storage)
    return (builder.run if builder and builder.wants(job) else job.recipe)(workspace, job)


def run_jobs(workspace: Workspace, jobs: Iterable[Job], others: Sequence[Segment]) -> list[Segment]:
    """Run each job as it comes: in turn, or side by side if there is a builder."""
    neighbours = list(others)

    def run(job: Job) -> Segment:
        neighbours.append(segment := run_job(workspace, replace(job, others=list(neighbours))))
        return segment

    builder = builders.get(workspace.storage)
    if builder is None:
        return list(map(run, jobs))
    width, runs = builder.width, list[Future[Segment]]()
    with ThreadPoolExecutor(width, "certa-build") as pool:
        for job in jobs:
            if len(runs) >= width:
                # Bounds the rows that wait here.
                runs[-width].result()
            if runs and VectorIndex in map(type, job.definition.indexes.values()):
                # The first segment trains the model that the others inherit.
                runs[0].result()
            runs.append(pool.submit(run, job))
        return [each.result() for each in runs]


def indexing_job(segment: Segment, others: Sequence[Segment] = ()) -> Job:
    """Return the job of building the indexes that a segment has no file for."""
    whole = Member(segment, no_deletions(segment.row_count))
    return Job(_indexed, segment.definition, [whole], others=others)


def _indexed(workspace: Workspace, job: Job) -> Segment:
    return with_indexes(workspace, job.members[0].segment, job.others)
