"""A vector column over every segment of a snapshot, ready for the kernel."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from certa_core.ranking import key_table
from certa_core.snapshot import Snapshot
from certa_core.vector.batch import Searchable
from certa_core.vector.columns import Column, open_column
from certa_core.vector.lists import live_vectors
from certa_core.vector.model import SegmentIndex, from_stored
from certa_core.vector.probing import Family, Partitions
from certa_core.vector.quantizers import NAMES


class _OpenedSegment(NamedTuple):
    column: Column
    built: SegmentIndex | None
    nbytes: int


class OpenedVectors:
    def __init__(
        self,
        name: str,
        snapshot: Snapshot,
        other: OpenedVectors | None,
        lists_as: pa.DataType | None = None,
    ) -> None:
        """With `lists_as`, the column holds plain lists, which are read as that vector type."""
        type_ = snapshot.schema.field(name).type if lists_as is None else lists_as
        # A column that has only ever held nulls has no type yet, and so no dimensions.
        self.dimensions: int = getattr(type_, "list_size", 0)
        known = other._segments if other else {}
        self._segments: dict[str, _OpenedSegment] = {
            segment.id: known.get(segment.id) or _open(snapshot, number, name, type_)
            for number, segment in enumerate(snapshot.segments)
        }
        self._families: dict[str, dict[int, SegmentIndex]] = defaultdict(dict)
        unindexed = []
        for number, (_, index, _) in enumerate(self._segments.values()):
            if index:
                self._families[index.ivf.id][number] = index
            else:
                unindexed.append(number)
        self.searchable = Searchable(
            dimensions=self.dimensions,
            columns=Column.table([each.column for each in self._segments.values()]),
            keys=key_table(snapshot),
            families=Family.table([_family(members) for members in self._families.values()]),
            unindexed=np.array(unindexed, np.int64),
        )

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self._segments.values())

    def figures(self) -> Mapping[str, int | float | str]:
        """Describe the model that the largest segment has, and count what lies outside it."""
        scanned = sum(each.column.row_count for each in self._segments.values() if not each.built)
        if not self._families:
            return {"partitions": 0, "deltas": 0, "scanned_rows": scanned, "calibrated_recall": 1.0}
        members = list(next(iter(self._families.values())).values())
        first, sizes = members[0], np.sum([each.sizes for each in members], axis=0)
        return {
            "quantizer": NAMES[first.quantizer.kind],
            "partitions": len(sizes),
            "smallest_partition": int(sizes.min()),
            "median_partition": int(np.median(sizes)),
            "largest_partition": int(sizes.max()),
            "copies": first.ivf.copies,
            "models": len(self._families),
            "deltas": sum(map(len, self._families.values())) - 1,
            "scanned_rows": scanned,
            "calibrated_recall": round(first.calibration.best_recall, 4),
        }


def _open(snapshot: Snapshot, number: int, name: str, type_: pa.DataType) -> _OpenedSegment:
    segment = snapshot.segments[number]
    column = segment.column(name)
    if column is None or pa.types.is_null(type_):
        return _OpenedSegment(Column(row_count=0), None, 0)
    if column.type != type_:
        live = snapshot.live.bitmaps[number]
        column = pa.chunked_array(list(live_vectors(segment, live, snapshot.key, name, type_)))
    data = segment.index(name) if name in snapshot.indexes else None
    nbytes = sum(array.nbytes for array in data.arrays.values()) if data else 0
    return _OpenedSegment(open_column(column), from_stored(data) if data else None, nbytes)


def _family(members: Mapping[int, SegmentIndex]) -> Family:
    largest = next(iter(members.values()))
    return Family(
        space=largest.ivf.space,
        centroids=largest.ivf.centroids,
        quantizer=largest.quantizer,
        members=Partitions.table([each.partitions for each in members.values()]),
        segments=np.array(list(members), np.int64),
        efforts=largest.calibration.efforts,
        calibrated_rows=largest.calibration.rows,
        row_count=sum(each.row_count for each in members.values()),
    )
