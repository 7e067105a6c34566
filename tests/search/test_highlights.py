"""Highlights and explanations, which both read a hit's stored text again."""

import math
import random
import re

import pytest

from certa_client import Bool, Boost, Hybrid, Match, MultiMatch, Nearest, Phrase, TextIndex
from tests.search.shop import WORDS

ROWS = [
    {"id": 1, "plain": "😀 Crème BRÛLÉE, ﬁne cre\u0301me", "english": "Cups of tea; a cup, tea."},
    {"id": 2, "plain": "今天图书馆开门 <b>garden</b>", "english": "He was running and she runs"},
    {
        "id": 3,
        "plain": "oak elm oak ash yew fir ash",
        "tags": ["dark green", None, "tea, green tea"],
    },
    {"id": 4, "plain": "gardens & a gadren", "english": "A settee", "tags": []},
]


@pytest.fixture(scope="module")
def notes(db):
    english = TextIndex("english", language="english", synonyms=[["sofa", "settee"]])
    return db.create_collection(
        "notes", ROWS, "id", [TextIndex("plain"), english, TextIndex("tags")]
    )


def marked(collection, query, column):
    hits = collection.search(query, highlight=[column])
    found = {}
    for row, highlights in zip(hits, hits.highlights, strict=True):
        texts = row[column] if column == "tags" else [row[column]]
        found[row["id"]] = [texts[at][start:end] for start, end, at in highlights[column]]
    return found


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (Match("creme brulee fine", "plain"), {1: ["Crème", "BRÛLÉE", "ﬁne", "cre\u0301me"]}),
        (Phrase("图书馆", "plain"), {2: ["图", "书", "馆"]}),
        (Match("garden", "plain", fuzziness=1), {2: ["garden"], 4: ["gardens", "gadren"]}),
        (Match("garden", "plain", fuzziness=1, max_expansions=1), {2: ["garden"]}),
        (Match("elm gard", "plain", prefix=True), {2: ["garden"], 3: ["elm"], 4: ["gardens"]}),
        (Phrase("oak ash", "plain"), {3: ["oak", "ash"]}),
        (Phrase("oak ash fir", "plain", slop=1), {3: ["oak", "ash", "fir"]}),
        (Phrase("oak ahs", "plain", fuzziness=1), {3: ["oak", "ash"]}),
        (Match("the run", "english"), {2: ["running", "runs"]}),
        (Match("sofas", "english"), {4: ["settee"]}),
        (Phrase("cup of tea", "english"), {1: ["Cups", "tea"]}),
        (Match("green", "tags"), {3: ["green", "green"]}),
    ],
    ids=lambda value: getattr(value, "text", ""),
)
def test_highlights_are_the_original_words(notes, query, expected):
    assert marked(notes, query, query.field) == expected


def test_a_phrase_is_marked_only_where_it_stands(notes):
    hits = notes.search('"green tea"~5 "oak ash"', highlight=["tags", "plain", "english"])
    assert list(hits.highlights) == [
        {"tags": [(5, 10, 2), (11, 14, 2)], "plain": [(8, 11, 0), (12, 15, 0)], "english": []}
    ]


def test_only_words_that_count_for_a_hit_are_marked(notes):
    assert marked(notes, Boost("elm", "oak"), "plain") == {3: ["elm"]}
    assert marked(notes, 'elm -"fir oak"', "plain") == {3: ["elm"]}
    assert marked(notes, Match("green", "tags"), "plain") == {3: []}
    assert marked(notes, None, "tags") == {1: [], 2: [], 3: [], 4: []}


def test_hybrid_hits_are_marked_by_their_text_legs(stocked):
    hits = stocked[0].search(
        Hybrid(["red", Nearest([1, 1], "vector"), "wo*"]), 50, highlight=["body"]
    )
    for row, highlights in zip(hits, hits.highlights, strict=True):
        expected = [(*word.span(), 0) for word in re.finditer("red|wool", row["body"])]
        assert list(highlights["body"]) == expected


def random_query(rng, depth):
    text = " ".join(rng.choices([*WORDS, "absent"], k=rng.randint(1, 3)))
    field, boost = rng.choice(["title", "body"]), rng.choice([1, 0.5, 3])
    operator = rng.choice(["or", "and"])

    def some(most):
        return [random_query(rng, depth - 1) for _ in range(rng.randint(0, most))]

    if depth and rng.random() < 0.2:
        return Boost(random_query(rng, depth - 1), random_query(rng, depth - 1), 0.25)
    if depth:
        return Bool(some(1), some(3), some(1), rng.randint(0, 2))
    return rng.choice(
        [
            Match(text, field, operator, boost),
            Match(text, field, minimum_should_match=2),
            Match(text.replace("o", "a"), field, operator, fuzziness=2),
            Match(text[:-2], field, prefix=True),
            Phrase(text, field, rng.randint(0, 2), boost),
            MultiMatch(text, {"title": 2, "body": 1}, operator, boost),
            MultiMatch(text, {"title": 2, "body": 1}, operator, boost, combined=True),
        ]
    )


