"""Turns a filter into the RowMask of a snapshot, reusing what earlier requests worked out."""

import time
from typing import TYPE_CHECKING, NamedTuple, cast

from certa_core.bitmaps import count_bits
from certa_core.filter.cache import BoundedCache
from certa_core.filter.evaluation import evaluate
from certa_core.filter.index_cache import ColumnIndexes, indexes_of
from certa_core.filter.literals import Lifted, lift_literals, stencil
from certa_core.filter.predicates import AllOf, Predicate, Ranges
from certa_core.filter.sorted_rows import Condition
from certa_core.masks import Allowed, Bitmap, RowMask
from certa_core.native.compiler import kernel
from certa_core.native.layout import Span, u64
from certa_core.snapshot import Segment, Snapshot
from certa_model import limits
from certa_model.call import Call
from certa_model.options import Filter, check_filter

if TYPE_CHECKING:
    from certa_core.filter.syntax import Template

# Most filters are never seen again, and keeping their bitmaps would make each new one start from
# cold memory. So a mask is kept from its second use, or at once if it took this long to make.
_SLOW_SECONDS = 0.001
_REMEMBERED_FILTERS = 4_096
# A template takes up to some hundreds of bytes for each character of its filter.
_REMEMBERED_SHAPES, _REMEMBERED_CHARACTERS = 256, 32_768
_MOST_TESTED_BOUNDS = 32
# The Python objects around a cached bitmap.
_ENTRY_BYTES = 1_024

# The text of a filter, with its parameters if it has any.
type _Key = str | tuple[str, str]

_UNLIMITED = Call()
_seen: set[int] = set()
# These outlive a snapshot, so that after a write only the new segment is filtered.
_segment_bitmaps: BoundedCache[Bitmap] = BoundedCache(limits.FILTER_BITMAP_BYTES)


class _Known:
    """What one snapshot remembers about filters."""

    def __init__(self) -> None:
        self.templates: dict[str, Template] = {}
        self.by_stencil: dict[bytes, tuple[Template, Lifted]] = {}
        self.masks: BoundedCache[RowMask] = BoundedCache(limits.FILTER_BITMAP_BYTES)


class Tested(NamedTuple):
    """The live rows that pass some conditions, which a kernel tests for itself."""

    table: Span[Allowed]
    # As many for each segment in turn.
    conditions: Span[Condition]
    # What they point to.
    held: list[object]


type AllowedRows = RowMask | Tested


def row_mask(snapshot: Snapshot, where: Filter | None, call: Call = _UNLIMITED) -> RowMask:
    """Return the live rows that pass `where`."""
    if where is None:
        return snapshot.live
    return cast(RowMask, allowed_rows(snapshot, where, call, needs_mask=True))


def allowed_rows(snapshot: Snapshot, where: Filter, call: Call, needs_mask: bool) -> AllowedRows:
    """Most filters are never seen again, and a kernel can often apply one without its mask."""
    params, sql = check_filter(where), where.sql
    # The repr tells apart values that Python holds equal, such as 1 and True.
    key = (sql, repr(params)) if params else sql
    known: _Known = snapshot.derived.get(_Known) or snapshot.derived.setdefault(_Known, _Known())
    if (mask := known.masks.get(key)) is not None:
        return mask
    template, lifted = known.by_stencil.get(stencil(sql)) or _read_shape(snapshot, known, sql)
    predicate = template([*map(lifted.read, map(sql.__getitem__, lifted.places)), params])
    is_repeated = _is_repeated(key)
    if not (needs_mask or is_repeated) and (tested := _as_tests(snapshot, predicate)):
        return tested
    return _make_mask(snapshot, predicate, key, is_repeated, call)


def _make_mask(
    snapshot: Snapshot, predicate: Predicate, key: _Key, is_repeated: bool, call: Call
) -> RowMask:
    started, indexes = time.perf_counter(), indexes_of(snapshot)
    bitmaps = [_passing(predicate, key, segment, indexes, call) for segment in snapshot.segments]
    mask = _live_only(snapshot, bitmaps)
    if is_repeated or time.perf_counter() - started > _SLOW_SECONDS:
        known: _Known = snapshot.derived[_Known]
        overhead = len("".join(key)) + _ENTRY_BYTES
        for segment, bitmap in zip(snapshot.segments, bitmaps, strict=True):
            _segment_bitmaps.put((segment.id, key), bitmap, bitmap.nbytes + overhead)
        # Searchers keep their own forms of a mask beside it, which are allowed for here.
        known.masks.put(key, mask, 4 * sum(bitmap.nbytes for bitmap in bitmaps) + 16 * overhead)
    return mask


def _as_tests(snapshot: Snapshot, predicate: Predicate) -> Tested | None:
    """Kernels can test a few ranges of each of some columns. Return None for anything else."""
    parts = predicate.parts if type(predicate) is AllOf else (predicate,)
    held: list[object] = []
    conditions, indexes = b"", snapshot.derived[ColumnIndexes]
    for segment in snapshot.segments:
        for part in parts:
            if type(part) is not Ranges:
                return None
            column, bounds = part.column, part.bounds
            if column.is_list or len(parts) * len(bounds) > _MOST_TESTED_BOUNDS:
                return None
            if (index := indexes.worthwhile_index(segment, column)) is None:
                return None
            conditions += index.condition(column.scale.stored(bounds), held)
    return tuple.__new__(Tested, (snapshot.live.table, conditions, held))


def _read_shape(snapshot: Snapshot, known: _Known, sql: str) -> tuple[Template, Lifted]:
    texts: list[str | bytes] = [*known.templates, *known.by_stencil]
    if len(texts) >= 2 * _REMEMBERED_SHAPES or sum(map(len, texts)) >= _REMEMBERED_CHARACTERS:
        known.templates.clear()
        known.by_stencil.clear()
    lifted = lift_literals(sql)
    if (template := known.templates.get(lifted.shape)) is None:
        # sqlglot is slow to import, and many programs never filter.
        from certa_core.filter.syntax import read_template

        template = known.templates[lifted.shape] = read_template(lifted.shape, sql, snapshot.schema)
    if lifted.fits_stencil:
        known.by_stencil[stencil(sql)] = template, lifted
    return template, lifted


def _passing(
    predicate: Predicate, key: _Key, segment: Segment, indexes: ColumnIndexes, call: Call
) -> Bitmap:
    bitmap = _segment_bitmaps.get((segment.id, key))
    if bitmap is None:
        call.check()
        return evaluate(predicate, segment, indexes, call)
    return bitmap


def _is_repeated(key: _Key) -> bool:
    if (digest := hash(key)) in _seen:
        return True
    if len(_seen) >= _REMEMBERED_FILTERS:
        _seen.clear()
    _seen.add(digest)
    return False


def _live_only(snapshot: Snapshot, passing: list[Bitmap]) -> RowMask:
    live = snapshot.live
    bitmaps: list[Bitmap | None] = []
    counts = []
    for bitmap, alive, alive_count in zip(passing, live.bitmaps, live.counts, strict=True):
        if alive is not None:
            bitmap = bitmap & alive
        counts.append(_count_bits(bitmap))
        # Kernels have quicker ways for a segment, or a snapshot, that nothing is filtered from.
        bitmaps.append(alive if counts[-1] == alive_count else bitmap)
    return live if sum(counts) == sum(live.counts) else RowMask(bitmaps, counts)


@kernel
def _count_bits(bitmap: Span[u64]) -> int:
    return count_bits(bitmap)
