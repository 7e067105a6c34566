"""Finding and ordering keys, which are int64, uint64 or large_string."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from certa_core.snapshot import Keys

ROW_ID = "_row_id"
_TOP_BIT = np.int64(-(2**63))


def kernel_keys(keys: pa.Array) -> Keys:
    """Return read-only arrays whatever the keys' origin, so that kernels see one type."""
    if pa.types.is_large_string(keys.type):
        _, offsets, text = keys.buffers()
        values = np.frombuffer(offsets, np.int64, len(keys) + 1, 8 * keys.offset)
        characters = np.frombuffer(text or b"", np.uint8)
        values.flags.writeable = characters.flags.writeable = False
        return Keys(values, characters)
    # `to_numpy` would import pandas wherever it is installed, at 55 MB and a fifth of a second.
    values = np.from_dlpack(keys).view(np.int64)
    if pa.types.is_uint64(keys.type):
        values = values ^ _TOP_BIT
    values.flags.writeable = False
    return Keys(values, None)


def find_keys(stored: pa.Array, wanted: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return which of `wanted` are among the ascending `stored`, and where."""
    last = len(stored) - 1
    if pa.types.is_large_string(stored.type):
        rows = np.minimum(pc.search_sorted(stored, wanted).to_numpy().view(np.int64), last)
        equal = pc.equal(stored.take(rows), wanted).to_numpy(zero_copy_only=False)
    else:
        # NumPy costs a tenth of Arrow per call, and a small write makes one call per segment.
        values, needles = stored.to_numpy(), wanted.to_numpy()
        rows = np.minimum(values.searchsorted(needles), last)
        equal = values[rows] == needles
    (found,) = equal.nonzero()
    return found, rows[found]


def is_ascending(keys: pa.Array) -> bool:
    return len(keys) < 2 or bool(pc.all(pc.less(keys[:-1], keys[1:])).as_py())


def key_order(keys: pa.Array) -> NDArray[np.int64]:
    """Return the positions of the keys in ascending order, with only the last of equal ones."""
    if is_ascending(keys):
        return np.arange(len(keys))
    order = pc.sort_indices(keys)  # stable
    ordered = keys.take(order)
    last = np.append(pc.not_equal(ordered[:-1], ordered[1:]).to_numpy(zero_copy_only=False), True)
    positions: NDArray[np.int64] = order.to_numpy().view(np.int64)[last]
    return positions


def contiguous(chunks: list[pa.Array]) -> pa.Array:
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