def worked_out(explanation):
    """Calculate a node's score from its parts, as its description says."""
    what, scores = explanation.description, [part.score for part in explanation.parts]
    if "product" in what:
        return math.prod(scores)
    if "best" in what:
        return max(scores)
    if combined := re.search(r"over fields: (\S+)", what):
        return float(combined[1]) * scores[0] * 2.2 * sum(scores[1:]) / (sum(scores[1:]) + 1)
    if less := re.match(r"less (\S+)", what):
        return -float(less[1]) * scores[0]
    boost = re.search(r"boost of (\S+)", what)
    return sum(scores) * (float(boost[1]) if boost else 1)


def check_arithmetic(explanation):
    if explanation.parts and "at rank" not in explanation.description:
        assert explanation.score == pytest.approx(worked_out(explanation), rel=1e-4, abs=1e-5)
    for part in explanation.parts:
        check_arithmetic(part)


def test_explanations_add_up_to_the_scores(stocked):
    rng = random.Random(11)
    queries = [random_query(rng, rng.randint(0, 2)) for _ in range(150)]
    queries += [
        Hybrid(["red", Nearest([1, 1], "vector")], fusion) for fusion in ("rrf", "weighted")
    ]
    answers = stocked[0].search_batch(queries, select=[], explain=True)
    assert sum(map(len, answers)) > 700
    for hits in answers:
        assert [each.score for each in hits.explanations] == hits.scores.tolist()
        for explanation in hits.explanations:
            check_arithmetic(explanation)


def test_an_unfinished_word_of_combined_fields_is_explained(embedded_db, name):
    rows = [{"title": title, "body": "cart cart ca"} for title in ("cat", "ca cat cat", "dog")]
    pets = embedded_db.create_collection(name, rows, None, [TextIndex("title"), TextIndex("body")])
    query = MultiMatch("ca", {"title": 3, "body": 1}, prefix=True, combined=True)
    hits = pets.search(query, explain=True)
    words = [explanation.parts[0].score for explanation in hits.explanations]
    assert len(words) == 3
    assert words == pytest.approx(hits.scores.tolist(), rel=1e-5)


def test_an_explanation_gives_the_statistics(notes):
    (word,) = notes.search(Match("ahs", "plain", fuzziness=1), explain=True).explanations[0].parts
    assert word.description.startswith("'ahs' as 'ash'")
    idf, frequency, edits = (part.description for part in word.parts)
    assert "df=1, N=4" in idf
    assert re.search("tf=2.*len=7, avglen=6,", frequency)
    assert "edits=1" in edits


def test_marks_agree_with_a_plain_reading_of_mixed_scripts(embedded_db, name):
    rng = random.Random(4)
    terms = {"Tea": "tea", "TÉA": "tea", "tie": "tie", "teas": "teas", "Чай": "чай", "ﬁr": "fir"}
    terms |= {"fir": "fir", "t" * 40: "t" * 40, "é" * 40: "e" * 40}
    rows, expected = [], []
    for _ in range(60):
        text, places = "", []
        for word in rng.choices(list(terms), k=rng.randrange(30)):
            text += rng.choice([" ", " ", "—", " 😀", "." * 40])
            places.append((terms[word], (len(text), len(text) + len(word), 0)))
            text += word
        rows.append({"text": text or None, "kind": "row"})
        expected.append(places)
    texts = embedded_db.create_collection(name, rows, None, [TextIndex("text"), TextIndex("kind")])
    for wanted in [[], *(rng.sample(list(terms.values()), 3) for _ in range(12))]:
        query = Bool(must=[Match("row", "kind")], should=[Match(" ".join(wanted), "text")])
        hits = texts.search(query, 60, highlight=["text"])
        assert len(hits) == 60
        for key, found in zip(hits.keys, hits.highlights, strict=True):
            assert found["text"] == [place for term, place in expected[key] if term in wanted]


def test_a_field_that_drops_every_word_is_no_part_of_an_explanation(embedded_db, name):
    indexes = [TextIndex("title"), TextIndex("body", language="english")]
    books = embedded_db.create_collection(name, [{"title": "It", "body": "It"}], None, indexes)
    query = MultiMatch("it", ["title", "body"], "and")
    hits = books.search(query, explain=True, highlight=["title", "body"], total=True, sort="body")
    (field,) = hits.explanations[0].parts
    assert (field.description, hits.total) == ("the words in title, summed", 1)
    assert list(hits.highlights) == [{"title": [(0, 2, 0)], "body": []}]
