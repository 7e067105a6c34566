"""Everything that must hold of a stored version, beyond what opening it shows."""

from collections.abc import Iterator

import numpy as np

from certa_core.store.container import damaged
from certa_core.store.keys import is_ascending
from certa_core.store.manifest import manifest_log
from certa_core.store.segment import Member, OutdatedIndex
from certa_core.store.snapshot import Snapshot, locate
from certa_core.store.storage import Storage
from certa_model.call import Call
from certa_model.errors import DataLoss


def faults_in(storage: Storage, snapshot: Snapshot, call: Call) -> Iterator[str]:
    log = manifest_log(storage, snapshot.collection_id)
    sound: list[Member] = []
    for number, member in enumerate(snapshot.members):
        call.report("checking segments", number, len(snapshot.members))
        try:
            if fault := _fault_in_rows(snapshot, member, sound):
                name = member.segment.rows.entry.name or log.name(snapshot.version)
                raise damaged(storage, name, fault)
            sound.append(member)
        except DataLoss as error:
            yield str(error)
        for column, index_id in snapshot.definition.index_ids.items():
            if (file := member.segment.index_files.get(index_id)) is None:
                continue
            try:
                member.segment.stored_index(column)
            except OutdatedIndex:
                continue
            except DataLoss as error:
                # A long check may outlast its version, and the files that only that one needed.
                if log.has(snapshot.version) or storage.exists(file.name):
                    fault = str(error).partition("; run")[0]
                    yield f"{fault}; the next search or `certa optimize` rebuilds it from the rows"


def _fault_in_rows(snapshot: Snapshot, member: Member, others: list[Member]) -> str | None:
    segment, deletions = member
    batches = segment.rows.batches()
    for batch in batches:
        batch.validate(full=True)
    lengths = [len(batch) for batch in batches]
    if sum(lengths) != segment.row_count:
        return f"it has {sum(lengths):,} rows instead of {segment.row_count:,}"
    if len(batches) > 1 and (lengths[0].bit_count() != 1 or set(lengths[:-1]) != {max(lengths)}):
        return "its batches are not of one power-of-two length"
    if any(field not in list(snapshot.schema) for field in segment.rows.schema):
        return "its columns are not the collection's"
    keys = segment.rows.key_array
    if keys.null_count or not is_ascending(keys):
        return "its keys are not strictly ascending"
    live = deletions.live_rows(segment.row_count)
    if not 0 < len(live) == deletions.live_count:
        return "the list of its deleted rows does not add up"
    for _, found, _ in locate(others, keys.take(live)):
        return f"its key {keys[live[np.min(found)]].as_py()!r} is also live in another segment"
    return None
