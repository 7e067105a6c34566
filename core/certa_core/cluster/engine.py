"""An Engine that leaves searches, and the making of large segments, to a Ray cluster."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from operator import itemgetter
from typing import Any

from certa_core.cluster import work
from certa_core.cluster.building import RayBuilder
from certa_core.cluster.nodes import Nodes
from certa_core.cluster.searching import Spread
from certa_core.engine import Engine, Figures
from certa_core.search.searcher import Searcher
from certa_core.store.jobs import builders
from certa_core.store.snapshot import Snapshot
from certa_model.call import Call
from certa_model.indexes import TextIndex
from certa_model.queries import Match


class ClusterEngine(Engine):
    """Every node must reach `location` by the same name. Each has a cache of `cache_bytes`."""

    def __init__(
        self, location: str | os.PathLike[str], *, address: str, replicas: int, **options: Any
    ) -> None:
        super().__init__(location, **options)
        database = self._database
        with ExitStack() as on_failure:
            on_failure.callback(super().close)
            self.nodes = Nodes(
                address,
                replicas,
                (self._location, self._bucket_options, self._cache_bytes),
                lambda: [collection.id for collection in database.opened_collections()],
            )
            on_failure.pop_all()
        self._spread = Spread(self.nodes)
        self._searcher = self._spread.searcher()
        builders[database.storage] = RayBuilder(self.nodes, self._location, self._bucket_options)

    def warm_up(self) -> None:
        super().warm_up()
        self.nodes.wait_until_started()

    def figures(self) -> Mapping[str, int]:
        return {**super().figures(), **self.nodes.figures()}

    def close(self) -> None:
        builders.pop(self._database.storage, None)
        super().close()
        self.nodes.close()

    def _snapshot(self, name: str, call: Call, after: str | None = None) -> Snapshot:
        snapshot = super()._snapshot(name, call, after)
        snapshot.derived[Searcher] = self._searcher
        return snapshot

    def _index_figures(self, snapshot: Snapshot, column: str, call: Call) -> Figures:
        if isinstance(snapshot.indexes[column], TextIndex):
            totals = self._spread.with_terms(snapshot, [Match("", column)], call)
            return super()._index_figures(totals, column, call)
        answers = self.nodes.ask(snapshot, snapshot.live, call, work.describe_index, column)
        shares = [share for _, share in sorted(answers, key=itemgetter(0))]
        indexed = [share for share in shares if share["partitions"]]
        # Partitions are described as they are on the node with the largest segment.
        return {
            **(indexed or shares)[0],
            "deltas": max(0, sum(share["deltas"] + 1 for share in indexed) - 1),
            "scanned_rows": sum(share["scanned_rows"] for share in shares),
        }
