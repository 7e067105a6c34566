"""A small shop full of ties, written in overlapping batches, and plain ways to rank it."""

import datetime
import random
from decimal import Decimal

import pyarrow as pa

from certa_client import TextIndex

WORDS = ["red", "blue", "wool", "silk", "scarf", "coat", "long", "warm"]
KEYS = {
    "int": lambda n: n - 200,
    "uint": lambda n: 2**63 + n - 200,
    "text": lambda n: f"é{n * 37 % 1_000}" if n % 2 else f"k{n}",
}
_KEY_TYPES = {"int": pa.int64(), "uint": pa.uint64(), "text": pa.string()}


def open_shop(db, name, key_kind):
    """Return the collection, in three segments with deletions, and its live rows by key."""
    rng = random.Random(7)

    def maybe(value):
        return None if rng.random() < 0.15 else value

    def row(number):
        return {
            "id": KEYS[key_kind](number),
            "title": maybe(" ".join(rng.choices(WORDS, k=rng.randint(1, 2)))),
            "body": " ".join(rng.choices(WORDS, k=rng.randint(1, 5))),
            "brand": maybe(rng.choice(["acme", "acme", "acme", "Bolt", "çile", ""])),
            "stock": maybe(rng.randrange(-3, 150)),
            "weight": maybe(rng.choice([-1.5, 0.0, 0.25, 7.0])),
            "price": maybe(Decimal(rng.randrange(-2, 9)) / 2),
            "added": maybe(datetime.date(2024, 1, rng.randint(1, 9))),
            "sale": maybe(rng.random() < 0.3),
            "tags": maybe(rng.choices(["new", "eco", "gift", None], k=rng.randrange(4))),
            "size": maybe({"cm": rng.randrange(4)}),
            "vector": [float(rng.randrange(4)), float(rng.randrange(4))],
        }

    schema = pa.Table.from_pylist([{**row(0), "id": 0}, *({**row(0), "id": 0} for _ in range(50))])
    schema = schema.schema.set(0, pa.field("id", _KEY_TYPES[key_kind]))
    shop = db.create_collection(name, schema, "id", [TextIndex("title"), TextIndex("body")])
    rows = {}
    for size in (300, 140, 70):
        batch = [row(number) for number in rng.sample(range(400), size)]
        shop.upsert(pa.Table.from_pylist(batch, schema))
        rows |= {item["id"]: item for item in batch}
    gone = rng.sample(sorted(rows), 30)
    shop.delete(pa.array(gone, _KEY_TYPES[key_kind]))
    return shop, {key: item for key, item in rows.items() if key not in gone}


def value(row, column):
    return (row["size"] or {}).get("cm") if column == "size.cm" else row[column]


def pairs(hits):
    return [(row["id"], row.get("_score", row.get("_distance"))) for row in hits]


def every_page(collection, query, k, **options):
    page, found = collection.search(query, k, **options), []
    while page.cursor:
        assert len(found) % k == 0, "only the last page with hits may be short"
        found += pairs(page)
        page = collection.search(query, k, after=page.cursor, **options)
    assert len(page) == 0
    return found
