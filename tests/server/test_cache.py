"""The cache keeps to its budget, and collections that come and go leave nothing open."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from certa_client import Match, TextIndex, connect
from tests.server.harness import Scrape, open_descriptors, start_server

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
