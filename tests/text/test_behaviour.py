"""What users expect of analysis, phrases, fuzzy words and ranking, on rows small enough to read."""

import math
import unicodedata

import pyarrow as pa
import pytest

from certa_client import (
    Bool,
    Boost,
    DeadlineExceeded,
    InvalidArgument,
    Match,
    MultiMatch,
    Phrase,
    TextIndex,
)
from tests.oracle import pairs


@pytest.fixture
def load(db, name):
    """Make a collection with one segment for each dict of key to text."""
    made = []

    def load(*batches, **options):
        first, *rest = ([{"id": k, "text": text} for k, text in b.items()] for b in batches)
        index = TextIndex("text", **options)
        made.append(db.create_collection(f"{name}-{len(made)}", first, key="id", indexes=[index]))
        for rows in rest:
            made[-1].upsert(rows)
        return made[-1]

    return load


def keys(collection, query, k=10):
    return collection.search(query, k=k).keys.tolist()


def match(text, **options):
    return Match(text, "text", **options)


def phrase(text, **options):
    return Phrase(text, "text", **options)


def test_a_score_is_the_textbook_bm25(load):
    docs = load({1: "red kite red", 2: "blue kite", 3: "owl", 4: "", 5: None})
    idf = math.log(1 + (3 - 1 + 0.5) / (1 + 0.5))
    expected = idf * 2 * 2.2 / (2 + 1.2 * (0.25 + 0.75 * 3 / 2))
    assert docs.search(match("red")).scores.tolist() == pytest.approx([expected], rel=1e-6)
    assert docs.search(match("red red")).scores.tolist() == pytest.approx([2 * expected], rel=1e-6)


def test_a_dropped_stop_word_leaves_a_gap(load):
    rows = {1: "cup of tea", 2: "cup tea", 3: "cups of tea"}
    assert keys(load(rows), phrase("cup of tea")) == [1]
    assert keys(load(rows, language="english"), phrase("the cup of tea")) == [1, 3]


def test_a_clause_with_no_word_left_matches_nothing_and_hinders_nothing(load):
    docs = load({1: "the copper kettle", 2: "a tin tray"}, language="english")
    assert keys(docs, match("the")) == keys(docs, match("?!")) == keys(docs, phrase("")) == []
    assert keys(docs, match("the kettle", operator="and")) == [1]
    assert keys(docs, Bool(should=[match("the"), match("kettle")])) == [1]
    assert keys(docs, Bool(must=[match("the"), match("kettle")])) == [1]


def test_very_long_words_are_kept_whole(load):
    stem = "q" * 300
    docs = load({1: stem + "x", 2: stem + "y"})
    assert [keys(docs, match(stem + end)) for end in ("x", "y", "")] == [[1], [2], []]
    assert keys(docs, match(stem + "z", fuzziness=1)) == [1, 2]


@pytest.mark.parametrize("slop", [0, 1, 1024])
def test_a_phrase_stays_inside_one_string_of_a_list(load, slop):
    docs = load({1: ["dark green", "tea pot"], 2: ["green tea"], 3: [], 4: None, 5: [None]})
    assert keys(docs, phrase("green tea", slop=slop)) == [2]
    assert sorted(keys(docs, match("green tea", operator="and"))) == [1, 2]


def test_and_needs_a_word_that_one_segment_lacks(load):
    docs = load({1: "amber", 2: "amber stone"}, {3: "amber ring"})
    assert keys(docs, match("amber ring", operator="and")) == [3]
    assert keys(docs, match("amber quartz", operator="and")) == []


@pytest.mark.parametrize("slop", [0, 1, 2])
@pytest.mark.parametrize("common", ["oak ash", "oak fir", "ash fir"])
def test_phrases_count_each_position_once(load, slop, common):
    docs = load({1: "knock twice", 2: "knock knock twice", 3: "oak elm oak ash yew fir", 4: common})
    assert keys(docs, phrase("knock knock", slop=slop)) == [2]
    assert keys(docs, phrase("oak ash fir", slop=slop)) == ([3] if slop else [])


@pytest.mark.parametrize("kind", [match, phrase])
def test_scripts_without_spaces_are_searchable(load, kind):
    docs = load({1: "今天图书馆开门", 2: "明日は公園で散歩", 3: "city library", 4: "ฉันชอบกาแฟ"})
    assert [keys(docs, kind(text)) for text in ("图书馆", "公園", "กาแฟ")] == [[1], [2], [4]]


