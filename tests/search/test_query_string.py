import random

import pytest

from certa_client import Bool, InvalidArgument, Match, MultiMatch, Phrase, TextIndex
from tests.search.shop import pairs

FIELDS = ["title", "body"]


def anywhere(text, **options):
    return MultiMatch(text, FIELDS, **options)


def phrase(text, slop=0):
    return Bool(should=[Phrase(text, field, slop) for field in FIELDS])


MEANINGS = {
    "red wool": anywhere("red wool"),
    '"red wool"': phrase("red wool"),
    "“red wool”~1": phrase("red wool", 1),
    '("red wool")': phrase("red wool"),
    '+red +"wool" silk -blue': Bool(
        [anywhere("red"), phrase("wool")], [anywhere("silk")], [anywhere("blue")]
    ),
    'coat -"long coat"': Bool(should=[anywhere("coat")], must_not=[phrase("long coat")]),
    "title:red": Match("red", "title"),
    'body:"red wool" -title:coat': Bool(
        should=[Phrase("red wool", "body")], must_not=[Match("coat", "title")]
    ),
    "+red-wool": anywhere("red wool", operator="and"),
    "skarf~": anywhere("skarf", fuzziness="auto"),
    "skarv~2": anywhere("skarv", fuzziness=2),
    "s*": anywhere("s", prefix=True),
    "red title:sc*": Bool(should=[anywhere("red"), Match("sc", "title", prefix=True)]),
    # The rest is stray punctuation.
    'red "wool': anywhere("red wool"),
    "red-wool + - * ~ : --silk": anywhere("red wool silk"),
    "brand:red http://wool": anywhere("brand red http wool"),
    "title: red": anywhere("title red"),
    'red++ 5" wool 7" *silk ""': anywhere("red 5 wool 7 silk"),
}


@pytest.mark.parametrize("text", MEANINGS)
def test_a_string_means_its_query(stocked, text):
    shop, _ = stocked
    expected = pairs(shop.search(MEANINGS[text], 500, select=[]))
    assert expected
    assert pairs(shop.search(text, 500, select=[])) == expected
    assert pairs(shop.search(Bool(must=[text]), 500, select=[])) == expected


def test_no_punctuation_is_an_error(stocked):
    rng = random.Random(1)
    pieces = [*"\"“”+-:~*()[]\\/'?!\n\0", " ", " ", "red", "title", "9", "é", "~2", "AND"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(500)]
    answers = stocked[0].search_batch(texts, select=[])
    assert 50 < sum(len(hits) > 0 for hits in answers) < 500
    for text in ("", " ", "-red", '""'):
        assert len(stocked[0].search(text)) == 0


def test_stop_words_and_indexes_without_positions_do_not_break_operators(db, name):
    rows = [{"id": 1, "text": "the copper kettle"}, {"id": 2, "text": "a tin tray"}]
    index = TextIndex("text", language="english", positions=False)
    kitchen = db.create_collection(name, rows, "id", [index])
    for query in ("+the +kettles", '"copper kettle"', "kettle -the"):
        assert kitchen.search(query).keys.tolist() == [1], query
    either = Bool(should=[Match("the", "text"), Match("kettle", "text")])
    assert kitchen.search(either).keys.tolist() == [1]


def test_a_string_needs_a_text_index(db, name):
    with pytest.raises(InvalidArgument, match="TextIndex"):
        db.create_collection(name, [{"text": "kettle"}]).search("kettle")
