import html
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from certa_client import Highlight
from certa_client.snippets import make_snippet


def find(pattern, text):
    return [Highlight(*found.span()) for found in re.finditer(pattern, text)]


def test_the_stretch_with_most_distinct_matches_wins():
    text = f"red red red {'filler ' * 20}a red kite flew {'filler ' * 20}"
    snippet = make_snippet(text, find("red|kite", text), 30)
    assert snippet.html("b") == "…filler a <b>red</b> <b>kite</b> flew…"


def test_a_text_is_shown_from_its_start_if_its_matches_are_near_it():
    text = f"Translate a shell pattern {'filler ' * 20}"
    assert make_snippet(text, find("pattern", text), 26).text == "Translate a shell pattern…"


def test_list_elements_are_joined():
    snippet = make_snippet(["dark green", None, "tea pot"], [Highlight(0, 3, 2)], None)
    assert snippet.html() == "dark green |  | <mark>tea</mark> pot"


@settings(derandomize=True, deadline=None)
@given(st.text("ab <&图", max_size=80), st.integers(1, 40))
def test_a_snippet_is_a_marked_piece_of_its_text(text, length):
    snippet = make_snippet(text, find("a+", text), length)
    piece = snippet.text.strip("…")
    assert piece in text
    assert len(piece) <= length
    assert list(snippet.marks) == [found.span() for found in re.finditer("a+", snippet.text)]
    assert bool(snippet.marks) == ("a" in text)
    assert re.sub("</?mark>", "", snippet.html()) == html.escape(snippet.text)
