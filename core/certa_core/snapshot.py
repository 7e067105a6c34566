"""What searches and index builds see of stored data. The store provides it; they never import it.

A row's address within a snapshot is `segment number << 32 | row`.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.masks import RowMask
from certa_model.call import Call
from certa_model.indexes import Index

# Text postings number a segment's rows in 22 bits, and need some numbers to spare.
MAX_SEGMENT_ROWS = 3_000_000
# The bytes of one string column in one segment. Indexing it takes about twice that in memory.
MAX_SEGMENT_TEXT_BYTES = 512 << 20


def is_vector(type_: pa.DataType) -> bool:
    return bool(pa.types.is_fixed_size_list(type_) and pa.types.is_floating(type_.value_type))


class IndexData(NamedTuple):
    """One column's index over one segment. Stored arrays come back mapped, aligned to 64 bytes."""

    meta: Mapping[str, Any]  # JSON values
    arrays: Mapping[str, NDArray[Any]]


class Keys(NamedTuple):
    """A segment's keys, strictly ascending, in the form that kernels compare.

    Integer keys are `values` (uint64 ones with the top bit flipped, to keep their order), and
    `text` is None. String key i is the UTF-8 in `text[values[i]:values[i + 1]]`.
    """

    values: NDArray[np.int64]
    text: NDArray[np.uint8] | None


class Segment(Protocol):
    """Immutable rows, in key order."""

    @property
    def id(self) -> str:
        """Never used for other rows, in any collection."""

    @property
    def row_count(self) -> int:
        """At least 1, deleted rows included."""

    @property
    def keys(self) -> Keys: ...

    def column(self, name: str) -> pa.ChunkedArray | None:
        """Return a mapped column, or None if the segment is older than the column.

        Every chunk but the last has the same power-of-two length. Text is `large_string` or
        `large_list<large_string>`, and vectors are fixed-size lists of finite floats.
        """

    def take(self, names: Sequence[str], rows: NDArray[np.int64]) -> pa.RecordBatch:
        """Return one or more rows of those of the columns that the segment has.

        This verifies only the chunks that it reads, where `column` first verifies them all.
        """

    def index(self, column: str) -> IndexData | None:
        """Map and verify an index. None if the segment lacks the column or its build gave None."""


class OpenedIndex(Protocol):
    """One column's index over every segment of one snapshot, ready for the kernels."""

    @property
    def nbytes(self) -> int: ...

    def figures(self) -> Mapping[str, int | float | str]:
        """What `describe()` shows."""


class Snapshot(Protocol):
    """One version of a collection. Holding it keeps its files readable."""

    @property
    def token(self) -> str:
        """Names this version of this collection, and never one of a namesake."""

    @property
    def schema(self) -> pa.Schema: ...

    @property
    def key(self) -> str: ...

    @property
    def indexes(self) -> Mapping[str, Index]: ...

    @property
    def segments(self) -> Sequence[Segment]:
        """Largest first."""

    @property
    def live(self) -> RowMask:
        """A segment's bitmap is the same object in each snapshot until it loses another row."""

    @property
    def derived(self) -> dict[Hashable, Any]:
        """Small things worked out from the snapshot. Opened indexes belong in the cache instead."""

    def opened(self, column: str, call: Call | None = None) -> Any:
        """Return the column's OpenedIndex through the cache. The caller's reference pins it.

        If the index has to be fetched, the wait for it ends with `call`.
        """


class MergeSource(NamedTuple):
    """The index of a segment that is being merged away, and where its rows went."""

    data: IndexData | None
    new_rows: NDArray[np.int32]  # -1 for a row that was dropped


@dataclass(frozen=True, slots=True)
class BuildJob:
    """The input for indexing one column of one new segment."""

    column: pa.ChunkedArray  # as `Segment.column` gives it
    # Empty unless the segment is a merge, whose rows all come from these.
    sources: Sequence[MergeSource]
    # The collection's other segments that have this index, largest first.
    neighbours: Sequence[Segment]
    # A folder for spill files, which the build makes if it needs it and the store removes.
    scratch: Path
    call: Call


class IndexKind(Protocol):
    """How the store builds and opens one kind of index. The text and vector packages are these."""

    def check_column(self, index: Any, column_type: pa.DataType) -> None:
        """Raise InvalidArgument unless `index` can be built on such a column."""

    def build(self, index: Any, job: BuildJob) -> IndexData | None:
        """Index one segment. None says that its rows are best searched without an index."""

    def is_current(self, index: Any, meta: Mapping[str, Any]) -> bool:
        """Say whether this code can read a stored index. The store rebuilds one that it cannot."""

    def open_index(self, index: Any, snapshot: Snapshot, other: Any) -> OpenedIndex:
        """Open the index, reusing what it can of `other`: it in another snapshot, or None.

        The result must not refer to `snapshot` or `other`, so that it keeps neither alive.
        """
