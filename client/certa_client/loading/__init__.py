"""Turns whatever holds a caller's rows into one stream of Arrow batches."""

from certa_client.loading.columns import Expected, folded
from certa_client.loading.sources import Data, Keys, is_in_memory, key_array, open_rows

__all__ = ["Data", "Expected", "Keys", "folded", "is_in_memory", "key_array", "open_rows"]
