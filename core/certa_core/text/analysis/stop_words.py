"""Each language's stop words.

A dropped word cannot be searched for, so the lists are short. bm25s has the standard ones: Lucene's
for English and Snowball's or NLTK's for eleven more. Stopwords ISO covers most other languages, but
also lists words such as Czech "design" and Romanian "timp", so only its shortest are taken.
"""

from collections.abc import Iterable

_STANDARD_LISTS = {
    "danish": "DANISH",
    "dutch": "DUTCH",
    "dutch_porter": "DUTCH",
    "earlymodernenglish": "EN",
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
    "ukrainian": "uk",
}
_LONGEST_ISO_WORD = 3


def stop_words(language: str) -> Iterable[str]:
    """Return the list for one of PyStemmer's languages, as written: not yet folded."""
    if language in _STANDARD_LISTS:
        from bm25s import stopwords

        return tuple(getattr(stopwords, f"STOPWORDS_{_STANDARD_LISTS[language]}"))
    if language in _ISO_CODES:
        import stopwordsiso

        listed = stopwordsiso.stopwords(_ISO_CODES[language])
        return sorted(word for word in listed if len(word) <= _LONGEST_ISO_WORD)
    return ()
