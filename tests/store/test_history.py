"""Text results depend on the live rows alone, however those came to be."""

import shutil
import tempfile
from pathlib import Path

import pyarrow as pa
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from certa_client import Bool, Boost, Match, MultiMatch, Phrase, TextIndex, connect
from tests.store.support import assert_sound, contents

SCHEMA = pa.schema({"id": pa.int64(), "title": pa.string(), "body": pa.string()})
INDEXES = [TextIndex("title"), TextIndex("body")]
# Few words and close spellings, so that ties are common and fuzzy budgets bind.
WORDS = ["bolt", "colt", "dolt", "jolt", "boat", "red", "kite", "owl"]
TEXTS = st.none() | st.lists(st.sampled_from(WORDS), max_size=6).map(" ".join)
KEYS = st.integers(0, 25)
QUERIES = [
    *(Match(word, "body") for word in WORDS[:3]),
    Match("red kite owl", "body"),
    Match("red kite", "body", operator="and"),
    Match("red kite owl", "body", minimum_should_match=2),
    Match("red bo", "body", prefix=True),
    Match("molt", "body", fuzziness=1, max_expansions=2),
    Match("molt rad", "body", fuzziness=1, max_expansions=3, expansion="lexicographic"),
    Phrase("red kite", "body"),
    Phrase("bolt owl", "body", slop=2),
    Phrase("molt rad", "body", slop=1, fuzziness=1, max_expansions=3),
    MultiMatch("red bolt", {"title": 2.0, "body": 1.0}),
    MultiMatch("red bolt", {"title": 2.0, "body": 1.0}, combined=True),
    Bool(
        must=[Match("red", "body")],
        should=[Match("owl", "title")],
        must_not=[Match("jolt", "body")],
    ),
    Boost(Match("kite owl", "body"), Match("red", "title")),
    '+red "kite owl" molt~ -title:boat',
]


def rankings(collection):
    answers = (
        hits for k in (3, 1_000) for hits in collection.search_batch(QUERIES, k=k, select=[])
    )
    return [(hits.keys.tolist(), hits.scores.tobytes()) for hits in answers]


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.rows = {}
        self.fresh = connect(self.folder / "fresh")
        self.db = connect(self.folder / "lived")
        self.docs = self.db.create_collection("docs", SCHEMA, key="id", indexes=INDEXES)

    def teardown(self):
        try:
            assert_sound(self.folder / "lived")
        finally:
            self.db.close()
            self.fresh.close()
            shutil.rmtree(self.folder)

    @initialize(merges=st.booleans())
    def start(self, merges):
        self.restart(merges)

    @rule(merges=st.booleans())
    def restart(self, merges):
        self.db.close()
        self.db = connect(self.folder / "lived", background_merges=merges)
        self.docs = self.db.collection("docs")

    @rule(rows=st.lists(st.tuples(KEYS, TEXTS, TEXTS), min_size=1, max_size=8))
    def upsert(self, rows):
        self.docs.upsert(pa.table(list(map(list, zip(*rows, strict=True))), schema=SCHEMA))
        self.rows |= {key: {"title": title, "body": body} for key, title, body in rows}

    @rule(first=KEYS, random=st.randoms(use_true_random=True))
    def upsert_enough_to_cross_blocks(self, first, random):
        def text():
            return " ".join(random.choices(WORDS, range(1, 9), k=random.randrange(8)))

        self.upsert([(key, text(), text()) for key in range(first, first + 400)])

    @precondition(lambda self: self.rows)
    @rule(data=st.data(), column=st.sampled_from(["title", "body"]))
    def update(self, data, column):
        keys = st.sampled_from(sorted(self.rows))
        changes = data.draw(st.lists(st.tuples(keys, TEXTS), min_size=1, max_size=4))
        self.docs.update([{"id": key, column: text} for key, text in changes])
        for key, text in changes:
            self.rows[key][column] = text

    @rule(keys=st.lists(KEYS, max_size=6) | st.integers(1, 5).map(lambda n: list(range(0, 430, n))))
    def delete(self, keys):
        assert self.docs.delete(keys=keys) == len(self.rows.keys() & keys)
        for key in keys:
            self.rows.pop(key, None)

    @rule(word=st.sampled_from(WORDS))
    def delete_every_use_of_a_word(self, word):
        self.delete([key for key, row in self.rows.items() if word in (row["body"] or "")])

    @rule()
    def merge(self):
        self.docs.optimize()

    @invariant()
    def equals_one_fresh_load(self):
        assert contents(self.docs) == self.rows
        table = pa.Table.from_pylist([{"id": key} | row for key, row in self.rows.items()], SCHEMA)
        fresh = self.fresh.create_collection("docs", table, key="id", indexes=INDEXES)
        assert rankings(self.docs) == rankings(fresh)
        self.fresh.drop_collection("docs")


TestHistory = History.TestCase
TestHistory.settings = settings(
    max_examples=15,
    stateful_step_count=16,
    deadline=None,
    derandomize=True,
    suppress_health_check=list(HealthCheck),
)


def test_deleted_rows_leave_no_trace_in_scores(open_db):
    def rows(texts, first):
        return [{"id": key, "text": text} for key, text in enumerate(texts, first)]

    def ranking(name):
        hits = db.collection(name).search(Match("red kite", "text"))
        return hits.keys.tolist(), hits.scores.tobytes()

    db, texts, indexes = open_db(), ["red kite", "red barn owl", "blue kite"], [TextIndex("text")]
    db.create_collection("a", rows(texts, 1), key="id", indexes=indexes)
    b = db.create_collection(
        "b", rows(texts[:1], 1) + rows(["red"] * 50, 10), key="id", indexes=indexes
    )
    b.delete(keys=list(range(10, 60)))
    b.upsert(rows(texts[1:], 2))
    expected = ranking("a")
    assert expected[0] == [1, 3, 2]
    assert ranking("b") == expected
    db.close()
    db = open_db()
    assert ranking("b") == expected
    db.collection("b").optimize()
    assert ranking("b") == expected
