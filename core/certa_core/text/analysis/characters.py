"""Which characters make up words, and the folding of case, accents and Unicode forms."""

import re
import unicodedata
from functools import cache

import numpy as np
from numpy.typing import NDArray

# A LETTER (or digit) starts or continues a word. A MARK only continues one. An UNSPACED character
# belongs to a script written without spaces, and is a word by itself.
SEPARATOR, LETTER, MARK, UNSPACED = range(4)

# No letters lie above the fourth plane.
_CLASSIFIED_CODE_POINTS = 0x40000
_UNSPACED_RANGES = (
    (0x0E00, 0x0EFF),  # Thai and Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3005, 0x312F),  # ideographic signs, kana and bopomofo
    (0x31A0, 0x31FF),  # their extensions
    (0x3400, 0x9FFF),  # Han
    (0xF900, 0xFAFF),  # compatibility Han
    (0xFF66, 0xFF9D),  # half-width katakana
    (0x20000, 0x3FFFF),  # rare Han
)
# The soft hyphen, the joiners and the half-width voicing marks sit inside words.
_OTHER_MARKS = [0x00AD, 0x200C, 0x200D, 0x2060, 0xFF9E, 0xFF9F]
# Symbols that fold to letters. Text from PDF files often has a radical in place of its character.
_CIRCLED_LETTERS, _RADICALS = slice(0x24B6, 0x24EA), slice(0x2F00, 0x2FD6)

_INVISIBLE = re.compile("[\u00ad\u200c\u200d\u2060\ufe00-\ufe0f]")
# Accents of Latin, Greek and Cyrillic, and the optional vowel points of Hebrew and Arabic. Other
# marks tell words apart and stay: Indic vowel signs, kana voicing, and those of й, ў and ї.
_ACCENTS = re.compile(
    "(?!(?<=[иу])\u0306|(?<=і)\u0308)"
    "[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f\u0591-\u05c7"
    "\u0610-\u061a\u0640\u064b-\u065f\u0670 ]"
)
# Letters that people type in more than one way, but that Unicode does not decompose.
_PLAIN_LETTERS = str.maketrans(
    {"æ": "ae", "œ": "oe", "ø": "o", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "ł": "l", "þ": "th"}
    | {"\u06a9": "\u0643", "\u06cc": "\u064a"}  # Persian kaf and yeh
    | {chr(zero + digit): str(digit) for zero in (0x0660, 0x06F0) for digit in range(10)}
)


@cache
def character_classes() -> NDArray[np.uint8]:
    """Return the class of each code point; those past the end are separators."""
    by_category = {"L": LETTER, "N": LETTER, "M": MARK}
    categories = map(unicodedata.category, map(chr, range(_CLASSIFIED_CODE_POINTS)))
    classes = np.array([by_category.get(category[0], SEPARATOR) for category in categories], "u1")
    for first, last in _UNSPACED_RANGES:
        script = classes[first : last + 1]
        script[script == LETTER] = UNSPACED
    classes[_OTHER_MARKS] = MARK
    classes[_CIRCLED_LETTERS], classes[_RADICALS] = LETTER, UNSPACED
    return classes


def fold_case(word: str) -> str:
    """Fold case and compatibility forms, and keep the accents."""
    if word.isascii():
        return word.lower()
    visible = _INVISIBLE.sub("", word)
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", visible).casefold())


def fold_accents(word: str) -> str:
    bare = _ACCENTS.sub("", unicodedata.normalize("NFD", word))
    return unicodedata.normalize("NFC", bare).translate(_PLAIN_LETTERS)
