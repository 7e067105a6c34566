"""Text search by brute force, for ASCII text with no language.

It rounds to float32 at the same steps as the engine, so results can be compared bit for bit.
"""

import math
import re
from collections import Counter
from functools import cache

from numpy import float32 as f32

from certa_model.queries import Bool, Boost, MultiMatch, Phrase

EDIT_FACTOR = 0.7
K1, B = 1.2, 0.75


def words(text):
    return re.findall("[a-z0-9]+", text.lower())


@cache
def edit_distance(left, right):
    if not left or not right:
        return len(left) + len(right)
    options = [
        edit_distance(left[1:], right) + 1,
        edit_distance(left, right[1:]) + 1,
        edit_distance(left[1:], right[1:]) + (left[0] != right[0]),
    ]
    if len(left) > 1 and left[:2] == right[1::-1]:
        options.append(edit_distance(left[2:], right[2:]) + 1)
    return min(options)


class Field:
    def __init__(self, values, k1, b):
        """`values` maps a key to a string, a list of strings or None."""
        lists = {key: [v] if isinstance(v, str) else v or [] for key, v in values.items()}
        self.strings = {key: [words(s or "") for s in strings] for key, strings in lists.items()}
        counts = {key: Counter(w for s in split for w in s) for key, split in self.strings.items()}
        self.counts = {key: count for key, count in counts.items() if count}
        self.df = Counter(word for count in self.counts.values() for word in count)
        self.k1 = k1
        lengths = {key: count.total() for key, count in self.counts.items()}
        average = sum(lengths.values()) / len(lengths) if lengths else 1
        slope, base = f32(k1 * b / average), f32(k1 * (1 - b))
        self.norms = {key: f32(length) * slope + base for key, length in lengths.items()}

    def saturation(self, key, term):
        tf = f32(self.counts[key][term])
        return tf / (tf + self.norms[key])

    def candidates(self, word, is_prefix, query):
        """Return (edits, -df, term) for each term that could stand for the word."""
        most = query.fuzziness
        if most == "auto":
            most = (len(word) >= 3) + (len(word) >= 6)
        found = []
        for term, df in self.df.items():
            if is_prefix and term.startswith(word):
                found.append((int(term != word), -df, term))
            elif term == word:
                found.append((0, -df, term))
            elif most and term.startswith(word[: query.prefix_length]):
                edits = edit_distance(word, term)
                found += [(edits, -df, term)] if edits <= most else []
        return found

    def expand(self, distinct, query):
        lists = [self.candidates(word, is_prefix, query) for word, is_prefix in distinct]
        if not (query.fuzziness or query.prefix):
            return lists
        if query.expansion == "lexicographic":
            kept = []
            for found in lists:
                remaining = query.max_expansions - sum(map(len, kept))
                kept.append(sorted(found, key=lambda candidate: candidate[2])[:remaining])
            return kept
        kept = [sorted(found)[:1] for found in lists]
        others = sorted((c, i) for i, found in enumerate(lists) for c in sorted(found)[1:])
        for candidate, i in others[: max(0, query.max_expansions - sum(map(len, kept)))]:
            kept[i].append(candidate)
        return kept

    def scores(self, query, weighted=True):
        """Return the unboosted score of each matching key."""
        typed = words(query.text)
        typed = [(word, query.prefix and i == len(typed) - 1) for i, word in enumerate(typed)]
        repeats = Counter(typed)
        expansions = dict(zip(repeats, self.expand(list(repeats), query), strict=True))
        df = {word: max((-c[1] for c in found), default=0) for word, found in expansions.items()}
        is_phrase = isinstance(query, Phrase)
        needed = len(typed) if is_phrase or query.operator == "and" else query.minimum_should_match
        scores, matched = {}, Counter()
        for word in sorted(repeats, key=df.get):
            weight = (
                repeats[word] * weight_of(len(self.counts), df[word], self.k1) if weighted else 1
            )
            terms = [
                (term, f32(EDIT_FACTOR**edits * weight)) for edits, _, term in expansions[word]
            ]
            for key, counts in self.counts.items():
                if found := [self.saturation(key, term) * w for term, w in terms if term in counts]:
                    scores[key] = scores.get(key, f32(0)) + max(found)
                    matched[key] += repeats[word]
        scores = {key: score for key, score in scores.items() if matched[key] >= needed}
        if is_phrase:
            slots = [{term for _, _, term in expansions[word]} for word in typed]
            return {key: score for key, score in scores.items() if self.has(key, slots, query.slop)}
        return scores

    def has(self, key, slots, slop):
        def follows(string, slots, spare):
            return not slots or any(
                word in slots[0] and follows(string[skipped + 1 :], slots[1:], spare - skipped)
                for skipped, word in enumerate(string[: spare + 1])
            )

        return any(
            word in slots[0] and follows(string[i + 1 :], slots[1:], slop)
            for string in self.strings[key]
            for i, word in enumerate(string)
        )


