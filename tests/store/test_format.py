import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from certa_client import Match, Nearest, Phrase
from tests.store import fixture
from tests.store.support import assert_sound, contents, engine_of, files_in

KINDS = {"catalog", "spare", "manifest", "definition", "arrow", "checksums", "index", "live"}


@pytest.mark.parametrize("made", ["today", "format-1"])
def test_a_folder_of_each_format_opens_whole(open_db, folder, tmp_path, made):
    if made == "today":
        fixture.make(folder)
    else:
        shutil.copytree(Path(__file__).parent / made, folder)
    assert {path.suffix[1:] for path in files_in(folder)} == KINDS
    assert_sound(folder)
    db, rows = open_db(), fixture.live_rows()
    docs = db.collection("live")
    assert [index.index for index in docs.describe().indexes] == fixture.INDEXES
    assert [{"id": key} | row for key, row in contents(docs).items()] == rows
    assert db.collection("notes").search("second").keys.tolist() == ["βeta"]
    assert db.collection("log").scan().read_all().to_pylist() == fixture.LOG
    large, small = engine_of(db)._database.collection("log").snapshot().manifest.segments
    assert large.rows.earlier
    assert small.rows.inline

    table = pa.Table.from_pylist(rows, fixture.SCHEMA)
    fresh = open_db(tmp_path / "fresh").create_collection(
        "docs", table, key="id", indexes=fixture.INDEXES
    )
    texts = [
        Match("kettle runs cafe", "text"),
        Phrase("图书馆", "text"),
        Phrase("tin fern", "text", slop=2),
        Match("tagged copper", "tags"),
    ]
    vectors = [Nearest(row["vector"], "vector") for row in rows[::100]]
    for _ in range(2):
        for query in texts:
            hits, expected = (
                one.search(query, k=50, select=[]).to_arrow() for one in (docs, fresh)
            )
            assert len(hits) > 0
            assert hits == expected
        assert np.all([hits.distances[0] == 0 for hits in docs.search_batch(vectors)])
        docs.upsert(rows[:1])
        docs.optimize()
    assert_sound(folder)
