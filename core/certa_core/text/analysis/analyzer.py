"""An index's rules for turning a word into a term: fold, drop stop words, stem, join synonyms."""

import hashlib
import threading
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc
import Stemmer

from certa_core.text.analysis.characters import character_classes, fold_accents, fold_case
from certa_core.text.analysis.stop_words import stop_words
from certa_core.text.analysis.words import space_words
from certa_model.errors import InvalidArgument, shown, unknown
from certa_model.indexes import TextIndex

# Kernels read a query as a line of terms parted by spaces, with GAP for each dropped word.
LINE_END = "\n"
LINE_BYTE = LINE_END.encode()
GAP = "\x01"
_ASCII_TO_LINE = bytes(
    ord(character.lower() if character.isalnum() or character == LINE_END else " ")
    for character in map(chr, range(128))
).ljust(256)
LANGUAGES: list[str] = Stemmer.algorithms()
_REMEMBERED_WORDS = 20_000
_LONGEST_REMEMBERED_WORD_BYTES = 64


class Analyzer:
    def __init__(
        self, language: str | None, stops: Sequence[str] | None, synonyms: Sequence[Sequence[str]]
    ) -> None:
        if language is not None and language not in LANGUAGES:
            raise InvalidArgument(unknown("language", language, LANGUAGES))
        self._language = language
        self._thread = threading.local()
        if stops is None:
            stops = list(stop_words(language)) if language else []
        # As typed with and without accents. A word that only folds to one is kept: Swedish "år"
        # (year) is not "är" (is).
        listed = set(map(fold_case, stops))
        self._stop_words = frozenset(listed | set(map(fold_accents, listed)))
        # For each word of a group of synonyms, the term that the whole group is indexed under.
        self.synonyms = self._join_synonyms(synonyms)
        self.only_folds = not (language or self._stop_words or self.synonyms)
        self._remembered_stem = lru_cache(_REMEMBERED_WORDS)(self._stem_of_bytes)
        # Stemmers and stop words come from libraries, and an upgrade may change them.
        rules = (language and Stemmer.version(), sorted(self._stop_words))
        self.fingerprint = hashlib.sha256(repr(rules).encode()).hexdigest()[:16]

    def analyses_as(self, other: Analyzer) -> bool:
        mine, theirs = ((each._language, each._stop_words, each.synonyms) for each in (self, other))
        return mine == theirs

    def term(self, word: str) -> str:
        """Return a word's term, or "" if it is dropped."""
        stem = self._kept_stem(word)
        return self.synonyms.get(stem, stem)

    def terms(self, words: pa.Array) -> pa.Array:
        """Return `term` of each of a vocabulary's words."""
        if not self.only_folds:
            return pa.array(map(self.term, words.to_pylist()), pa.large_string())
        lowered, foreign = pc.ascii_lower(words), pc.invert(pc.string_is_ascii(words))
        if not foreign.true_count:
            return lowered
        folded = pa.array(map(self.term, words.filter(foreign).to_pylist()), pa.large_string())
        return pc.replace_with_mask(lowered, foreign, folded)

    def lines(self, texts: Sequence[str], prefix: bool = False, fuzzy: bool = False) -> bytes:
        """Return a line for each query text. With `prefix`, a lone stop word is kept.

        A word that is to be expanded keeps its own spelling, though it may have synonyms.
        """
        joined = LINE_END.join(texts)
        if self.only_folds and joined.isascii() and joined.count(LINE_END) < len(texts):
            return joined.encode().translate(_ASCII_TO_LINE)
        return LINE_END.join([self._line(text, prefix, fuzzy) for text in texts]).encode()

    def _line(self, text: str, prefix: bool, fuzzy: bool) -> str:
        words = _words(text)
        stems = [stem or GAP for stem in self.stems(words)]
        if prefix and stems == [GAP]:
            return fold_accents(fold_case(words[0].decode()))
        if self.synonyms and not fuzzy:
            finished = len(stems) - prefix
            stems[:finished] = [self.synonyms.get(stem, stem) for stem in stems[:finished]]
        return " ".join(stems)

    def stems(self, words: Collection[bytes]) -> Iterator[str]:
        """Give each word's term before synonyms are joined, or "" if it is dropped."""
        if not words or max(map(len, words)) <= _LONGEST_REMEMBERED_WORD_BYTES:
            return map(self._remembered_stem, words)
        return map(self._stem_of_any_length, words)

    def _stem_of_any_length(self, word: bytes) -> str:
        is_short = len(word) <= _LONGEST_REMEMBERED_WORD_BYTES
        return self._remembered_stem(word) if is_short else self._stem_of_bytes(word)

    def _stem_of_bytes(self, word: bytes) -> str:
        return self._kept_stem(word.decode())

    def _kept_stem(self, word: str) -> str:
        folded = fold_case(word)
        return "" if folded in self._stop_words else self._stem(folded)

    def _stem(self, folded: str) -> str:
        """Accents go first, or a word typed without them could get another stem."""
        bare = _without_accents(folded)
        if self._language:
            # A stemmer holds state, so each thread has its own.
            if (stemmer := getattr(self._thread, "stemmer", None)) is None:
                stemmer = self._thread.stemmer = Stemmer.Stemmer(self._language, 0)
            # Some stemmers put accents back.
            return _without_accents(stemmer.stemWord(bare) or bare)
        return bare

    def _join_synonyms(self, groups: Sequence[Sequence[str]]) -> dict[str, str]:
        """Map each term to one that stands for its group. Groups that share a word are one."""
        joined: dict[str, str] = {}

        def leader(term: str) -> str:
            while (above := joined.setdefault(term, term)) != term:
                joined[term] = joined[above]
                term = above
            return term

        for group in groups:
            for word in group:
                if list(map(len, _words(word))) != [len(word.encode())]:
                    raise InvalidArgument(f"a synonym must be a single word, not {shown(word)}")
                joined[leader(self._stem(fold_case(word)))] = leader(
                    self._stem(fold_case(group[0]))
                )
        return {term: leader(term) for term in joined}


def _without_accents(word: str) -> str:
    return word if word.isascii() and word.isalnum() else fold_accents(word)


def _words(text: str) -> list[bytes]:
    encoded = text.encode()
    if text.isascii():
        return encoded.translate(_ASCII_TO_LINE).split()
    spaced = bytearray(b"  ") * len(encoded)
    space_words(encoded, character_classes(), spaced)
    return bytes(spaced).split()


def count_words(text: str) -> int:
    return len(_words(text))


def analyzer_for(index: TextIndex) -> Analyzer:
    stops = None if index.stop_words is None else tuple(index.stop_words)
    return _shared_analyzer(index.language, stops, tuple(map(tuple, index.synonyms)))


_shared_analyzer = lru_cache(64)(Analyzer)