def weight_of(row_count, df, k1):
    return math.log(1 + (row_count - df + 0.5) / (df + 0.5)) * (k1 + 1)


class Oracle:
    def __init__(self, rows, key="id", k1=K1, b=B):
        """`rows` are the live rows, as dicts."""
        self.field = cache(lambda name: Field({row[key]: row.get(name) for row in rows}, k1, b))
        self._remembered = {}

    def top(self, query, k=10, allowed=None):
        """Return (key, score) pairs."""
        if repr(query) not in self._remembered:
            self._remembered[repr(query)] = self.scores(query) or {}
        scores = self._remembered[repr(query)].items()
        ranked = sorted((-score, key) for key, score in scores if allowed is None or key in allowed)
        return [(key, float(-negated)) for negated, key in ranked[:k]]

    def scores(self, query):
        """Return the score of every matching key, or None if the query has no word."""
        if isinstance(query, Bool):
            return self._bool(query)
        if isinstance(query, Boost):
            positive, negative = self.scores(query.positive), self.scores(query.negative) or {}
            factor = f32(query.negative_boost)
            return positive and {
                k: s - factor * max(negative.get(k, 0), 0) for k, s in positive.items()
            }
        if not words(query.text):
            return None
        if isinstance(query, MultiMatch) and query.combined:
            return self._combined(query)
        best = {}
        boosts = query.field_boosts if isinstance(query, MultiMatch) else {query.field: 1}
        for name, boost in boosts.items():
            for key, score in self.field(name).scores(query).items():
                best[key] = max(best.get(key, f32(0)), score * f32(boost * query.boost))
        return best

    def _bool(self, query):
        must, should, must_not = (
            [scores for scores in map(self.scores, clauses) if scores is not None]
            for clauses in (query.must, query.should, query.must_not)
        )
        if not (must or should or must_not):
            return None
        return add_up(must, should, must_not, query.minimum_should_match)

    def _combined(self, query):
        typed, clauses = words(query.text), []
        for place, word in enumerate(typed, 1):
            single = MultiMatch(word, [], prefix=query.prefix and place == len(typed))
            single.max_expansions, single.expansion = query.max_expansions, query.expansion
            frequencies, df, row_count = {}, 0, 0
            for name, boost in query.field_boosts.items():
                field = self.field(name)
                (found,) = field.expand([(word, single.prefix)], single)
                df, row_count = (
                    max([df, *(-c[1] for c in found)]),
                    max(row_count, len(field.counts)),
                )
                for key, saturated in field.scores(single, weighted=False).items():
                    frequency = f32(boost) * saturated / (1 - saturated)
                    frequencies[key] = frequencies.get(key, f32(0)) + frequency
            weight = f32(weight_of(row_count, df, field.k1) * float(f32(query.boost)))
            clauses.append({k: weight / (1 + 1 / x) if x else x for k, x in frequencies.items()})
        if query.operator == "and":
            return add_up(clauses, [], [], 0)
        return add_up([], clauses, [], query.minimum_should_match)


def add_up(must, should, must_not, minimum):
    return {
        key: sum((clause[key] for clause in must + should if key in clause), f32(0))
        for key in set().union(*must, *should)
        if all(key in clause for clause in must)
        and sum(key in clause for clause in should) >= minimum
        and not any(key in clause for clause in must_not)
    }


def pairs(hits):
    """Return a search's (key, score) pairs, to compare with `Oracle.top`."""
    return list(zip(hits.keys.tolist(), hits.scores.tolist(), strict=True))
