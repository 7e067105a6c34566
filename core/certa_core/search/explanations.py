"""Works a text score out again from a hit's stored words, showing each step.

It calculates in float64, so its parts add up to the hit's float32 score only to within rounding.
"""

import math
from bisect import bisect_right
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from certa_core.search.hit_texts import HitTexts
from certa_core.search.query_terms import BoundLeaf, BoundTerm, slots_of, terms_of
from certa_core.snapshot import Snapshot
from certa_core.text.analysis.analyzer import GAP, LINE_END
from certa_core.text.opened import OpenedText
from certa_core.text.query.binding import EDIT_FACTOR
from certa_core.text.query.clause import BEST, COMBINE, MUST, MUST_NOT, NEGATIVE, SHOULD
from certa_core.text.query.planning import Group, Leaf
from certa_core.text.query.prepared import Analysed, analyse, prepare
from certa_model.call import Call
from certa_model.errors import Internal
from certa_model.queries import TextQuery
from certa_model.results import Explanation

# One for each hit; None where the hit does not match that part of the query.
type Explanations = list[Explanation | None]
# A row's length, then its column's average length, k1 and b.
type _Shape = tuple[int, float, float, float]

# The tuple's own constructor takes a third of the time, and a hit has many parts.
_make = tuple.__new__


class _Column(NamedTuple):
    """What each hit has in one column."""

    texts: HitTexts
    shapes: list[_Shape]
    # For each of the query's terms, its frequency in the hits that have it.
    frequencies: dict[str, dict[int, int]]


def explain_text(
    snapshot: Snapshot,
    query: TextQuery,
    addresses: NDArray[np.int64],
    scores: list[float],
    call: Call,
) -> list[Explanation]:
    """Explain some hits. Each root has the hit's own score."""
    analysed = analyse(snapshot, *prepare(snapshot, query, call), call)
    if analysed is None or not scores:
        return []
    explained = []
    for score, found in zip(scores, _work_out(snapshot, analysed, addresses, call), strict=True):
        if found is None:
            raise Internal("a hit's stored text does not match the query; run `certa check`")
        explained.append(_make(Explanation, (score, found.description, found.parts)))
    return explained


def _work_out(
    snapshot: Snapshot, analysed: Analysed, addresses: NDArray[np.int64], call: Call
) -> Explanations:
    plan, text, _, indexes = analysed
    opened = dict(zip(plan.columns, indexes, strict=True))
    leaves, wanted = [], {column: set[str]() for column in opened}
    for leaf, line in zip(plan.leaves, text.decode().split(LINE_END), strict=True):
        bound = BoundLeaf(leaf, opened[leaf.column], line.split())
        leaves.append((bound, choices := terms_of(bound, call)))
        wanted[leaf.column].update([term.text for terms in choices for term in terms])
    columns = {
        name: _read_column(index, HitTexts(snapshot, index, addresses), wanted[name])
        for name, index in opened.items()
    }
    return _Explainer(leaves, columns, len(addresses), call).explain(plan.shape)


def _read_column(opened: OpenedText, texts: HitTexts, wanted: set[str]) -> _Column:
    terms, firsts = texts.terms, texts.firsts
    frequencies: dict[str, dict[int, int]] = {term: {} for term in wanted}
    for at in texts.find(wanted):
        counts, hit = frequencies[terms[at]], bisect_right(firsts, at) - 1
        counts[hit] = counts.get(hit, 0) + 1
    lengths = [end - start - terms[start:end].count("") for start, end in pairwise(firsts)]
    average, k1, b = opened.field.average_length, opened.index.k1, opened.index.b
    return _Column(texts, [(length, average, k1, b) for length in lengths], frequencies)


