"""The storage as a node sees it: it reads the collections, and stages files on its own disk."""

import os

from certa_core.store.folder import Folder
from certa_core.store.location import BucketOptions, open_storage
from certa_core.store.storage import Storage


class _SharedFolder(Folder):
    """Other machines may not see this one's locks, which say whose staged files are in use."""

    def __init__(self, shared: str, local: str) -> None:
        super().__init__(shared)
        self._local = local

    def _path(self, name: str) -> str:
        return f"{self._local if self.is_staged(name) else self.location}/{name}"


def open_on_node(location: str, options: BucketOptions) -> Storage:
    storage = open_storage(location, options)
    if isinstance(storage, Folder):
        storage = _SharedFolder(location, os.path.expanduser(options.disk_cache))
    # Actors and cancelled tasks are ended by force.
    storage.remove_abandoned()
    return storage
