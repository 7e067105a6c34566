"""Python and NumPy values to Arrow, with nothing lost on the way."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from math import isnan
from typing import Any

import numpy as np
import pyarrow as pa

from certa_model.errors import InvalidArgument, shown

CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def table_of_rows(rows: Sequence[Any], first_number: int = 0) -> pa.Table:
    """Make a column of every name in any row. A row that lacks a name has a null there."""
    names: dict[str, None] = {}
    for number, row in enumerate(rows, first_number):
        if not isinstance(row, dict | Mapping):
            raise InvalidArgument(f"each row must be a dict, but row {number} is {shown(row)}")
        if not row.keys() <= names.keys():
            names.update(dict.fromkeys(row))
    if not names:
        return pa.Table.from_batches([blank_rows(len(rows))])
    return table_of_columns({name: [row.get(name) for row in rows] for name in names})


def blank_rows(count: int) -> pa.RecordBatch:
    """Return rows that have no columns. Selecting none keeps their count."""
    return pa.record_batch([pa.nulls(count)], ["_"]).select([])


def table_of_columns(columns: Mapping[str, Any]) -> pa.Table:
    for name in columns:
        if not isinstance(name, str):
            raise InvalidArgument(f"a column's name must be a string, not {shown(name)}")
    arrays = {name: as_array(f"column {shown(name)}", values) for name, values in columns.items()}
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{shown(name)} has {len(array)}" for name, array in arrays.items())
        raise InvalidArgument(f"the columns differ in length: {lengths}")
    return pa.table(arrays)


def vector_array(matrix: np.ndarray[Any, Any]) -> pa.FixedSizeListArray:
    """View the rows of a matrix as vectors."""
    values = np.ascontiguousarray(matrix, matrix.dtype.newbyteorder("=")).reshape(-1)
    return pa.FixedSizeListArray.from_arrays(pa.array(values), matrix.shape[1])


def as_array(label: str, values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1]:
        return vector_array(values)
    try:
        array = pa.array(values)
    except CONVERSION_ERRORS:
        return _array_of_mixed_values(label, values)
    if pa.types.is_decimal128(array.type):
        # Arrow allows only as many digits as these values have, and later ones may have more.
        return array.cast(pa.decimal128(38, array.type.scale))
    if pa.types.is_temporal(array.type) and isinstance(values, list):
        # Arrow would follow the first value, and drop the others' time of day or assume a zone.
        kinds = {
            (isinstance(value, datetime), getattr(value, "tzinfo", None) is None)
            for value in values
            if isinstance(value, date)
        }
        if len(kinds) > 1:
            raise InvalidArgument(f"{label} mixes dates, times with a zone and times without one")
    return array


def _array_of_mixed_values(label: str, values: Iterable[Any]) -> pa.Array:
    """Convert what Arrow cannot infer: NumPy values of several types, and integers from 2^63 on."""
    plain = [v.tolist() if isinstance(v, np.ndarray | np.number) else v for v in values]
    if any(isinstance(value, str | list) for value in plain):
        # pandas marks a missing text or list with NaN.
        plain = [None if isinstance(v, float) and isnan(v) else v for v in plain]
    present = [value for value in plain if value is not None]
    unsigned = all(type(value) is int for value in present) and max(present, default=0) >= 2**63
    try:
        return pa.array(plain, pa.uint64() if unsigned else None)
    except CONVERSION_ERRORS as error:
        raise InvalidArgument(
            f"the values of {label} do not fit one type: {str(error)[:300]}"
        ) from None
