"""Small writes, of which all that are waiting share one segment and one commit."""

import copy
import threading
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from certa_core.store.collection import Collection
from certa_core.store.conform import Conformer
from certa_core.store.deletions import no_deletions
from certa_core.store.draft import Draft
from certa_core.store.gather import join_batches
from certa_core.store.keys import ROW_ID, contiguous
from certa_core.store.load import numbered
from certa_core.store.segment import Member
from certa_core.store.staging import stage_rows
from certa_core.store.tiers import absorbable, suits_manifest
from certa_core.store.update import completed
from certa_model.call import Call
from certa_model.errors import Cancelled, CertaError

# Up to this size, a write is prepared under the collection's lock in a few milliseconds.
SMALL_WRITE_BYTES = 256 << 10
_MOST_WRITES_IN_A_GROUP = 128
_CHECK_CALL_SECONDS = 0.02


class Group:
    """The writes of one commit, applied in turn. One that raises has changed nothing."""

    def __init__(self, draft: Draft, absorb: bool) -> None:
        self._draft = draft
        self._absorb = absorb
        self._key = draft.definition.key
        self._rows: list[pa.RecordBatch] = []

    def upsert(self, batch: pa.RecordBatch, conformer: Conformer) -> int:
        draft = self._draft
        draft.check_row_ids(0 if conformer.has_key else len(batch))
        draft.admit(conformer)
        if not conformer.has_key:
            (batch,) = numbered([batch], draft.take_row_ids(len(batch)))
        elif self._key == ROW_ID:
            draft.pass_row_id(pc.max(batch.column(ROW_ID)).as_py())
        self._rows.append(batch)
        return _distinct(batch.column(self._key))

    def update(self, batch: pa.RecordBatch, conformer: Conformer) -> int:
        keys = batch.column(self._key)
        self._make_visible(keys)
        rows = list(completed([batch], self._key, list(self._draft.members.values())))
        self._draft.admit(conformer)
        self._rows.extend(rows)
        return _distinct(keys)

    def delete(self, keys: pa.Array) -> int:
        self._make_visible(keys)
        return self._draft.delete_keys(keys)

    def flush(self) -> None:
        """Put the rows written so far into a segment."""
        if not self._rows:
            return
        draft, batches = self._draft, []
        written_bytes = sum(batch.nbytes for batch in self._rows)
        absorbed = absorbable(draft.members.values(), written_bytes) if self._absorb else []
        for segment, deletions in absorbed:
            batch = join_batches(segment.rows.batches())
            live = deletions.live is None
            batches.append(batch if live else batch.take(deletions.live_rows(len(batch))))
        rows = join_batches(batches + self._rows)
        gone = {member.segment.id for member in absorbed}
        others = {id_: member for id_, member in draft.members.items() if id_ not in gone}
        inline = self._absorb and suits_manifest(others.values(), len(rows), rows.nbytes)
        staged = stage_rows(draft.workspace, draft.definition, [rows], inline)
        draft.members = others
        draft.upsert(Member(staged, no_deletions(staged.row_count)))
        self._rows = []

    def _make_visible(self, keys: pa.Array) -> None:
        if self._rows:
            written = contiguous([batch.column(self._key) for batch in self._rows])
            if pc.any(pc.is_in(keys, written)).as_py():
                self.flush()


class _Write:
    def __init__(self, apply: Callable[[Group], int], call: Call) -> None:
        self.apply = apply
        self.call = call
        self.outcome: Any = None
        self.is_taken = False


class GroupCommitter:
    """Whichever waiting writer finds no commit under way makes the next one, for all of them."""

    def __init__(self, collection: Collection, absorb: bool) -> None:
        self._collection = collection
        self._absorb = absorb
        self._state = threading.Condition()
        self._waiting: list[_Write] = []
        self._is_committing = False

    def submit(self, apply: Callable[[Group], int], call: Call) -> int:
        write = _Write(apply, call)
        with self._state:
            self._waiting.append(write)
        try:
            while self._wait_to_lead(write):
                try:
                    self._commit(call)
                finally:
                    with self._state:
                        self._is_committing = False
                        self._state.notify_all()
        finally:
            with self._state:
                if not write.is_taken:
                    self._waiting.remove(write)
        if isinstance(write.outcome, BaseException):
            raise write.outcome
        return int(write.outcome)

    def _wait_to_lead(self, write: _Write) -> bool:
        """Wait until the write has an outcome, or its thread is the one to commit."""
        with self._state:
            while write.outcome is None:
                if not write.is_taken:
                    write.call.check()
                if not self._is_committing:
                    self._is_committing = True
                    return True
                self._state.wait(_CHECK_CALL_SECONDS)
        return False

    def _commit(self, leader: Call) -> None:
        writes: list[_Write] = []
        try:
            with self._collection.change(leader) as draft:
                # The leader's deadline governs the wait for the lock, but not the others' writes.
                draft.workspace.call = Call()
                writes = self._take_waiting()
                group = Group(draft, self._absorb)
                outcomes = [_attempt(write, group) for write in writes]
                group.flush()
        except BaseException as error:
            # An interrupt belongs to this thread alone.
            shared = (
                error if isinstance(error, Exception) else Cancelled("the write was interrupted")
            )
            for write in writes:
                write.outcome = copy.copy(shared)
            raise
        for write, outcome in zip(writes, outcomes, strict=True):
            write.outcome = outcome

    def _take_waiting(self) -> list[_Write]:
        with self._state:
            writes = self._waiting[:_MOST_WRITES_IN_A_GROUP]
            del self._waiting[:_MOST_WRITES_IN_A_GROUP]
            for write in writes:
                write.is_taken = True
        return writes


def _attempt(write: _Write, group: Group) -> int | CertaError:
    try:
        write.call.check()
        return write.apply(group)
    except CertaError as error:
        return error


def _distinct(keys: pa.Array) -> int:
    return 1 if len(keys) == 1 else int(pc.count_distinct(keys).as_py())
