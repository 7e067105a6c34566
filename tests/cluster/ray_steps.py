"""A server on a real Ray cluster, against one process that reads the same folder.

`make test-cluster` runs these with only loopback to reach. Those that take nodes away come last.
"""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.minio import BUCKET, Minio
from benchmarks.ray_cluster import add_node, ray_cluster
from benchmarks.server import running_server
from certa_client import (
    Bool,
    Cancelled,
    CertaError,
    Database,
    DeadlineExceeded,
    Hybrid,
    Match,
    MultiMatch,
    Nearest,
    Phrase,
    TextIndex,
    Unavailable,
    VectorIndex,
    connect,
)
from certa_core import snapshot as bounds
from certa_core.store import staging
from certa_core.store.segment import Segment
from certa_model.call import Call
from certa_server.server import Server
from certa_server.settings import Settings
from tests.programs import program
from tests.store.support import assert_sound, engine_of, files_in, found, passages, stream
from tests.text import corpora

PATIENCE_SECONDS = 300


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    server = Minio(program("minio"), tmp_path_factory.mktemp("minio") / "data")
    kept = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    server.start()
    with mock.patch.dict(os.environ, kept | server.client_variables, clear=True):
        yield server
    server.kill()


@pytest.fixture(scope="module")
def cluster(minio):
    """Its nodes inherit the keys to the bucket."""
    with ray_cluster(2) as running:
        yield running


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
def served(cluster, folder):
    options = {"listen": "127.0.0.1:0", "metrics": None, "background_merges": False}
    with Server(Settings(folder, ray=cluster.address, **options)) as running:
        assert len(running.engine.nodes.ready) == 2
        yield running


@pytest.fixture(scope="module")
def on_ray(served):
    # With no retries, so that the client hides no failure.
    with connect(served.target, retries=0) as database:
        yield database


@pytest.fixture(scope="module")
def alone(folder):
    with connect(folder, background_merges=False) as database:
        yield database


@pytest.fixture(scope="module")
def spread(served, on_ray, alone):
    """Write batches until both nodes have segments. Return the collection both ways."""

    def load(name, make_batch, indexes, batch_count=5):
        docs = on_ray.create_collection(name, make_batch(0), key="id", indexes=indexes)
        engine, number = served.engine, 1
        while number < batch_count or len(engine.nodes._shares(engine._snapshot(name, Call()))) < 2:
            docs.upsert(make_batch(number))
            number += 1
        return docs, alone.collection(name)

    return load


@pytest.fixture(scope="module")
def texts(spread):
    """Later batches replace rows of earlier ones, and then a fifth of all rows are deleted."""
    rng = random.Random(1)
    indexes = [TextIndex(field) for field in corpora.FIELDS]
    both = spread("texts", lambda _: corpora.rows(rng, 700), indexes)
    both[0].delete(where="lot < 200")
    return both


def outcome(hits):
    return hits.keys.tolist(), hits.scores.tobytes(), hits.certificate


def assert_same_hits(both, queries, **options):
    got, wanted = (docs.search_batch(queries, select=[], **options) for docs in both)
    for query, hits, expected in zip(queries, got, wanted, strict=True):
        assert outcome(hits) == outcome(expected), query
    return wanted


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(("k", "where"), [(1, None), (10, None), (10, "lot > 850"), (300, None)])
def test_keys_scores_and_certificates_are_those_of_one_process(texts, k, where):
    rng = random.Random(k)
    queries = [corpora.word_query(rng, fuzzy=0.4) for _ in range(250)]
    queries += [corpora.nested_query(rng) for _ in range(60)] + ['aaa +aab -"aba abb"', "?!"]
    found = assert_same_hits(texts, queries, k=k, where=where)
    verdicts = np.sum([hits.certificate for hits in found], axis=0)
    assert verdicts.all()
    # In a batch, one query's words could make up for terms that were not gathered for another.
    for query in rng.sample(queries, 40):
        assert_same_hits(texts, [query], k=k, where=where)


@pytest.mark.parametrize("expansion", ["closest", "lexicographic"])
def test_a_fuzzy_cap_that_binds_is_spent_once_over_all_nodes(texts, expansion):
    for words in ("aabb", "abcc cab", "aaabbc bb acca"):
        totals = set()
        for cap in (1, 2, 3, 7, 200):
            query = Match(words, "body", fuzziness=2, max_expansions=cap, expansion=expansion)
            totals.add(len(assert_same_hits(texts, [query], k=5_000)[0]))
        assert len(totals) > 2


