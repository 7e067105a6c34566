"""Works a text score out again from a hit's stored words, showing each step.

It calculates in float64, so its parts add up to the hit's float32 score only to within rounding.
"""

import math
from bisect import bisect_right
from collections import Counter
from functools import cache, lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from certa_core.search.highlights import HitTexts, hit_values, slots_of
from certa_core.search.inspection import BoundGroup, BoundLeaf, BoundTerm, query_tree, terms_of
from certa_core.snapshot import Snapshot
from certa_core.text.analysis.analyzer import GAP
from certa_core.text.query.binding import EDIT_FACTOR
from certa_core.text.query.clause import BEST, COMBINE, MUST, MUST_NOT, NEGATIVE, SHOULD
from certa_model.call import Call
from certa_model.queries import TextQuery
from certa_model.results import Explanation

# One for each hit; None where the hit does not match that part of the query.
Explanations = list[Explanation | None]
# The tuple's own constructor takes a third of the time, and a hit has many parts.
_make = tuple.__new__


def explain_text(
    snapshot: Snapshot, query: TextQuery, addresses: NDArray[np.int64], call: Call
) -> Explanations:
    return _Explainer(snapshot, addresses, call).explain(query_tree(snapshot, query, call))


class _Explainer:
    def __init__(self, snapshot: Snapshot, addresses: NDArray[np.int64], call: Call) -> None:
        self._hit_count, self._call = len(addresses), call
        self._texts = texts = cache(
            lambda column: HitTexts(*hit_values(snapshot, column, addresses, call))
        )
        self._counts = cache(lambda column: _term_counts(texts(column)))

    def explain(self, node: BoundLeaf | BoundGroup | None) -> Explanations:
        self._call.check()
        if node is None:
            return [None] * self._hit_count
        if isinstance(node, BoundLeaf):
            return self._leaf(node)
        if node.group.kind == COMBINE:
            return self._combined(node)
        join = _best if node.group.kind == BEST else _sum
        return [join(node, parts) for parts in zip(*map(self.explain, node.children), strict=True)]

    def _leaf(self, bound: BoundLeaf) -> Explanations:
        leaf = bound.leaf
        typed = zip(bound.words, terms_of(bound, self._call), strict=True)
        words = [(word, terms) for word, terms in typed if word != GAP]
        needed = len(words) if leaf.needs_all else leaf.minimum
        allowed = self._phrase_hits(bound) if leaf.is_phrase else range(self._hit_count)
        what = f"{'the phrase' if leaf.is_phrase else 'the words'} in {leaf.column}, summed"
        what += "" if leaf.boost == 1 else f", times a boost of {leaf.boost:g}"
        found: Explanations = []
        scorers = [_Word(bound, word, terms).explain for word, terms in words if terms]
        for hit, counts in enumerate(self._counts(leaf.column)):
            norm = _norm(bound, counts)
            parts = [part for explain in scorers if (part := explain(counts, *norm))]
            score = leaf.boost * sum([part.score for part in parts])
            is_match = len(parts) >= max(1, needed) and hit in allowed
            found.append(Explanation(score, what, parts) if is_match else None)
        return found

    def _phrase_hits(self, bound: BoundLeaf) -> set[int]:
        texts = self._texts(bound.leaf.column)
        phrases = texts.find_phrases(slots_of(bound, self._call), bound.leaf.slop)
        return {bisect_right(texts.firsts, phrase[0]) - 1 for phrase in phrases}

    def _combined(self, node: BoundGroup) -> Explanations:
        """BM25F: the fields' length-normalized frequencies add up, and saturate once."""
        fields = [child for child in node.children if isinstance(child, BoundLeaf)]
        choices = [terms_of(bound, self._call)[0] for bound in fields]
        df = max((term.df for terms in choices for term in terms), default=0)
        idf = _idf(max(bound.opened.field.row_count for bound in fields), df)
        k1, boost = fields[0].opened.index.k1, node.group.boost
        formula = f"{boost:g} * idf * (k1 + 1) * sum / (sum + 1), k1={k1:g}"
        what = f"{fields[0].words[0]!r} over fields: {formula}"
        found: Explanations = []
        for hit in range(self._hit_count):
            parts = []
            for bound, terms, (_, scale, _) in zip(
                fields, choices, node.group.children, strict=True
            ):
                counts = self._counts(bound.leaf.column)[hit]
                if tf := max((counts[term.text] for term in terms), default=0):
                    norm, facts = _norm(bound, counts)
                    share = f"{scale:g} * tf / norm in {bound.leaf.column}, tf={tf}, {facts}"
                    parts.append(Explanation(scale * tf / max(norm, 1e-9), share))
            total = sum(part.score for part in parts)
            score = boost * idf.score * (k1 + 1) * total / (total + 1)
            found.append(Explanation(score, what, [idf, *parts]) if parts else None)
        return found