@pytest.mark.parametrize(
    ("written", "typed"),
    [
        ("Café CRÈME", "cafe creme"),
        (unicodedata.normalize("NFD", "naïve résumé"), "NAÏVE resume"),
        ("Straße ﬁn", "STRASSE fin"),
        ("ＷＩＤＥ ｶﾞｽ", "wide ガス"),
        ("ΟΔΌΣ İstanbul", "οδος istanbul"),
        ("⼈⼝ Ⓐⓑ", "人口 ab"),
        ("كتاب ١٢٣", "کتاب 123"),
        ("Łódź hy\u00adphen", "lodz hyphen"),
        ("snake_case—dash\x00nul", "snake case dash nul"),
        (unicodedata.normalize("NFD", "한국어 문서"), "한국어 문서"),
    ],
)
def test_case_accents_and_forms_are_folded(load, written, typed):
    docs = load({1: written, 2: typed, 3: "other"})
    assert keys(docs, phrase(typed)) == keys(docs, phrase(written)) == [1, 2]


def test_marks_that_tell_words_apart_are_kept(load):
    words = ["काम", "कम", "か", "が", "мой", "мои"]
    docs = load(dict(enumerate(words)))
    assert [keys(docs, match(word)) for word in words] == [[key] for key in range(len(words))]


@pytest.mark.parametrize(
    ("language", "written", "typed"),
    [
        ("french", "les Universités étaient premières", "universite etaient premiere"),
        ("portuguese", "informação", "informacao"),
        ("spanish", "economías", "economia"),
        ("english", "résumés run\u00adning", "resume runs"),
        ("turkish", "şehirleri", "ŞEHİRLERİ"),
        ("swedish", "år", "ÅR"),
    ],
)
def test_accents_are_folded_under_a_language_too(load, language, written, typed):
    docs = load({1: written, 2: "other"}, language=language)
    assert keys(docs, match(typed, operator="and")) == [1]


def test_own_stop_words_and_synonyms(load):
    groups = [["sofa", "couch"], ["settee", "Couches"]]
    docs = load(
        {1: "the sofas", 2: "Acme settee", 3: "acme"},
        language="english",
        stop_words=["ACME"],
        synonyms=groups,
    )
    assert keys(docs, match("couch")) == [2, 1]
    assert (keys(docs, match("the")), keys(docs, match("acme"))) == ([1], [])


def test_any_word_of_a_group_of_synonyms_can_be_mistyped_or_unfinished(load):
    rows = {1: "sofa", 2: "couches", 3: "soda", 4: "coach", 5: "couchette"}
    groups = [["sofa", "couch"], ["divan", "ottoman"]]
    docs = load(rows, language="english", synonyms=groups)
    assert keys(docs, match("cuoch", fuzziness=1)) == [1, 2]
    assert keys(docs, match("couch", fuzziness=1)) == [1, 2, 4]
    assert keys(docs, match("sofa", fuzziness=1)) == [1, 2, 3]
    assert keys(docs, match("couch", prefix=True)) == [1, 2, 5]
    assert keys(docs, match("couch cou", operator="and", prefix=True)) == [1, 2]
    assert keys(docs, match("otto", prefix=True)) == []
    docs.delete([5])
    assert keys(docs, match("couchi", prefix=True)) == [1, 2]


def test_edits_count_code_points_and_a_swap_is_one(load):
    docs = load({1: "молоко", 2: "garden"})
    typed = ["малоко", "молкоо", "gadren", "малако"]
    assert [keys(docs, match(text, fuzziness=1)) for text in typed] == [[1], [1], [2], []]
    assert keys(docs, match("малоко", fuzziness=1, prefix_length=1)) == [1]
    assert keys(docs, match("малоко", fuzziness=1, prefix_length=2)) == []


@pytest.mark.parametrize("batch_size", [26, 7])
def test_a_small_budget_keeps_the_exact_word_and_every_word(load, batch_size):
    rows = [(i + 1, letter + "olt") for i, letter in enumerate("abcdefghijklmnopqrstuvwxy")]
    rows.append((26, "zolt wrench"))
    docs = load(*(dict(rows[i : i + batch_size]) for i in range(0, 26, batch_size)))
    options = {"fuzziness": 1, "max_expansions": 5}
    assert sorted(keys(docs, match("zolt", **options), 30)) == [1, 2, 3, 4, 26]
    assert keys(docs, match("zolt wrenhc", operator="and", **options), 30) == [26]


def test_a_rare_typo_ranks_below_the_exact_word(load):
    docs = load({1: "cable"} | dict.fromkeys(range(2, 52), "table"))
    hits = docs.search(match("table", fuzziness=1), k=51)
    assert hits.keys.tolist() == [*range(2, 52), 1]
    assert hits.scores[-1] < hits.scores[-2]


def test_one_lexicographic_budget_covers_all_segments(load):
    first, second = {1: "bolt", 2: "dolt", 3: "jolt"}, {4: "colt", 5: "molt", 6: "volt"}
    query = match("zolt", fuzziness=1, max_expansions=3, expansion="lexicographic")
    split, whole = load(first, second).search(query), load(first | second).search(query)
    assert split.keys.tolist() == [1, 2, 4]
    assert pairs(split) == pairs(whole)


