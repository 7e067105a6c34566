"""Each language's stop words.

A dropped word cannot be searched for, so only the short, standard lists are used: bm25s has
Lucene's for English and Snowball's or NLTK's for eleven more. Other languages drop nothing.
"""

from collections.abc import Iterable

_LISTS = {
    "danish": "DANISH",
    "dutch": "DUTCH",
    "dutch_porter": "DUTCH",
    "english": "EN",
    "french": "FRENCH",
    "german": "GERMAN",
    "italian": "ITALIAN",
    "norwegian": "NORWEGIAN",
    "porter": "EN",
    "portuguese": "PORTUGUESE",
    "russian": "RUSSIAN",
    "spanish": "SPANISH",
    "swedish": "SWEDISH",
    "turkish": "TURKISH",
}


def stop_words(language: str) -> Iterable[str]:
    """Return the list for one of PyStemmer's languages, as written: not yet folded."""
    if language in _LISTS:
        from bm25s import stopwords

        return tuple(getattr(stopwords, f"STOPWORDS_{_LISTS[language]}"))
    return ()