def _term_counts(texts: HitTexts) -> list[Counter[str]]:
    return [Counter(filter(None, texts.terms[start:end])) for start, end in pairwise(texts.firsts)]


class _Word:
    """A word scores the best of its terms that a row has."""

    def __init__(self, bound: BoundLeaf, word: str, terms: list[BoundTerm]) -> None:
        self._idf, self._top = (
            _idf(bound.opened.field.row_count, terms[0].df),
            bound.opened.index.k1 + 1,
        )
        self._terms = [
            (text, edits, f"{word!r}{'' if text == word else f' as {text!r}'}, the product of")
            for text, edits, _ in terms
        ]

    def explain(self, counts: Counter[str], norm: float, facts: str) -> Explanation | None:
        best = None
        for text, edits, what in self._terms:
            if tf := counts.get(text):
                saturated, factor = tf * self._top / (tf + norm), EDIT_FACTOR**edits
                how = f"tf * (k1 + 1) / (tf + norm), tf={tf}, {facts}"
                parts = [self._idf, _make(Explanation, (saturated, how, ()))]
                if edits:
                    parts.append(
                        Explanation(factor, f"{EDIT_FACTOR:g} for each edit, edits={edits}")
                    )
                score = self._idf.score * saturated * factor
                if best is None or score > best.score:
                    best = _make(Explanation, (score, what, parts))
        return best


def _idf(rows: int, df: int) -> Explanation:
    return Explanation(math.log(1 + (rows - df + 0.5) / (df + 0.5)), f"idf, df={df}, N={rows}")


def _norm(bound: BoundLeaf, counts: Counter[str]) -> tuple[float, str]:
    index = bound.opened.index
    return _norm_of(counts.total(), bound.opened.field.average_length, index.k1, index.b)


@lru_cache(maxsize=1_024)
def _norm_of(length: int, average: float, k1: float, b: float) -> tuple[float, str]:
    norm = k1 * (1 - b + b * length / average)
    return norm, f"norm={norm:.4g} from len={length}, avglen={average:.4g}, k1={k1:g}, b={b:g}"


def _best(_: BoundGroup, parts: tuple[Explanation | None, ...]) -> Explanation | None:
    matched = [part for part in parts if part]
    return (
        Explanation(max(part.score for part in matched), "the best field", matched)
        if matched
        else None
    )


def _sum(node: BoundGroup, parts: tuple[Explanation | None, ...]) -> Explanation | None:
    counted, optional = [], 0
    for (role, scale, _), part in zip(node.group.children, parts, strict=True):
        if role == (MUST_NOT if part else MUST):
            return None
        if part and role == NEGATIVE:
            counted.append(
                Explanation(-scale * max(part.score, 0), f"less {scale:g} times", [part])
            )
        elif part:
            counted.append(part)
            optional += role == SHOULD
    if optional < node.group.minimum:
        return None
    return Explanation(
        sum(part.score for part in counted), "the sum of the matching clauses", counted
    )
