"""Turning lists of numbers into a vector column: fixed-size lists of finite floats."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

from certa_core.store.schema import is_list, is_number, is_vector
from certa_model import limits
from certa_model.errors import InvalidArgument, shown


def vector_type(values: pa.Array, indexed: bool) -> pa.DataType | None:
    """Return the vector type of a new column, or None if it is something else.

    With a vector index, any lists of numbers are vectors, in float32 unless they came in float16.
    Without one, lists of floats are vectors if they all have the same length, and keep their type.
    The type is null while there is no vector to take the length from.
    """
    if not is_list(values.type):
        return None
    element = values.type.value_type
    if not (
        types.is_floating(element) or (indexed and (is_number(element) or element == pa.null()))
    ):
        return None
    if indexed and not types.is_float16(element):
        element = pa.float32()
    if types.is_fixed_size_list(values.type):
        return pa.list_(element, values.type.list_size)
    lengths = pc.list_value_length(values).drop_null().to_numpy()
    if not len(lengths):
        return pa.null()
    if indexed:
        # The commonest length, so that an error names the odd row out.
        distinct, first, counts = np.unique(lengths, return_index=True, return_counts=True)
        best = np.lexsort((first, -counts, distinct == 0))[0]
        return pa.list_(element, max(1, int(distinct[best])))
    if 0 < lengths.min() == lengths.max() <= limits.MAX_DIMENSIONS:
        return pa.list_(element, int(lengths[0]))
    return None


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
            raise refuse(int(wrong[0]), f"{fault}, as the first that were written to it had")
    flat = values.flatten()
    if not (types.is_floating(flat.type) or types.is_integer(flat.type)):
        flat = flat.cast(pa.float64())
    with np.errstate(over="ignore"):
        # A null element becomes NaN.
        numbers = flat.to_numpy(zero_copy_only=False).astype(_dtype(type_), copy=False)
    finite = np.isfinite(numbers)
    if not finite.all():
        position = int(finite.argmin())
        value = flat[position].as_py()
        fault = f"holds {'null' if value is None else value}, which is no finite {numbers.dtype}"
        raise refuse(position // dimensions, fault)
    return _from_numbers(numbers, present, type_)


def zero_missing_vectors(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Put zeros under each null vector, where Arrow leaves anything, since kernels read it."""
    for number, column in enumerate(batch.columns):
        if column.null_count and is_vector(column.type):
            numbers = column.flatten().to_numpy(zero_copy_only=False)
            present = column.is_valid().to_numpy(zero_copy_only=False)
            filled = _from_numbers(numbers, present, column.type)
            batch = batch.set_column(number, batch.schema.field(number), filled)
    return batch


def _from_numbers(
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
