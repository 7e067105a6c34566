"""Segments and snapshots in memory, so that tests can lay an index out and look inside it."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from certa_core import vector
from certa_core.masks import RowMask, pack_bitmap
from certa_core.snapshot import BuildJob, Keys, MergeSource
from certa_model.call import Call
from certa_model.queries import Nearest

_ids = itertools.count()


class Segment:
    def __init__(self, keys, vectors, nulls=None, chunk_rows=1 << 12):
        self.id, self.row_count = str(next(_ids)), len(keys)
        self.keys, self.vectors = Keys(np.asarray(keys, np.int64), None), vectors
        self.nulls = np.zeros(len(keys), bool) if nulls is None else nulls
        self.live, self.data = np.ones(len(keys), bool), None
        whole = pa.FixedSizeListArray.from_arrays(
            vectors.ravel(), vectors.shape[1], mask=pa.array(self.nulls)
        )
        starts = range(0, len(keys), chunk_rows)
        self.chunks = pa.chunked_array([whole.slice(start, chunk_rows) for start in starts])

    def column(self, name):
        return self.chunks

    def index(self, column):
        return self.data


class Store:
    """A collection with the vector column "v", and its own current snapshot."""

    key = "id"

    def __init__(self, index=None):
        self.index, self.segments, self.next_key = index, [], 0
        self.indexes = {"v": index} if index else {}
        self.derived, self._opened, self._previous = {}, None, None

    def add(self, vectors, keys=None, nulls=None, call=None):
        if keys is None:
            keys = self.next_key + np.arange(len(vectors))
        self.next_key = max(self.next_key, max(keys) + 1)
        return self._commit(Segment(keys, vectors, nulls), [], call)

    def merge(self, segments=None):
        merged = list(segments or self.segments)
        keys = np.concatenate([each.keys.values[each.live] for each in merged])
        order = np.argsort(keys)
        vectors = np.concatenate([each.vectors[each.live] for each in merged])[order]
        nulls = np.concatenate([each.nulls[each.live] for each in merged])[order]
        sources = []
        for each in merged:
            rows = np.where(each.live, np.searchsorted(keys[order], each.keys.values), -1)
            sources.append(MergeSource(each.data, rows.astype(np.int32)))
            self.segments.remove(each)
        return self._commit(Segment(keys[order], vectors, nulls), sources, None)

    def delete(self, keys):
        for segment in self.segments:
            segment.live &= ~np.isin(segment.keys.values, keys)

    def _commit(self, segment, sources, call):
        self.schema = pa.schema({"id": pa.int64(), "v": segment.chunks.type})
        if self.index:
            with tempfile.TemporaryDirectory() as folder:
                scratch = Path(folder) / "scratch"
                job = BuildJob(segment.chunks, sources, self.segments, scratch, call or Call())
                segment.data = vector.build(self.index, job)
        self.segments = sorted([*self.segments, segment], key=lambda each: -each.row_count)
        self.derived, self._opened, self._previous = {}, None, self._opened
        return segment

    def opened(self, column="v", call=None):
        self._opened = self._opened or vector.open_index(self.index, self, self._previous)
        return self._opened

    def _flags(self, keys):
        return [
            each.live if keys is None else each.live & np.isin(each.keys.values, keys)
            for each in self.segments
        ]

    def mask(self, keys=None):
        flags = self._flags(keys)
        bitmaps = [None if each.all() else pack_bitmap(each) for each in flags]
        return RowMask(bitmaps, [int(each.sum()) for each in flags])

    def search(self, vectors, k, keys=None, call=None, mask=None, **settings):
        """Return (keys, distances) for each vector, among the rows with `keys` if given."""
        queries = [Nearest(each, "v", **settings) for each in vectors]
        found = vector.search_vectors(self, queries, k, mask or self.mask(keys), call or Call())
        spans = itertools.pairwise(found.offsets)
        return [(found.keys[start:end], found.scores[start:end]) for start, end in spans]

    def brute_force(self, vectors, k, keys=None, metric=None):
        """The same, by the definitions."""
        metric = metric or (self.index.metric if self.index else "l2")
        pairs = [(s, f & ~s.nulls) for s, f in zip(self.segments, self._flags(keys), strict=True)]
        ids = np.concatenate([each.keys.values[flags] for each, flags in pairs])
        rows = np.concatenate([each.vectors[flags] for each, flags in pairs])
        rows = rows.astype(np.float32).astype(np.float64)
        if metric == "cosine":
            ids, rows = ids[rows.any(1)], rows[rows.any(1)]
        lengths, answers = np.linalg.norm(rows, axis=1), []
        for query in np.asarray(vectors, np.float32).astype(np.float64):
            if metric == "l2":
                distances = ((rows - query) ** 2).sum(1)
            elif metric == "dot":
                distances = 1 - rows @ query
            else:
                distances = np.maximum(0, 1 - rows @ query / (lengths * np.linalg.norm(query)))
            with np.errstate(over="ignore"):
                distances = distances.astype(np.float32)
            order = np.lexsort((ids, distances))[:k]
            answers.append((ids[order], distances[order]))
        return answers

    def recall(self, vectors, k, keys=None, **settings):
        found = self.search(vectors, k, keys, **settings)
        exact = self.search(vectors, k, keys, exact=True)
        assert [len(hits) for hits, _ in found] == [len(hits) for hits, _ in exact]
        return np.mean([np.isin(b[0], a[0]).mean() for a, b in zip(found, exact, strict=True)])
