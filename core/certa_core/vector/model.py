"""What a segment's index consists of, and its stored form.

Each field of the structs below is stored as `<struct>.<field>`: a span among the arrays, and a
number in the meta. Every segment carries the model that it was encoded under (space, centroids and
quantizer), and segments whose `model` ids are equal have equal ones.
"""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certa_core.native.layout import Struct
from certa_core.snapshot import IndexData
from certa_core.vector.centroids import Assigner, Centroids, new_assigner
from certa_core.vector.entries import COPY_BITS, Entries, tags_of
from certa_core.vector.panels import Panel
from certa_core.vector.probing import Partitions
from certa_core.vector.quantizers import Quantizer
from certa_core.vector.space import Matrix, Rows, Space

VERSION = 4


@dataclass(frozen=True)
class Ivf:
    """The partitions' centroids, and the space that they lie in."""

    space: Space
    centroids: Centroids
    # How many partitions hold each row.
    copies: int
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @cached_property
    def assigner(self) -> Assigner:
        return new_assigner(self.space, self.centroids)


@dataclass(frozen=True)
class Calibration:
    # The table of `effort`.
    efforts: Matrix
    # The rows that it was measured on, and how many have come, gone or moved since.
    rows: int
    changes: int
    # The best recall@10 that the index was seen to reach.
    best_recall: float


@dataclass(frozen=True)
class SegmentIndex:
    ivf: Ivf
    quantizer: Quantizer
    partitions: Partitions
    # For each partition, the rows whose first copy it holds.
    sizes: Rows
    calibration: Calibration

    @cached_property
    def row_count(self) -> int:
        return int(self.sizes.sum())

    def pairs(self) -> tuple[Rows, Rows, Rows]:
        """Return each entry's row, which copy of the row it is, and its partition."""
        lengths = np.diff(np.asarray(self.partitions.starts))
        tags = tags_of(self.partitions.entries, int(lengths.sum()))
        partitions = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        return tags >> COPY_BITS, tags & ((1 << COPY_BITS) - 1), partitions


def to_stored(index: SegmentIndex) -> IndexData:
    calibration = index.calibration
    meta: dict[str, Any] = {
        "version": VERSION,
        "model": index.ivf.id,
        "copies": index.ivf.copies,
        "calibration": [calibration.rows, calibration.changes, calibration.best_recall],
    }
    arrays: dict[str, NDArray[Any]] = {
        "sizes": index.sizes,
        "efforts": calibration.efforts,
    }
    centroids, partitions = index.ivf.centroids, index.partitions
    parts = index.ivf.space, centroids, centroids.panel, index.quantizer, partitions
    for part in (*parts, partitions.entries):
        for name in part.layout:
            value, label = getattr(part, name), f"{type(part).__name__}.{name}".lower()
            if isinstance(value, np.ndarray):
                arrays[label] = value.ravel()
            elif not isinstance(value, Struct):
                meta[label] = value
    return IndexData(meta, arrays)


def from_stored(data: IndexData) -> SegmentIndex:
    stored: Mapping[str, Any] = {**data.meta, **data.arrays}

    def read(kind: Any, **structs: Struct) -> Any:
        names = kind.layout.keys() - structs.keys()
        return kind(
            **structs, **{name: stored[f"{kind.__name__}.{name}".lower()] for name in names}
        )

    centroids = read(Centroids, panel=read(Panel))
    return SegmentIndex(
        Ivf(read(Space), centroids, stored["copies"], stored["model"]),
        read(Quantizer),
        read(Partitions, entries=read(Entries)),
        stored["sizes"],
        Calibration(stored["efforts"], *stored["calibration"]),
    )
