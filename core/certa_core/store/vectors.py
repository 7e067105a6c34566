"""Which new columns are vectors: fixed-size lists of finite floats."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from certa_core.snapshot import is_vector
from certa_core.store.schema import is_list, is_number
from certa_core.vector.lists import from_numbers


def vector_type(values: pa.Array) -> pa.DataType | None:
    """Return the type of a new column with a vector index, or None unless it is lists of numbers.

    Vectors are in float32 unless they came in float16. The type is null while there is no vector
    to take the length from.
    """
    if not is_list(values.type):
        return None
    element = values.type.value_type
    if not (is_number(element) or types.is_null(element)):
        return None
    if not types.is_float16(element):
        element = pa.float32()
    if types.is_fixed_size_list(values.type):
        return pa.list_(element, values.type.list_size)
    lengths = pc.list_value_length(values).drop_null().to_numpy()
    if not len(lengths):
        return pa.null()
    # The commonest length, so that an error names the odd row out.
    distinct, first, counts = np.unique(lengths, return_index=True, return_counts=True)
    best = np.lexsort((first, -counts, distinct == 0))[0]
    return pa.list_(element, max(1, int(distinct[best])))


def zero_missing_vectors(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Put zeros under each null vector, where Arrow leaves anything, since kernels read it."""
    for number, column in enumerate(batch.columns):
        if column.null_count and is_vector(column.type):
            numbers = column.flatten().to_numpy(zero_copy_only=False)
            present = column.is_valid().to_numpy(zero_copy_only=False)
            filled = from_numbers(numbers, present, column.type)
            batch = batch.set_column(number, batch.schema.field(number), filled)
    return batch
