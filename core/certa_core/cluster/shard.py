"""The actor on each node. It opens a share of a snapshot's segments as a snapshot of their own."""

import pickle
import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from certa_core.cluster import work
from certa_core.cluster.node_storage import open_on_node
from certa_core.store.cache import Cache
from certa_core.store.location import BucketOptions
from certa_core.store.manifest import decode_manifest, manifest_log, read_definition
from certa_core.store.snapshot import Snapshot, open_members
from certa_core.store.storage import reporting_failures
from certa_model.call import Call
from certa_model.errors import CertaError, Unavailable


class Share(NamedTuple):
    """Some segments of one version of a collection."""

    collection_id: str
    version: int
    token: str
    numbers: Sequence[int]


class _Held:
    """What a node has open of one collection."""

    def __init__(self) -> None:
        self.opening = threading.Lock()
        self.searched: tuple[Share, Snapshot] | None = None
        self.spare: Snapshot | None = None


class Shard:
    def __init__(self, location: str, options: BucketOptions, cache_bytes: int) -> None:
        self._storage = open_on_node(location, options)
        self._cache = Cache(cache_bytes, self._storage.wait_for)
        self._running: dict[int, Call] = {}
        self._held = defaultdict[str, _Held](_Held)
        self._standing_by = threading.Lock()
        work.warm_up()

    def run(self, request: bytes) -> bytes:
        """Call a function on a share. Plain pickles cost a fraction of what Ray's own do."""
        ticket, share, timeout, function, arguments = pickle.loads(request)
        call = self._running[ticket] = Call(timeout)
        try:
            answer = function(self._searched(share, call), call, *arguments)
        except CertaError as error:
            answer = error
        finally:
            del self._running[ticket]
        return pickle.dumps(answer)

    def cancel(self, ticket: int) -> None:
        if call := self._running.get(ticket):
            call.cancel()

    def stand_by(self, share: Share) -> None:
        """Fetch and verify replicas. They take none of the cache until they are searched."""
        # A fault here shows when the segment is searched, if it ever is.
        with self._standing_by, suppress(CertaError):
            held = self._held[share.collection_id]
            held.spare = snapshot = self._open(share, held)
            for segment in snapshot.segments:
                for column, index_id in snapshot.definition.index_ids.items():
                    if index_id in segment.index_files:
                        segment.stored_index(column)

    def report(self, in_use: Collection[str]) -> dict[str, int]:
        """Let go of all collections but these, and return the cache's figures."""
        for collection_id in set(self._held).difference(in_use):
            if searched := self._held.pop(collection_id).searched:
                self._cache.discard(searched[1].definition.index_ids.values())
        cache = self._cache
        return {
            "cache_hits": cache.hits,
            "cache_misses": cache.misses,
            "cache_evictions": cache.evictions,
            "cache_bytes": cache.nbytes,
        }

    def _searched(self, share: Share, call: Call) -> Snapshot:
        held = self._held[share.collection_id]
        if (searched := held.searched) and searched[0] == share:
            return searched[1]

        def open_share() -> Snapshot:
            if (searched := held.searched) and searched[0] == share:
                return searched[1]
            snapshot = self._open(share, held)
            # A cursor's old version must not push out the one that all other searches use.
            if searched is None or share.version >= searched[0].version:
                held.searched = share, snapshot
                if searched:
                    dropped = set(searched[1].definition.index_ids.values())
                    self._cache.discard(dropped.difference(snapshot.definition.index_ids.values()))
            return snapshot

        return self._storage.wait_for(open_share, call, held.opening)

    def _open(self, share: Share, held: _Held) -> Snapshot:
        storage, known = self._storage, [held.spare, held.searched and held.searched[1]]
        others = [snapshot for snapshot in known if snapshot]
        log = manifest_log(storage, share.collection_id)
        with reporting_failures(storage.location):
            record = log.read(share.version)
        if record is None:
            raise self._not_shared()
        manifest = decode_manifest(log.decode(record), share.collection_id)
        file = manifest.definition
        same = [each.definition for each in others if each.manifest.definition == file]
        definition = same[-1] if same else read_definition(storage, file)
        entries = [manifest.segments[number] for number in share.numbers]
        opened = [member for other in others for member in other.members]
        members = open_members(storage, entries, definition, opened)
        snapshot = Snapshot(share.collection_id, record, manifest, definition, members, self._cache)
        if snapshot.token != share.token:
            raise self._not_shared()
        # The cache tells snapshots apart by their tokens.
        snapshot.token += repr(share.numbers)
        return snapshot

    def _not_shared(self) -> Unavailable:
        return Unavailable(
            f"a Ray node cannot find the collection in {self._storage.location}: it was just "
            "dropped, or that location is not shared by the server and every node"
        )