class _Explainer:
    """Goes through a query's shape once, taking each leaf in turn with its words' terms."""

    def __init__(
        self,
        leaves: list[tuple[BoundLeaf, list[list[BoundTerm]]]],
        columns: dict[str, _Column],
        hit_count: int,
        call: Call,
    ) -> None:
        self._leaves, self._columns = iter(leaves), columns
        self._hit_count, self._call = hit_count, call

    def explain(self, shape: Leaf | Group) -> Explanations:
        self._call.check()
        if isinstance(shape, Leaf):
            return self._leaf(*next(self._leaves))
        if shape.kind == COMBINE:
            return self._combined(shape)
        children = [self.explain(child) for _, _, child in shape.children]
        join = _best if shape.kind == BEST else _sum
        return [join(shape, parts) for parts in zip(*children, strict=True)]

    def _leaf(self, bound: BoundLeaf, choices: list[list[BoundTerm]]) -> Explanations:
        leaf, column = bound.leaf, self._columns[bound.leaf.column]
        parts: list[list[Explanation]] = [[] for _ in column.shapes]
        scores = [0.0] * len(parts)
        for word, terms in zip(bound.words, choices, strict=True):
            for hit, part in _word(bound.opened, column, word, terms).items():
                parts[hit].append(part)
                scores[hit] += part[0]
        needed = len(bound.words) - bound.words.count(GAP) if leaf.needs_all else leaf.minimum
        allowed = self._phrase_hits(bound) if leaf.is_phrase else range(self._hit_count)
        what = f"{'the phrase' if leaf.is_phrase else 'the words'} in {leaf.column}, summed"
        what += "" if leaf.boost == 1 else f", times a boost of {leaf.boost:g}"
        return [
            _make(Explanation, (leaf.boost * scores[hit], what, own))
            if own and len(own) >= needed and hit in allowed
            else None
            for hit, own in enumerate(parts)
        ]

    def _phrase_hits(self, bound: BoundLeaf) -> set[int]:
        texts = self._columns[bound.leaf.column].texts
        phrases = texts.find_phrases(slots_of(bound, self._call), bound.leaf.slop)
        return {bisect_right(texts.firsts, phrase[0]) - 1 for phrase in phrases}

    def _combined(self, group: Group) -> Explanations:
        """BM25F: the fields' length-normalized frequencies add up, and saturate once."""
        fields = [(*next(self._leaves), scale) for _, scale, _ in group.children]
        df = max((term.df for _, (terms,), _ in fields for term in terms), default=0)
        idf = _idf(max(bound.opened.field.row_count for bound, _, _ in fields), df)
        first, boost = fields[0][0], group.boost
        k1 = first.opened.index.k1
        formula = f"{boost:g} * idf * (k1 + 1) * sum / (sum + 1), k1={k1:g}"
        what = f"{first.words[0]!r} over fields: {formula}"
        found: Explanations = []
        for hit in range(self._hit_count):
            shares = (
                _field_share(leaf.column, self._columns[leaf.column], terms, scale, hit)
                for (leaf, _, _), (terms,), scale in fields
            )
            parts = list(filter(None, shares))
            total = sum(part.score for part in parts)
            score = boost * idf.score * (k1 + 1) * total / (total + 1)
            found.append(Explanation(score, what, [idf, *parts]) if parts else None)
        return found


def _field_share(
    name: str, column: _Column, terms: list[BoundTerm], scale: float, hit: int
) -> Explanation | None:
    """A field adds its best term. An edit counts as the lower tf / norm that would score alike."""
    shares = []
    for text, edits, _ in terms:
        if tf := column.frequencies[text].get(hit):
            (norm, facts), factor = _norm(*column.shapes[hit]), EDIT_FACTOR**edits
            how = f"{factor:g} * tf / (norm + {1 - factor:g} * tf)" if edits else "tf / norm"
            share = scale * factor * tf / max(norm + (1 - factor) * tf, 1e-9)
            shares.append(Explanation(share, f"{scale:g} * {how} in {name}, tf={tf}, {facts}"))
    return max(shares, key=lambda share: share.score, default=None)


def _word(
    opened: OpenedText, column: _Column, word: str, terms: list[BoundTerm]
) -> dict[int, Explanation]:
    """A word scores the best of its terms that a hit has."""
    best: dict[int, Explanation] = {}
    for text, edits, df in terms:
        if not (counts := column.frequencies[text]):
            continue
        idf, factor = _idf(opened.field.row_count, df), EDIT_FACTOR**edits
        what = f"{word!r}{'' if text == word else f' as {text!r}'}, the product of"
        for hit, tf in counts.items():
            saturated = _saturated(tf, column.shapes[hit])
            score, parts = idf[0] * saturated[0] * factor, [idf, saturated]
            if edits:
                parts.append(Explanation(factor, f"{EDIT_FACTOR:g} for each edit, edits={edits}"))
            if hit not in best or score > best[hit].score:
                best[hit] = _make(Explanation, (score, what, parts))
    return best


def _idf(rows: int, df: int) -> Explanation:
    return Explanation(math.log(1 + (rows - df + 0.5) / (df + 0.5)), f"idf, df={df}, N={rows}")


@lru_cache(maxsize=4_096)
def _saturated(tf: int, shape: _Shape) -> Explanation:
    norm, facts = _norm(*shape)
    how = f"tf * (k1 + 1) / (tf + norm), tf={tf}, {facts}"
    return Explanation(tf * (shape[2] + 1) / (tf + norm), how)


def _norm(length: int, average: float, k1: float, b: float) -> tuple[float, str]:
    norm = k1 * (1 - b + b * length / average)
    return norm, f"norm={norm:.4g} from len={length}, avglen={average:.4g}, k1={k1:g}, b={b:g}"


def _best(_: Group, parts: tuple[Explanation | None, ...]) -> Explanation | None:
    matched = [part for part in parts if part]
    return (
        Explanation(max(part.score for part in matched), "the best field", matched)
        if matched
        else None
    )


def _sum(group: Group, parts: tuple[Explanation | None, ...]) -> Explanation | None:
    counted, optional = [], 0
    for (role, scale, _), part in zip(group.children, parts, strict=True):
        if role == (MUST_NOT if part else MUST):
            return None
        if part and role == NEGATIVE:
            counted.append(
                Explanation(-scale * max(part.score, 0), f"less {scale:g} times", [part])
            )
        elif part:
            counted.append(part)
            optional += role == SHOULD
    if optional < group.minimum:
        return None
    return Explanation(
        sum(part.score for part in counted), "the sum of the matching clauses", counted
    )
