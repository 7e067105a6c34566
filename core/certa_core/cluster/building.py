"""Runs the jobs of large loads, index builds and merges as Ray tasks.

A task reads committed files where they are stored. All else comes and goes through Ray's object
store, so Ray can run it again when a node is lost, and only the server ever stores or commits.
"""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import ray
from numpy.typing import NDArray
from ray.exceptions import RayError

from certa_core.cluster.node_storage import open_on_node
from certa_core.cluster.nodes import Nodes, await_reply, cause_of
from certa_core.snapshot import IndexData
from certa_core.store.catalog import COLLECTIONS
from certa_core.store.container import StoredFile, join_aligned
from certa_core.store.deletions import Deletions
from certa_core.store.jobs import Job
from certa_core.store.location import BucketOptions
from certa_core.store.manifest import Definition, RowsEntry
from certa_core.store.rowfile import StoredRows
from certa_core.store.segment import Member, Segment
from certa_core.store.staging import lenders
from certa_core.store.storage import Storage, reporting_failures
from certa_core.store.workspace import Workspace
from certa_model.call import Call
from certa_model.errors import CertaError, DataLoss, Unavailable

# A smaller segment is made in less time than a new Ray worker takes to start.
SMALLEST_SENT_BYTES = 16 << 20
# A vector build inherits from its largest neighbour, and only compares its size with the others'.
_SENT_NEIGHBOURS = 2


class RayBuilder:
    def __init__(self, nodes: Nodes, location: str, options: BucketOptions) -> None:
        self._nodes = nodes
        self._place = location, options
        self._task = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(_run)

    @property
    def width(self) -> int:
        """A job uses every core of its node."""
        return max(1, len(self._nodes.ready))

    def wants(self, job: Job) -> bool:
        stored = sum(member.live_bytes for member in job.members)
        return stored + sum(batch.nbytes for batch in job.batches) >= SMALLEST_SENT_BYTES

    def run(self, workspace: Workspace, job: Job) -> Segment:
        self._nodes.check_any()
        storage, call = workspace.storage, workspace.call
        call.report("building on the cluster", 0)
        try:
            reply = self._task.remote(
                *self._place,
                Job(job.recipe, job.definition),
                [(_packed(storage, segment), deletions) for segment, deletions in job.members],
                _put_batches(job.batches, call),
                _neighbours(job),
            )
            try:
                made: _Parcel | CertaError = await_reply(reply, call, self._nodes.check_any)
            except CertaError:
                ray.cancel(reply, force=True)
                raise
        except RayError as error:
            raise Unavailable(f"the cluster could not make a segment: {cause_of(error)}") from error
        try:
            if isinstance(made, CertaError):
                raise made
            return _unpacked(workspace, made, job.definition)
        except DataLoss:
            if not job.members:
                raise
        # The files may just have expired, and then only this process still has them mapped.
        return job.recipe(workspace, job)


class _Parcel(NamedTuple):
    """A segment, with the content of those of its files that are only staged."""

    rows: RowsEntry
    index_files: Mapping[str, StoredFile | None]
    staged: Mapping[str, NDArray[np.uint8]]


@dataclass
class _Neighbour:
    """All that a build asks of another segment."""

    row_count: int
    column: str
    data: IndexData | None

    def can_lend(self, column: str, index_id: str) -> bool:
        return column == self.column

    def index(self, column: str) -> IndexData | None:
        """Ray does not promise the alignment that kernels count on in stored arrays."""
        data = self.data
        return data and IndexData(data.meta, {n: _aligned(a) for n, a in data.arrays.items()})


def _run(
    location: str,
    options: BucketOptions,
    job: Job,
    parcels: Sequence[tuple[_Parcel, Deletions]],
    batches: list[Any],
    neighbours: Any,
) -> _Parcel | CertaError:
    try:
        with (
            reporting_failures(location),
            closing(open_on_node(location, options)) as storage,
            Workspace(storage, Call()) as workspace,
        ):
            members = [
                Member(_unpacked(workspace, parcel, job.definition), deletions)
                for parcel, deletions in parcels
            ]
            job = replace(job, members=members, batches=ray.get(batches), others=neighbours)
            return _packed(storage, job.recipe(workspace, job))
    except CertaError as error:
        return error


def _put_batches(batches: list[pa.RecordBatch], call: Call) -> list[Any]:
    references = []
    for batch in batches:
        call.check()
        # A copy, since a slice would be pickled with all that it is a slice of.
        references.append(ray.put(pa.concat_batches([batch])))
    batches.clear()
    return references


def _neighbours(job: Job) -> list[_Neighbour]:
    return [
        _Neighbour(other.row_count, column, other.index(column))
        for column, index_id in job.definition.index_ids.items()
        for other in lenders(job.others, column, index_id)[:_SENT_NEIGHBOURS]
    ]


def _packed(storage: Storage, segment: Segment) -> _Parcel:
    rows, indexes = segment.rows.entry, segment.index_files
    names = [name for name, _ in rows.files()] + [file.name for file in indexes.values() if file]
    staged = [name for name in names if not name.startswith(COLLECTIONS)]
    return _Parcel(rows, indexes, {n: np.frombuffer(storage.map(n), np.uint8) for n in staged})


def _unpacked(workspace: Workspace, parcel: _Parcel, definition: Definition) -> Segment:
    names = {
        name: workspace.write_pieces(name.rpartition(".")[2], [content.data]).name
        for name, content in parcel.staged.items()
    }

    def moved(file: Any) -> Any:
        return file and file._replace(name=names.get(file.name, file.name))

    entry = moved(parcel.rows)._replace(checksums=moved(parcel.rows.checksums))
    rows = StoredRows(workspace.storage, entry, definition.key)
    indexes = {index_id: moved(file) for index_id, file in parcel.index_files.items()}
    return Segment(workspace.storage, rows, definition, indexes)


def _aligned(array: NDArray[Any]) -> NDArray[Any]:
    content = join_aligned(iter([array.reshape(-1).view(np.uint8).data]))
    return content.view(array.dtype).reshape(array.shape)
