"""What a build starts from: the new segment's rows, and the indexes that it can inherit."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from certa_core.snapshot import BuildJob
from certa_core.vector.centroids import VACANT
from certa_core.vector.columns import Column, open_column
from certa_core.vector.entries import Entries
from certa_core.vector.model import SegmentIndex, from_stored
from certa_core.vector.space import Rows, findable_rows
from certa_model.indexes import METRICS, VectorIndex


class Piece(NamedTuple):
    """Some entries of an existing index or of the shuffle, by their places in it."""

    entries: Entries
    places: Rows
    # For each: its row in the new segment, which copy of the row it is, and its partition.
    rows: Rows
    copies: Rows
    partitions: Rows

    def where(self, chosen: NDArray[np.bool_] | NDArray[np.intp]) -> Piece:
        return Piece(self.entries, *(values[chosen] for values in self[1:]))


@dataclass(frozen=True)
class Holdings:
    index: VectorIndex
    column: Column
    # The index whose model and quantizer the build inherits; None for a fresh build.
    base: SegmentIndex | None
    # The entries that the merged segments already have under that model.
    pieces: list[Piece]
    # The rows without such entries, apart from those that cannot be hits, and the longest's length.
    new_rows: Rows
    longest: float
    # The other segments under that model.
    relatives: list[SegmentIndex]

    @cached_property
    def row_count(self) -> int:
        return len(self.new_rows) + sum(int(np.sum(piece.copies == 0)) for piece in self.pieces)

    @property
    def turnover(self) -> int:
        """Return how many rows the inherited index loses and gains."""
        assert self.base
        stayed = int(np.sum(self.pieces[0].copies == 0)) if self.pieces else 0
        return self.base.row_count + self.row_count - 2 * stayed

    @property
    def leads(self) -> bool:
        """Say whether this segment holds enough of its model's rows to decide for all of them."""
        return self.row_count >= max((each.row_count for each in self.relatives), default=0)


def homes_in(pieces: list[Piece], row_count: int, copies: int) -> Rows:
    """Return, for each row, the partition of each of its copies, or VACANT."""
    homes = np.full((row_count, copies), VACANT, np.int32)
    for piece in pieces:
        homes[piece.rows, piece.copies] = piece.partitions
    return homes


def take_stock(index: VectorIndex, job: BuildJob, *, inherit: bool) -> Holdings:
    """Inherit from the largest merged segment that has an index, or else the largest neighbour."""
    column, unheld = open_column(job.column), np.ones(len(job.column), bool)
    sources = [(from_stored(data), moves) for data, moves in job.sources if data and inherit]
    stored = (segment.index(index.column) for segment in job.neighbours if inherit)
    neighbours = [from_stored(data) for data in stored if data]
    sources.sort(key=lambda source: -np.count_nonzero(source[1] >= 0))
    base = next(iter([source for source, _ in sources] + neighbours), None)
    pieces = []
    for source, moves in sources:
        if base and source.ivf.id == base.ivf.id:
            rows, copies, partitions = source.pairs()
            places = np.arange(len(rows), dtype=np.int32)
            piece = Piece(source.partitions.entries, places, moves[rows], copies, partitions)
            pieces.append(piece.where(piece.rows >= 0))
            unheld[moves[moves >= 0]] = False
    rows = np.flatnonzero(unheld).astype(np.int32)
    new_rows, longest = findable_rows(column, METRICS.index(index.metric), rows)
    relatives = [each for each in neighbours if base and each.ivf.id == base.ivf.id]
    return Holdings(index, column, base, pieces, new_rows, longest, relatives)
