"""Reading lists of numbers as vectors: fixed-size lists of finite floats."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

from certa_core.masks import Bitmap, unpack_bitmap
from certa_core.snapshot import Segment, Snapshot
from certa_model.errors import InvalidArgument, shown


def holds_number_lists(type_: pa.DataType) -> bool:
    """Say whether a column is not stored as vectors, though its values may be such."""
    if types.is_large_list(type_) and types.is_floating(type_.value_type):
        return True
    is_list = types.is_large_list(type_) or types.is_fixed_size_list(type_)
    return bool(is_list and types.is_integer(type_.value_type))


def type_as_vectors(snapshot: Snapshot, name: str) -> pa.DataType:
    """Return the vector type for a column's live lists, which is null if it has none."""
    type_ = snapshot.schema.field(name).type
    element = type_.value_type
    if types.is_integer(element):
        element = pa.float32() if element.bit_width <= 16 else pa.float64()
    if types.is_fixed_size_list(type_):
        return pa.list_(element, type_.list_size)
    counts = Counter[int]()
    for segment, live in zip(snapshot.segments, snapshot.live.bitmaps, strict=True):
        if (column := segment.column(name)) is not None:
            lengths = pc.list_value_length(column)
            if live is not None:
                lengths = lengths.filter(unpack_bitmap(live, segment.row_count))
            for entry in pc.value_counts(lengths.drop_null()).to_pylist():
                counts[entry["values"]] += entry["counts"]
    # The commonest length, so that an error names the odd row out.
    return pa.list_(element, max(1, counts.most_common(1)[0][0])) if counts else pa.null()


def live_vectors(
    segment: Segment, live: Bitmap | None, key: str, name: str, type_: pa.DataType
) -> Iterator[pa.Array]:
    """Yield a column's chunks as vectors. Deleted rows, which may hold anything, become null."""
    column, keys, start = segment.column(name), segment.column(key), 0
    assert column is not None
    assert keys is not None
    dead = None if live is None else ~unpack_bitmap(live, segment.row_count)
    for chunk, chunk_keys in zip(column.chunks, keys.chunks, strict=True):
        values = chunk
        if dead is not None and (hidden := dead[start : start + len(chunk)]).any():
            values = chunk.take(pa.array(np.arange(len(chunk)), mask=hidden))
        yield as_vectors(name, values, type_, partial(_name_row, chunk_keys))
        start += len(chunk)


def as_vectors(
    name: str, values: pa.Array, type_: pa.DataType, name_row: Callable[[int], str]
) -> pa.Array:
    """Convert lists of numbers, naming the first row that is not a vector of this column."""
    dimensions = type_.list_size
    present = values.is_valid().to_numpy(zero_copy_only=False) if values.null_count else None

    def refuse(vector: int, fault: str) -> InvalidArgument:
        row = vector if present is None else int(np.flatnonzero(present)[vector])
        return InvalidArgument(f"the vector in column {shown(name)} of {name_row(row)} {fault}")

    if not types.is_fixed_size_list(values.type) or values.type.list_size != dimensions:
        lengths = pc.list_value_length(values).drop_null().to_numpy()
        if len(wrong := np.flatnonzero(lengths != dimensions)):
            fault = f"has {lengths[wrong[0]]:,} values, and the column's have {dimensions:,}"
            raise refuse(int(wrong[0]), fault)
    flat = values.flatten()
    if not (types.is_floating(flat.type) or types.is_integer(flat.type)):
        flat = flat.cast(pa.float64())
    with np.errstate(over="ignore"):
        # A null element becomes NaN.
        numbers = flat.to_numpy(zero_copy_only=False).astype(_dtype(type_), copy=False)
    finite = np.isfinite(numbers)
    if types.is_integer(flat.type) and numbers.dtype == np.float64:
        finite &= np.abs(numbers) < 2**53
    if not finite.all():
        position = int(finite.argmin())
        value = flat[position].as_py()
        fault = f"holds {'null' if value is None else value}, not a finite {numbers.dtype}"
        raise refuse(position // dimensions, fault)
    return from_numbers(numbers, present, type_)


def from_numbers(
    numbers: NDArray[Any], present: NDArray[np.bool_] | None, type_: pa.DataType
) -> pa.Array:
    if present is None:
        return pa.FixedSizeListArray.from_arrays(pa.array(numbers), type=type_)
    matrix = np.zeros((len(present), type_.list_size), numbers.dtype)
    matrix[present] = numbers.reshape(-1, type_.list_size)
    return pa.FixedSizeListArray.from_arrays(
        pa.array(matrix.reshape(-1)), type=type_, mask=pa.array(~present)
    )


def _dtype(type_: pa.DataType) -> str:
    return f"float{type_.value_type.bit_width}"


def _name_row(keys: pa.Array, row: int) -> str:
    return f"row {shown(keys[row].as_py())}"
