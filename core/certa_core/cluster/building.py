"""Builds the indexes of large segments as Ray tasks, for loads, new indexes and merges alike.

A task gets its input and gives its result through Ray's object store, and writes no stored file.
So Ray can run it again when a node is lost, and only the server ever commits.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from numpy.typing import NDArray
from ray.exceptions import RayError

from certa_core.cluster.nodes import Nodes, await_reply
from certa_core.snapshot import BuildJob, IndexData, MergeSource
from certa_core.store.container import join_aligned
from certa_core.store.kinds import kind_of
from certa_core.store.segment import Segment
from certa_core.store.staging import Sources
from certa_core.store.storage import reporting_failures
from certa_model.call import Call
from certa_model.errors import CertaError, Unavailable
from certa_model.indexes import Index, VectorIndex

# A smaller segment is indexed in less time than a new Ray worker takes to start.
SMALLEST_SENT_BYTES = 16 << 20
# A vector build inherits from its largest neighbour, and only compares its size with the others'.
_SENT_NEIGHBOURS = 2


class RayBuilder:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._task = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(_build)

    @property
    def width(self) -> int:
        """A build uses every core of its node."""
        return max(1, len(self._nodes.ready))

    def wants(self, segment: Segment) -> bool:
        return segment.rows.entry.value_bytes >= SMALLEST_SENT_BYTES

    def build(
        self,
        segment: Segment,
        column: str,
        neighbours: Sequence[Segment],
        sources: Sources,
        call: Call,
    ) -> IndexData | None:
        if (values := segment.column(column)) is None:
            return None
        self._nodes.check_any()
        index = segment.definition.indexes[column]
        inherited: tuple[Any, Any] = (), ()
        # A text index is made from the rows alone.
        if isinstance(index, VectorIndex):
            nearby = [each.index(column) for each in neighbours[:_SENT_NEIGHBOURS]]
            inherited = sources(column), nearby
        try:
            reply = self._task.remote(index, values.chunks, *inherited)
            try:
                built: IndexData | CertaError | None = await_reply(
                    reply, call, self._nodes.check_any
                )
            except CertaError:
                ray.cancel(reply, force=True)
                raise
        except RayError as error:
            raise Unavailable(f"the cluster could not build an index: {error}"[:1000]) from error
        if isinstance(built, CertaError):
            raise built
        return built


@dataclass
class _Neighbour:
    """All that a build asks of another segment."""

    data: IndexData | None

    def index(self, column: str) -> IndexData | None:
        return self.data


def _build(
    index: Index,
    chunks: Sequence[pa.Array],
    sources: Sequence[MergeSource],
    nearby: Sequence[IndexData | None],
) -> IndexData | CertaError | None:
    merged = [MergeSource(_as_mapped(data), rows) for data, rows in sources]
    neighbours: Any = [_Neighbour(_as_mapped(data)) for data in nearby]
    try:
        with reporting_failures(tempfile.gettempdir()), tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder, "spill")
            job = BuildJob(pa.chunked_array(chunks), merged, neighbours, scratch, Call())
            return kind_of(index).build(index, job)
    except CertaError as error:
        return error


def _as_mapped(data: IndexData | None) -> IndexData | None:
    """Ray does not promise the alignment that kernels count on in stored arrays."""
    return data and IndexData(data.meta, {name: _aligned(a) for name, a in data.arrays.items()})


def _aligned(array: NDArray[Any]) -> NDArray[Any]:
    content = join_aligned(iter([array.reshape(-1).view(np.uint8).data]))
    return content.view(array.dtype).reshape(array.shape)
