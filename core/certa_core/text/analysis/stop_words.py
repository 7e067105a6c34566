"""Each language's stop words, from libraries that keep such lists.

A dropped word cannot be searched for, so short lists come first: bm25s has Lucene's for English and
Snowball's or NLTK's for eleven more. Stopwords ISO covers others with longer lists. Nepali,
Serbian, Tamil and Yiddish are in neither, and drop nothing.
"""

from collections.abc import Iterable

_SHORT_LISTS = {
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
_ISO_CODES = {
    "arabic": "ar",
    "armenian": "hy",
    "basque": "eu",
    "catalan": "ca",
    "czech": "cs",
    "esperanto": "eo",
    "estonian": "et",
    "finnish": "fi",
    "greek": "el",
    "hindi": "hi",
    "hungarian": "hu",
    "indonesian": "id",
    "irish": "ga",
    "lithuanian": "lt",
    "persian": "fa",
    "polish": "pl",
    "romanian": "ro",
    "sesotho": "st",
}


def stop_words(language: str) -> Iterable[str]:
    """Return the list for one of PyStemmer's languages, as written: not yet folded."""
    if language in _SHORT_LISTS:
        from bm25s import stopwords

        return tuple(getattr(stopwords, f"STOPWORDS_{_SHORT_LISTS[language]}"))
    if language in _ISO_CODES:
        import stopwordsiso

        # An entry of several words would otherwise make a stop word of each of its words.
        return sorted(
            word for word in stopwordsiso.stopwords(_ISO_CODES[language]) if " " not in word
        )
    return ()