def test_a_term_that_is_the_best_in_no_segment_can_be_the_best_of_all(spread):
    def batch(number):
        words = [f"cart{number}"] * 5 + ["carts"] * 4
        return [{"id": f"é{number}-{i}", "body": word} for i, word in enumerate(words)]

    both = spread("rivals", batch, [TextIndex("body")], batch_count=2)
    query = Match("cart", "body", prefix=True, max_expansions=1)
    (hits,) = assert_same_hits(both, [query], k=1_000)
    assert {key[-1] for key in hits.keys.tolist()} == set("5678")


def test_a_word_typed_past_its_stem_falls_back_only_if_no_node_completes_it(spread):
    def batch(number):
        body = "shopping" if number else "shoppingcart walking"
        return [{"id": number, "body": body}]

    both = spread("stems", batch, [TextIndex("body", language="english")], batch_count=3)
    for typed in ("shoppi", "walki"):
        (hits,) = assert_same_hits(both, [Match(typed, "body", prefix=True)])
        assert hits.keys.tolist() == [0]


QUERIES = [
    Match("aab abc", "body"),
    Match("aabb ca", "body", fuzziness=1, max_expansions=4, prefix=True),
    Phrase("aaa aab", "body"),
    MultiMatch("aac aba", {"title": 2, "body": 1}),
    Bool(must=[Match("aac", "body")], must_not=[Match("aaa", "title")]),
]


@pytest.mark.parametrize(
    "options",
    [
        {"total": True, "highlight": ["body", "tags"], "explain": True},
        {"total": True, "facets": ["lot"], "where": "lot > 600"},
        {"sort": "lot", "descending": True},
        {"group_by": "title", "group_size": 2},
    ],
    ids=lambda options: "-".join(options),
)
def test_pages_and_their_features_are_those_of_one_process(texts, options):
    extras = {"total": "total", "highlight": "highlights", "facets": "facets"}
    extras["explain"] = "explanations"

    def pages(docs, query):
        after = None
        for _ in range(3):
            hits = docs.search(query, k=7, after=after, **options)
            assert len(hits) == 7
            yield hits.to_list(), [getattr(hits, extras[key]) for key in extras if key in options]
            after = hits.cursor

    for query in QUERIES:
        got, wanted = (list(pages(docs, query)) for docs in texts)
        assert got == wanted


def test_counts_scans_and_descriptions_are_those_of_one_process(texts):
    for query in [*QUERIES, "?!", None]:
        for where in (None, "lot > 900"):
            got, wanted = (docs.count(query, where=where) for docs in texts)
            assert got == wanted
            got, wanted = (docs.scan(query, where=where).read_all() for docs in texts)
            assert got == wanted
    got, wanted = ([index.figures for index in docs.describe().indexes] for docs in texts)
    assert got == wanted


def test_the_server_opens_no_index_itself(served, texts):
    texts[0].search(QUERIES[1], highlight=["title"], explain=True, facets=["lot"], total=True)
    texts[0].describe()
    assert served.engine._database.cache.misses == 0
    wait_for(lambda: served.engine.figures()["cache_bytes"] > 0)


@pytest.mark.parametrize(
    "query",
    [
        Match("aaa", "lot"),
        Match("aaa", "bdy"),
        Match("a " * 2_000, "body"),
        Match("aaa", "body", boost=-1),
        Nearest([1.0], "body"),
    ],
)
def test_a_bad_query_is_refused_as_one_process_refuses_it(texts, query):
    refusals = []
    for docs in texts:
        with pytest.raises(CertaError) as refusal:
            docs.search(query)
        refusals.append((refusal.type, str(refusal.value)))
    assert refusals[0] == refusals[1]


def test_a_timeout_ends_a_search_and_costs_no_node(served, texts):
    slow = [Match(" ".join(corpora.VOCABULARY), "body", fuzziness=2)] * 1_000
    with pytest.raises(DeadlineExceeded):
        texts[0].search_batch(slow, timeout=0.2)
    assert_same_hits(texts, QUERIES)
    assert len(served.engine.nodes.ready) == 2


