"""SQL predicates, turned into the set of rows that pass them."""

from certa_core.masks import RowMask
from certa_core.snapshot import Snapshot
from certa_model.errors import InvalidArgument
from certa_model.options import Filter


def row_mask(snapshot: Snapshot, where: Filter | None) -> RowMask:
    if where is None:
        return snapshot.live
    raise InvalidArgument("filters are not supported yet")
