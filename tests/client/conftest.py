import pytest

from certa_client import TextIndex, VectorIndex

PRODUCTS = [
    {"id": 1, "title": "Copper kettle", "shop": "north", "price": 40, "place": [1.0, 0.0]},
    {"id": 2, "title": "Electric kettle <b>&", "shop": "south", "price": 25, "place": [0.0, 1.0]},
    {"id": 3, "title": "Kettle", "shop": "north", "price": 10, "place": [3.0, 4.0]},
    {
        "id": 4,
        "title": "Tin tray \x1b[2J\x9b [red]",
        "shop": "south",
        "price": 5,
        "place": [5.0, 5.0],
    },
]


@pytest.fixture
def shop(db, name):
    return db.create_collection(name, PRODUCTS, "id", [TextIndex("title"), VectorIndex("place")])
