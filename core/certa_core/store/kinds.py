"""Which package builds and opens which kind of index."""

import pyarrow as pa

from certa_core import text, vector
from certa_core.snapshot import IndexKind
from certa_core.store.schema import is_undecided
from certa_model.indexes import Index, TextIndex


def kind_of(index: Index) -> IndexKind:
    return text if isinstance(index, TextIndex) else vector


def check_column(index: Index, column_type: pa.DataType) -> None:
    """Refuse an index that does not suit its column. One of only nulls may yet suit it."""
    if is_undecided(column_type):
        if not isinstance(index, TextIndex):
            return
        column_type = pa.large_string()
    kind_of(index).check_column(index, column_type)