def test_writes_show_at_once_and_a_cursor_keeps_its_version(spread, name):
    both = spread(name, lambda n: passages(range(100 * n, 100 * n + 100)), [TextIndex("text")])
    docs, query = both[0], Match("w1 w2", "text")
    first, twenty = docs.search(query), docs.search(query, k=20)
    both[1].delete(twenty.keys.tolist())
    assert not set(assert_same_hits(both, [query])[0].keys) & set(twenty.keys)
    assert docs.search(query, after=first.cursor).keys.tolist() == twenty.keys[10:].tolist()
    docs.delete(where="id >= 0")
    assert len(assert_same_hits(both, [query])[0]) == docs.count(query) == 0


def clustered(rng, row_count):
    centres = np.random.default_rng(0).standard_normal((200, 48), np.float32)
    noise = rng.standard_normal((row_count, 48), np.float32)
    return centres[rng.integers(200, size=row_count)] + 0.7 * noise


def with_vectors(number, row_count=12_000):
    rows = passages(range(number * row_count, (number + 1) * row_count), words=4, seed=number)
    values = clustered(np.random.default_rng(number + 1), row_count).ravel()
    return rows.append_column("vector", pa.FixedSizeListArray.from_arrays(values, 48))


def test_vector_searches_reach_their_recall_and_exact_ones_are_identical(spread):
    both = spread("vectors", with_vectors, [VectorIndex("vector"), TextIndex("text")], 3)
    docs, vectors = both[0], clustered(np.random.default_rng(999), 200)
    docs.delete(range(0, 36_000, 10))
    got, wanted = (each.describe().indexes[0].figures for each in both)
    assert got["partitions"] > 1
    assert (got["deltas"], got["scanned_rows"]) == (wanted["deltas"], wanted["scanned_rows"])
    for where in (None, "text < 'w2'"):
        exact = [Nearest(vector, "vector", exact=True) for vector in vectors]
        got, truth = (each.search_batch(exact, where=where, select=[]) for each in both)
        for hits, true in zip(got, truth, strict=True):
            assert hits.keys.tolist() == true.keys.tolist()
            assert hits.distances.tobytes() == true.distances.tobytes()
        for recall in (0.9, 0.95):
            queries = [Nearest(vector, "vector", recall=recall) for vector in vectors]
            found = zip(docs.search_batch(queries, where=where, select=[]), truth, strict=True)
            reached = np.mean([np.isin(true.keys, hits.keys) for hits, true in found])
            assert reached >= recall
    hybrid = Hybrid([Match("w3 w40", "text"), exact[0]])
    got, wanted = (each.search(hybrid, total=True, explain=True) for each in both)
    assert (got.to_list(), got.total, got.legs) == (wanted.to_list(), wanted.total, wanted.legs)


@pytest.fixture
def only_tasks_build(monkeypatch):
    monkeypatch.setattr("certa_core.cluster.building.SMALLEST_SENT_BYTES", 0)
    monkeypatch.setattr(Segment, "build_index", lambda *_: pytest.fail("the server built an index"))
    monkeypatch.setattr(staging, "write_rows", lambda *_: pytest.fail("the server wrote rows"))


def test_loads_new_indexes_and_merges_are_made_by_tasks(on_ray, alone, folder, only_tasks_build):
    with mock.patch.object(bounds, "MAX_SEGMENT_ROWS", 12_000):
        rows = stream(*(with_vectors(number)[::-1] for number in (2, 0, 1)))
        docs = on_ray.create_collection("built", rows, key="id", indexes=[VectorIndex("vector")])
    docs.create_index(TextIndex("text"))
    docs.delete(where="id < 50")
    written = pa.concat_tables(map(with_vectors, range(3)))[50:].to_pydict()
    query, vector = Match("w5 k77", "text"), with_vectors(2)["vector"][5].as_py()
    before = outcome(docs.search(query))
    assert before[0][0] == 77
    for segments in (3, 1):
        description = alone.collection("built").describe()
        assert (description.segments, description.indexes[0].figures["models"]) == (segments, 1)
        assert outcome(docs.search(query)) == before
        assert docs.search(Nearest(vector, "vector")).keys[0] == 24_005
        assert docs.scan(select=["text", "vector"]).read_all().sort_by("id").to_pydict() == written
        docs.optimize()
    assert_sound(folder)


