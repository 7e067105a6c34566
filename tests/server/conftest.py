import pyarrow as pa
import pytest

from certa_client import TextIndex, connect
from tests.server.harness import raw_stub, start_server

BIRDS = pa.table(
    {
        "id": [1, 2, 3],
        "title": ["red kite", "red barn owl", "blue kite"],
        "year": [2019, 2021, 2022],
        "spot": pa.array([[0, 0], [3, 4], [1, 0]], pa.list_(pa.float64(), 2)),
    }
)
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
