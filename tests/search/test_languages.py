import pytest
import Stemmer

from certa_client import Match, TextIndex
from certa_core.text.analysis.stop_words import stop_words


def test_every_language_indexes_and_drops_its_stop_words(embedded_db, name):
    languages = Stemmer.algorithms()
    dropped = {language: [w for w in stop_words(language) if w.isalpha()] for language in languages}
    assert {n for n in languages if not dropped[n]} == {"nepali", "serbian", "tamil", "yiddish"}
    row = {language: " ".join(["xylofon", *words]) for language, words in dropped.items()}
    texts = embedded_db.create_collection(name, [row], None, [TextIndex(n, n) for n in languages])
    for language, words in dropped.items():
        assert texts.count(Match("xylofon", language)) == 1, language
        assert texts.count(Match(" ".join(words[:1_000]), language)) == 0, language


@pytest.mark.parametrize(
    ("language", "text", "query", "stop_word"),
    [
        ("french", "les chevaux étaient là", "cheval", "étaient"),
        ("german", "die Häuser für Kinder", "haus", "für"),
        ("russian", "книги на столе", "книга", "на"),
        ("polish", "koty się bawią", "kota", "się"),
        ("finnish", "talot ja autot", "talo", "ja"),
        ("english", "the computers", "computer", "the"),
    ],
)
def test_words_are_stemmed_in_their_language(db, name, language, text, query, stop_word):
    texts = db.create_collection(name, [{"text": text}], None, [TextIndex("text", language)])
    assert (texts.count(query), texts.count(stop_word)) == (1, 0)


@pytest.mark.parametrize(
    ("language", "word"), [("czech", "design"), ("czech", "email"), ("romanian", "timp")]
)
def test_words_with_a_meaning_of_their_own_are_kept(db, name, language, word):
    texts = db.create_collection(name, [{"text": word}], None, [TextIndex("text", language)])
    assert texts.count(word) == 1