def test_tasks_load_and_merge_on_a_bucket(cluster, tmp_path, only_tasks_build):
    # Ray may be imported only once the cluster has set its variables.
    from certa_core.cluster.engine import ClusterEngine

    url, options = f"s3://{BUCKET}/tasks", {"background_merges": False, "disk_cache": tmp_path}
    with Database(ClusterEngine(url, address=cluster.address, replicas=1, **options)) as db:
        docs = db.create_collection("docs", passages(range(70_000)), "id", [TextIndex("text")])
        docs.upsert(passages(range(70_000, 80_000)))
        docs.optimize()
        (segment,) = engine_of(db)._snapshot("docs", Call()).segments
        assert (segment.row_count, len(segment.rows.entry.earlier)) == (80_000, 1)
    with connect(url, **options) as direct:
        assert found(direct.collection("docs"), "k7 k79999") == [7, 79_999]


def test_a_job_outlasts_the_files_that_it_began_with(served, on_ray, folder, monkeypatch):
    docs = on_ray.create_collection("swept", passages(range(100)), key="id")
    monkeypatch.setattr("certa_core.cluster.building.SMALLEST_SENT_BYTES", 0)
    (segment,) = served.engine._snapshot("swept", Call()).segments
    path = folder / segment.rows.entry.name
    path.rename(aside := path.with_suffix(".aside"))
    docs.create_index(TextIndex("text"))
    aside.rename(path)
    assert found(docs, "k7") == [7]


def spin(share, call, _, folder):
    """Run on a node until the call ends, and leave a file at the start and at the end."""
    Path(folder, f"began-{os.getpid()}").touch()
    try:
        while True:
            call.check()
            time.sleep(0.01)
    finally:
        Path(folder, f"ended-{os.getpid()}").touch()


def test_a_cancellation_stops_the_work_on_every_node(served, texts, tmp_path):
    engine, call = served.engine, Call()
    snapshot = engine._snapshot("texts", call)
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(engine.nodes.ask, snapshot, snapshot.live, call, spin, tmp_path)
        wait_for(lambda: len(files_in(tmp_path, "began-*")) == 2 or asking.done())
        call.cancel()
        with pytest.raises(Cancelled):
            asking.result()
    wait_for(lambda: len(files_in(tmp_path, "ended-*")) == 2)
    assert len(engine.nodes.ready) == 2


def test_the_command_serves_a_bucket_that_is_larger_than_a_cache(cluster, tmp_path):
    url, queries = f"s3://{BUCKET}/on-ray", [Match("w1 w22 k5", "text", fuzziness=1)]
    flags = (
        "--ray",
        cluster.address,
        "--disk-cache",
        str(tmp_path / "nodes"),
        "--cache-size",
        "1KiB",
    )
    with (
        running_server(url, *flags, "--no-background-merges") as server,
        connect(server.target) as remote,
        connect(url, disk_cache=tmp_path / "alone", background_merges=False) as direct,
    ):
        docs = direct.create_collection("docs", passages(range(2_000)), "id", [TextIndex("text")])
        for start in range(1_500, 7_500, 1_500):
            docs.upsert(passages(range(start, start + 2_000), seed=start))
            assert len(assert_same_hits((remote.collection("docs"), docs), queries)[0]) == 10


def test_a_node_killed_under_load_changes_no_answer(cluster, served, texts):
    queries = [*QUERIES, Match("aaa", "body")]
    wanted = [outcome(texts[1].search(query, k=50)) for query in queries]
    stop, answered = threading.Event(), []

    def keep_searching():
        while not stop.is_set():
            assert [outcome(texts[0].search(query, k=50)) for query in queries] == wanted
            answered.append(len(served.engine.nodes.ready))

    def wait_for_answers(node_count):
        answered.clear()
        wait_for(lambda: answered.count(node_count) > 8 or any(each.done() for each in searches))

    with ThreadPoolExecutor(3) as pool:
        searches = [pool.submit(keep_searching) for _ in range(3)]
        try:
            wait_for_answers(2)
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
            wait_for_answers(1)
            add_node(cluster)
            wait_for_answers(2)
        finally:
            stop.set()
        for each in searches:
            each.result()


def test_with_no_node_left_calls_are_unavailable_until_one_joins(
    cluster, served, texts, only_tasks_build
):
    for node in list(cluster.worker_nodes):
        cluster.remove_node(node, allow_graceful=False)
    wait_for(lambda: not served.engine.nodes.ready)
    with pytest.raises(Unavailable, match="was lost"):
        texts[0].search(QUERIES[0])
    rows = texts[0].count()
    with pytest.raises(Unavailable, match="cluster"):
        texts[0].optimize()
    assert texts[0].count() == rows
    add_node(cluster)
    wait_for(lambda: served.engine.nodes.ready)
    assert_same_hits(texts, QUERIES)
