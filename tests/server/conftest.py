import pyarrow as pa
import pytest

from certa_client import TextIndex, connect
from tests.server.harness import raw_stub, start_server

BIRDS = [
    {"id": 1, "title": "red kite", "year": 2019, "spot": [0.0, 0.0]},
    {"id": 2, "title": "red barn owl", "year": 2021, "spot": [3.0, 4.0]},
    {"id": 3, "title": "blue kite", "year": 2022, "spot": [1.0, 0.0]},
]
DRONE_PHRASE = "a b a b b"


@pytest.fixture
def stub(server):
    with raw_stub(server) as plain:
        yield plain


@pytest.fixture
def birds(remote_db, name):
    return remote_db.create_collection(name, BIRDS, key="id", indexes=[TextIndex("title")])


@pytest.fixture(scope="session")
def drone_folder(tmp_path_factory):
    """A folder with "birds", and with "drone", whose rows are all a near miss for DRONE_PHRASE."""
    folder = tmp_path_factory.mktemp("drone")
    with connect(folder) as db:
        rows = pa.table({"text": ["a b " * 100] * 10_000})
        db.create_collection("drone", rows, indexes=[TextIndex("text")])
        db.create_collection("birds", BIRDS, key="id", indexes=[TextIndex("title")]).search("kite")
    return folder


@pytest.fixture
def small_server(drone_folder):
    """A server that two searches fill."""
    with start_server(drone_folder, max_searches=2) as running:
        yield running