def test_a_deleted_word_takes_none_of_the_budget(load):
    docs = load({1: "bolt", 2: "colt", 3: "dolt"})
    docs.delete(keys=[1])
    query = match("zolt", fuzziness=1, max_expansions=1, expansion="lexicographic")
    assert keys(docs, query) == [2]


def test_the_last_word_may_be_unfinished(load):
    docs = load({1: "theory of sets", 2: "set theatre", 3: "the set"}, language="english")
    assert keys(docs, match("set theo", operator="and", prefix=True)) == [1]
    assert sorted(keys(docs, match("the", prefix=True))) == [1, 2]


def test_a_prefix_keeps_matching_past_the_stem(load):
    docs = load({1: "shopping", 2: "international", 3: "carpet", 4: "car"}, language="english")
    for key, word in (1, "shopping"), (2, "international"), (3, "carpet"):
        for end in range(4, len(word) + 1):
            assert keys(docs, match(word[:end], prefix=True)) == [key], word[:end]


def test_a_negative_never_raises_a_row(load):
    docs = load(dict(enumerate(["a"] * 60 + ["a b c d x x x"] * 2 + ["a x"] * 500)))
    query = Boost(match("a"), Boost(match("b"), match("c d e", boost=2)))
    assert pairs(docs.search(query, k=1000)) == pairs(docs.search(match("a"), k=1000))
    for _ in range(5):
        query = Boost(match("a", boost=1e9), query, 1e9)
    everything = docs.search(query, k=1000)
    assert len(everything.keys) == 562 and all(map(math.isfinite, everything.scores))
    assert pairs(docs.search(query, k=1)) == pairs(everything)[:1]


@pytest.mark.parametrize("slop", [0, 1])
def test_a_slow_phrase_ends_with_its_deadline(load, slop):
    docs = load({1: "b " + "0 " * 500_000})
    with pytest.raises(DeadlineExceeded):
        docs.search(phrase("0 " * 1000 + "b", slop=slop), timeout=0.01)


def test_pruning_uses_the_statistics_of_all_segments(load):
    first = dict.fromkeys(range(1, 11), "moss") | {11: "fern"}
    docs = load(first, dict.fromkeys(range(12, 1012), "fern") | {1012: "moss"})
    ranking = [*range(1, 11), 1012, *range(11, 1012)]
    for k in (1, 3, 11, 12, 500, 2000):
        assert keys(docs, match("fern moss"), k) == ranking[:k]


@pytest.mark.parametrize("key_type", [pa.string(), pa.uint64()])
def test_ties_follow_keys_of_any_type(db, name, key_type):
    ordered = ["", "Z", "a", "ab", "é"] if key_type == pa.string() else [0, 7, 2**63, 2**64 - 2]
    tables = [
        pa.table({"id": pa.array(ids, key_type), "text": ["tile"] * len(ids)})
        for ids in (ordered[1::2], ordered[::2])
    ]
    docs = db.create_collection(name, tables[0], key="id", indexes=[TextIndex("text")])
    docs.upsert(tables[1])
    page = docs.search(match("tile"), k=3)
    assert [*page.keys, *docs.search(match("tile"), k=3, after=page.cursor).keys] == ordered


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (Match("fox", "txet"), "did you mean 'text'"),
        (Match("fox", "TEXT"), "did you mean 'text'"),
        (Match("fox", "id"), "create_index"),
        (phrase("red fox"), "positions=True"),
        (match(None), "must be a string"),
        (match("\ud800"), "not valid Unicode"),
        (match("x" * 20_000), "the limit is 16,384"),
        (match("a " * 1025), "at most 1,024 words"),
        (match("fox", boost=-1), "boost"),
        (match("fox", boost=math.nan), "boost"),
        (match("fox", boost=[1]), "boost"),
        (match("fox", fuzziness=3), "fuzziness"),
        (match("fox", operator="xor"), "operator"),
        (MultiMatch("fox", "text"), "must be a list"),
        (MultiMatch("fox", {"text": math.inf}), "boost of 'text'"),
        (MultiMatch("fox", ["text"], combined=True, fuzziness=1), "no fuzziness"),
        (Bool(should=[match("a " * 1000)] * 9), "at most 8,192 words"),
    ],
)
def test_a_bad_query_is_refused_with_its_cause(load, query, cause):
    docs = load({1: "red fox"}, positions=False)
    with pytest.raises(InvalidArgument, match=cause):
        docs.search_batch([match("fox"), query])


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ({1: "fox"}, {"language": "englsh"}, "did you mean 'english'"),
        ({1: "fox"}, {"synonyms": [["new york", "nyc"]]}, "single word"),
        ({1: 5}, {}, "needs strings"),
    ],
)
def test_a_bad_index_is_refused_with_its_cause(load, rows, options, cause):
    with pytest.raises(InvalidArgument, match=cause):
        load(rows, **options)
