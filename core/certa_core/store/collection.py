"""One collection: its version in force, its recent ones, and the lock that orders its commits."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from certa_core.store.cache import Cache
from certa_core.store.catalog import read_catalog
from certa_core.store.draft import Draft
from certa_core.store.log import Record
from certa_core.store.manifest import manifest_log
from certa_core.store.segment import Member
from certa_core.store.snapshot import Snapshot, open_snapshot
from certa_core.store.storage import CHANGE_SLOTS, Storage, reporting_failures
from certa_core.store.workspace import Workspace
from certa_model import limits
from certa_model.call import Call
from certa_model.errors import (
    CertaError,
    DataLoss,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
)

# A search that began just before a commit may give out its cursor a little after it.
_RETENTION_MARGIN_SECONDS = 15
# After a pause this long, a call can spare the microseconds to see that no file was cut short.
_PAUSE_NS = 100_000_000


class Collection:
    def __init__(
        self,
        storage: Storage,
        collection_id: str,
        cache: Cache,
        on_commit: Callable[[Collection], None],
    ) -> None:
        self.id = collection_id
        self.storage = storage
        self.log = manifest_log(storage, collection_id)
        # The last version seen, or None if none is open.
        self.latest: Snapshot | None = None
        # Its files outlast a drop by a moment, so they cannot tell.
        self.is_dropped = False
        self._cache = cache
        self._on_commit = on_commit
        self._changes = storage.changes
        self._slot = 1 + int(collection_id, 16) % (CHANGE_SLOTS - 1)
        self._stamp = self._looked_ns = self._asked_ns = -1
        self._opening = threading.Lock()

    @property
    def idle_seconds(self) -> float:
        return (time.monotonic_ns() - self._asked_ns) / 1e9

    def snapshot(self, call: Call | None = None) -> Snapshot:
        """Return a version that has every write acknowledged so far, by any process."""
        asked_ns = time.monotonic_ns()
        if asked_ns - self._asked_ns > _PAUSE_NS:
            self.release_if_damaged()
        self._asked_ns = asked_ns
        # The stamp is stored after the version and so read before it.
        if self._changes[self._slot] == self._stamp and (latest := self.latest) is not None:
            return latest
        return self.storage.wait_for(partial(self._look, asked_ns), call, self._opening)

    def snapshot_named(self, token: str, call: Call) -> Snapshot:
        """Reopen the version that a cursor reads, and keep it for the cursor of the next page."""
        latest = self.snapshot(call)
        if token == latest.token:
            return latest
        collection_id, _, rest = token.partition("-")
        version = rest.partition("-")[0]
        if collection_id != self.id or not (version.isdecimal() and len(version) < 19):
            raise InvalidArgument(
                "the cursor belongs to another collection; search again without `after`"
            )
        if int(version) > latest.version:
            # It comes from a process that has looked more recently.
            latest = self.storage.wait_for(self._refresh, call, self._opening)
            if token == latest.token:
                return latest
        snapshot = self.storage.wait_for(partial(self._reopen, int(version), latest), call)
        if snapshot and snapshot.token == token:
            return snapshot
        raise FailedPrecondition(
            "the cursor has expired: the version of the collection that it reads is gone; "
            "search again without `after`"
        )

    @contextmanager
    def commit(self, workspace: Workspace) -> Iterator[Draft]:
        """Lock the collection, yield a draft of its next version, and publish that."""
        workspace.wait_for_disk()
        with self.storage.lock(self.log.folder, workspace.call):
            seen = None
            try:
                # Never from the stamp: a writer may have died before it could announce its commit.
                base = self.storage.wait_for(self._refresh, workspace.call, self._opening)
                draft = Draft(workspace, base.definition, base)
                yield draft
                record = draft.publish(self.id) if draft.is_changed else base.record
                # The write is durable. If it cannot be opened, that is for readers to report.
                with self._opening, suppress(CertaError, OSError):
                    seen = self._install(record, draft.inline_members)
            except OSError, DataLoss:
                with suppress(OSError):
                    self._check_not_dropped()
                raise
            finally:
                stamp = self.storage.announce(self._slot)
                if seen is not None:
                    self._stamp = stamp
        self._on_commit(self)

    @contextmanager
    def change(self, call: Call) -> Iterator[Draft]:
        """Make a commit for which nothing was staged beforehand."""
        with Workspace(self.storage, call) as workspace, self.commit(workspace) as draft:
            yield draft

    def release(self) -> None:
        """Let go of the files and the opened indexes."""
        with self._opening:
            latest, self.latest = self.latest, None
        if latest is not None:
            self._cache.discard(latest.definition.index_ids.values())

    def release_if_damaged(self) -> None:
        """Opening the files again names the fault, or replaces a bad local copy."""
        latest = self.latest
        for segment in latest.segments if latest else ():
            for name, size in segment.mapped_files():
                with suppress(OSError):
                    if not self.storage.is_intact(name, size):
                        self.release()
                        self.storage.distrust(name)

    def _look(self, asked_ns: int) -> Snapshot:
        began_ns, stamp = time.monotonic_ns(), self._changes[self._slot]
        # A look that began after the call did serves it too.
        if self.latest is not None and (stamp == self._stamp or self._looked_ns > asked_ns):
            return self.latest
        latest = self._refresh()
        self._stamp, self._looked_ns = stamp, began_ns
        return latest

    def _reopen(self, version: int, latest: Snapshot) -> Snapshot | None:
        with reporting_failures(self.storage.location), suppress(FileNotFoundError):
            successor = self.log.name(version + 1)
            if not has_expired(self.storage.modified(successor)):
                self.storage.touch(successor)
                record = self.log.read(version)
                return record and open_snapshot(self.log, self.id, record, self._cache, latest)
        return None

    def _refresh(self) -> Snapshot:
        if self.is_dropped:
            raise dropped()
        with reporting_failures(self.storage.location):
            known = self.latest.record if self.latest else None
            try:
                return self.log.open_newest(self._install, known)
            except DataLoss:
                self._check_not_dropped()
                raise

    def _install(self, record: Record, written: Sequence[Member] = ()) -> Snapshot:
        previous = self.latest
        if previous is not None and previous.record == record:
            return previous
        self.latest = latest = open_snapshot(
            self.log, self.id, record, self._cache, previous, written
        )
        if previous is not None and previous.definition is not latest.definition:
            kept = latest.definition.index_ids.values()
            self._cache.discard(set(previous.definition.index_ids.values()).difference(kept))
        return latest

    def _check_not_dropped(self) -> None:
        if self.id not in read_catalog(self.storage).ids.values():
            raise dropped() from None


def dropped() -> NotFound:
    return NotFound("the collection was dropped during the call")


def has_expired(superseded_at: float, margin_seconds: float = 0) -> bool:
    """Say whether no cursor can still need a version that was superseded or last paged then."""
    kept_seconds = limits.CURSOR_SECONDS + _RETENTION_MARGIN_SECONDS
    return time.time() > superseded_at + kept_seconds + margin_seconds
