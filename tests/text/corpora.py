"""Seeded rows and queries that cross the edges of zones, buckets and segments, and often tie."""

import itertools

from certa_client import Bool, Boost, Match, MultiMatch, Phrase, TextIndex

# Neighbours in this list are an edit or two apart, and its order sets how common a word is.
VOCABULARY = [
    "".join(letters) for n in (3, 2, 4, 6) for letters in itertools.product("abc", repeat=n)
][:300]
WEIGHTS = [1 / rank**1.3 for rank in range(1, len(VOCABULARY) + 1)]
FIELDS = ["title", "body", "tags"]


def text(rng, length):
    return " ".join(rng.choices(VOCABULARY, WEIGHTS, k=length))


def row(rng, key):
    length = rng.choice([0, 1, 2, 3, 3, 5, 5, 8, 8, 8, 13, 21] * 8 + [70, 150])
    body = text(rng, length)
    if rng.random() < 0.004:
        body += f" {rng.choice(VOCABULARY[:12])}" * rng.randint(250, 300)
    return {
        "id": key,
        "title": text(rng, rng.randint(0, 3)) if rng.random() < 0.9 else None,
        "body": body,
        "tags": [text(rng, rng.randint(0, 3)) for _ in range(rng.randint(0, 3))],
        "lot": rng.randrange(1000),
    }


def rows(rng, count):
    return [row(rng, key) for key in rng.sample(range(-count, 3 * count), count)]


def load(db, name, batches, **options):
    indexes = [TextIndex(field, **options) for field in FIELDS]
    collection = db.create_collection(name, batches[0], key="id", indexes=indexes)
    for batch in batches[1:]:
        collection.upsert(batch)
    return collection


def query_text(rng, longest=5):
    pools = [VOCABULARY[:4], VOCABULARY[:30], [*VOCABULARY, "absent"]]
    return " ".join(rng.choice(rng.choice(pools)) for _ in range(rng.randint(1, longest)))


def expansion_options(rng):
    return {
        "fuzziness": rng.choice([0, 1, 2, "auto"]),
        "prefix": rng.random() < 0.3,
        "prefix_length": rng.choice([0, 0, 1, 3]),
        "max_expansions": rng.choice([1, 3, 10, 50]),
        "expansion": rng.choice(["closest", "lexicographic"]),
    }


def word_query(rng, kinds=("or", "and", "phrase", "multi"), fuzzy=0.15):
    kind, field = rng.choice(kinds), rng.choice([*FIELDS, "body", "body"])
    options = expansion_options(rng) if rng.random() < fuzzy else {}
    options["boost"] = rng.choice([1, 1, 1, 0.3, 7, 0])
    if kind == "phrase":
        return Phrase(query_text(rng, 3), field, slop=rng.choice([0, 0, 0, 1, 4]), **options)
    if kind == "and":
        return Match(query_text(rng, 4), field, operator="and", **options)
    options["minimum_should_match"] = rng.choice([1, 1, 1, 1, 2, 3])
    if kind == "or":
        return Match(query_text(rng, rng.choice([5, 5, 40])), field, **options)
    boosts = {name: rng.choice([1, 2.5, 0.5, 0]) for name in rng.sample(FIELDS, rng.randint(1, 3))}
    if kind == "combined":
        options |= {"combined": True, "fuzziness": 0}
    return MultiMatch(query_text(rng, 3), boosts, operator=rng.choice(["or", "and"]), **options)


def nested_query(rng, depth=2):
    def clauses(*counts):
        return [nested_query(rng, rng.randrange(depth)) for _ in range(rng.choice(counts))]

    if depth == 0:
        if rng.random() < 0.05:
            return Match("?!", "body")
        return word_query(rng, ("or", "or", "and", "phrase", "multi", "combined"), fuzzy=0.05)
    if rng.random() < 0.2:
        return Boost(*clauses(2), negative_boost=rng.choice([0, 0.5, 3]))
    minimum = rng.choice([0, 0, 0, 1, 2])
    return Bool(clauses(0, 0, 1, 2), clauses(0, 1, 2, 3), clauses(0, 0, 1), minimum)
