"""The cache keeps to its budget, and collections that come and go leave nothing open."""

from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from certa.v1 import service_pb2 as wire
from certa_client import Match, TextIndex, connect
from certa_server.budget import Holdings, OpenIndex, trim
from tests.server.harness import (
    Scrape,
    ServerProcess,
    open_descriptors,
    start_server,
    stub_for_each_worker,
)

MIB = 1 << 20


def distinct_words(number, count):
    """Rows of one long word each, which makes a large index quickly."""
    ids = pa.array(np.arange(count))
    words = pc.binary_join_element_wise(pc.cast(ids, pa.string()), f"of{number}", "x" * 80, "")
    return pa.table({"id": ids, "text": words})


def test_the_cache_never_holds_more_than_its_budget(tmp_path):
    with start_server(tmp_path, cache_bytes=8 * MIB) as server, connect(server.target) as db:
        tables = [
            db.create_collection(f"t{n}", distinct_words(n, rows), "id", [TextIndex("text")])
            for n, rows in enumerate([16_000] * 20 + [110_000])
        ]
        held = []
        for number, table in [*enumerate(tables)] * 2:
            word = f"777of{number}{'x' * 80}"
            assert table.search(Match(word, "text")).keys.tolist() == [777]
            held.append(server.engine.figures()["cache_bytes"])
        scrape = Scrape(server)
        sizes = [table.describe().indexes[0].size_bytes for table in (tables[0], tables[-1])]
    assert MIB < sizes[0] < 3 * MIB and sizes[1] > 8 * MIB
    assert 4 * MIB < max(held) <= 8 * MIB
    assert scrape("certa_cache_bytes") == held[-1]
    assert scrape("certa_cache_budget_bytes") == 8 * MIB
    assert scrape("certa_cache_evictions_total") > 20


def test_workers_count_an_index_once_and_together_keep_to_the_budget(tmp_path):
    def search(stub, number):
        query = {"match": {"text": f"777of{number}{'x' * 80}", "field": "text"}}
        [hit] = stub.Search(wire.SearchRequest(collection=f"t{number}", query=query)).result.hits
        assert hit.key.int_value == 777

    with connect(tmp_path / "data") as db:
        for n in range(2):
            table = db.create_collection(
                f"t{n}", distinct_words(n, 45_000), "id", [TextIndex("text")]
            )
        size = table.describe().indexes[0].size_bytes
    # Room for one index, which is more than an equal share.
    flags = "--workers", "2", "--cache-size", str(size * 3 // 2)
    with ServerProcess(tmp_path / "data", *flags) as server, ExitStack() as opened:
        first, second = stub_for_each_worker(server, opened)
        for stub in [first, second] * 3:
            search(stub, 0)
        scrape = Scrape(server)
        assert (scrape("certa_cache_misses_total"), scrape("certa_cache_evictions_total")) == (2, 0)
        assert 0.9 * size < scrape("certa_cache_bytes") <= size

        # One worker makes room by itself, and the other is told to.
        search(first, 1)
        scrape = Scrape(server)
        assert scrape("certa_cache_evictions_total") == 2
        assert 0.9 * size < scrape("certa_cache_bytes") <= size
        search(first, 1)
        assert Scrape(server)("certa_cache_misses_total") == 3


def test_an_index_is_as_recent_as_its_last_use_by_any_worker():
    one = Holdings(5, [OpenIndex(1, "shared", 10), OpenIndex(2, "old", 20)])
    other = Holdings(5, [OpenIndex(4, "shared", 12), OpenIndex(3, "new", 30)])
    assert trim([one, other], 72) == ([], 72)
    assert trim([one, other], 71) == (["old"], 52)
    assert trim([one, other], 51) == (["old", "new"], 22)


def test_three_hundred_collections_leave_no_descriptors_behind(tmp_path):
    with start_server(tmp_path, cache_bytes=8 * MIB) as server, connect(server.target) as db:
        for turn in range(300):
            rows = [{"id": 1, "text": "walnut"}]
            table = db.create_collection("t", rows, "id", [TextIndex("text")])
            table.upsert([{"id": 2, "text": f"hazel{turn}"}])
            assert table.search(Match(f"hazel{turn}", "text")).keys.tolist() == [2]
            db.drop_collection("t")
            if turn == 10:
                early = open_descriptors()
        assert open_descriptors() <= early + 4
        assert Scrape(server)("certa_cache_bytes") == 0
