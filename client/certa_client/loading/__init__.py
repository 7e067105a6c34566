"""Turns whatever holds a caller's rows into one stream of Arrow batches."""

from certa_client.loading.sources import Data, Keys, key_array, open_rows

__all__ = ["Data", "Keys", "key_array", "open_rows"]
