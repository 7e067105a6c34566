"""The work that nobody should have to ask for: merges, mending indexes and removing garbage."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakSet

from certa_core.store.collection import Collection
from certa_core.store.indexing import store_rebuilt_indexes
from certa_core.store.manifest import collection_folder
from certa_core.store.merge import merge
from certa_core.store.storage import Storage
from certa_core.store.tiers import full_merges, next_merge
from certa_model.call import Call
from certa_model.errors import Cancelled, CertaError, NotFound

_CHORES_SECONDS = 30
# A merge of up to this size takes about a second.
_UNSTOPPED_MERGE_BYTES = 128 << 20
_log = logging.getLogger("certa.store")


class Upkeep:
    """Merges run in two lanes, so that small segments do not pile up behind a long merge."""

    def __init__(self, background_merges: bool, chores: Callable[[Call], None]) -> None:
        self.merges = 0
        self._background_merges = background_merges
        self._chores = chores
        self._call = Call()
        self._state = threading.Condition()
        self._closed = threading.Event()
        # By whether the lane is the quick one.
        self._due: dict[bool, set[Collection]] = {True: set(), False: set()}
        self._lanes: dict[bool, threading.Thread] = {}
        self._removals = WeakSet[threading.Thread]()
        self._janitor = threading.Thread(target=self._do_chores, name="certa-chores", daemon=True)

    def start(self) -> None:
        self._janitor.start()

    def consider(self, collection: Collection) -> None:
        """Start any merge that the collection's newest version calls for."""
        snapshot = collection.latest
        if not self._background_merges or snapshot is None:
            return
        for quick in (True, False):
            if next_merge(snapshot.members, quick):
                with self._state:
                    self._due[quick].add(collection)
                    if quick not in self._lanes and not self._closed.is_set():
                        self._lanes[quick] = threading.Thread(
                            target=self._run_lane, args=(quick,), name="certa-merges", daemon=True
                        )
                        self._lanes[quick].start()

    def optimize(self, collection: Collection, call: Call) -> None:
        with collection.storage.lock(_lane_lock(collection, quick=False), call):
            # A quick merge that ended later would leave its rows dead in the segment made here.
            with collection.storage.lock(_lane_lock(collection, quick=True), call):
                if self._background_merges:
                    self._merge_while_due(collection, quick=True)
                snapshot = collection.snapshot()
            for group in full_merges(snapshot.members):
                merge(collection, snapshot, group, call)
                self.merges += 1
        snapshot = collection.snapshot()
        for segment in snapshot.segments:
            for column in snapshot.indexes:
                call.check()
                segment.index(column)
        store_rebuilt_indexes(collection, snapshot.segments, call)

    def remove(self, storage: Storage, collection_id: str) -> threading.Thread:
        """Start removing a dropped collection's files. The chores remove any that this leaves."""

        def remove() -> None:
            with logging_failure("removing a dropped collection"):
                storage.remove(collection_folder(collection_id))

        removal = threading.Thread(target=remove, name="certa-removal", daemon=True)
        with self._state:
            self._removals.add(removal)
            removal.start()
        return removal

    def close(self) -> None:
        """Stop long work, but finish short merges: short-lived writers may be the only ones."""
        with self._state:
            self._closed.set()
            threads = [self._janitor, *self._lanes.values(), *self._removals]
        self._call.cancel()
        for thread in threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join()

    def _do_chores(self) -> None:
        while True:
            with logging_failure("removing unused files"):
                self._chores(self._call)
            if self._closed.wait(_CHORES_SECONDS):
                return

    def _run_lane(self, quick: bool) -> None:
        while True:
            with self._state:
                if not self._due[quick]:
                    del self._lanes[quick]
                    return
                collection = self._due[quick].pop()
            # If another process is merging, it looks again when it has done, and so do the chores.
            lock = collection.storage.try_lock(_lane_lock(collection, quick))
            with logging_failure("a merge"), lock as taken:
                if taken:
                    self._merge_while_due(collection, quick)

    def _merge_while_due(self, collection: Collection, quick: bool) -> None:
        while group := next_merge((snapshot := collection.snapshot()).members, quick):
            is_long = sum(member.live_bytes for member in group) > _UNSTOPPED_MERGE_BYTES
            merge(collection, snapshot, group, self._call if is_long else Call())
            self.merges += 1


@contextmanager
def logging_failure(work: str) -> Iterator[None]:
    """Let background work fail without ending its thread. It is tried again later."""
    try:
        yield
    except Cancelled, NotFound:
        pass
    except (CertaError, OSError) as error:
        _log.warning("%s failed: %s", work, error)
    except Exception:
        # Once the program is ending, Python refuses to start the threads that the work needs.
        if threading.main_thread().is_alive():
            _log.exception("%s failed", work)


def _lane_lock(collection: Collection, quick: bool) -> str:
    return f"{collection_folder(collection.id)}/locks/{'quick' if quick else 'long'}-merges"
