import numpy as np
import pyarrow as pa
import pytest

from certa_client import Nearest, TextIndex, connect
from tests.server.harness import raw_stub, start_server

BIRDS = [
    {"id": 1, "title": "red kite", "year": 2019, "spot": [0.0, 0.0]},
    {"id": 2, "title": "red barn owl", "year": 2021, "spot": [3.0, 4.0]},
    {"id": 3, "title": "blue kite", "year": 2022, "spot": [1.0, 0.0]},
]


@pytest.fixture
def stub(server):
    with raw_stub(server) as plain:
        yield plain


@pytest.fixture
def birds(remote_db, name):
    return remote_db.create_collection(name, BIRDS, key="id", indexes=[TextIndex("title")])


@pytest.fixture(scope="session")
def cloud_folder(tmp_path_factory):
    """A folder whose collection "cloud" has so many vectors that exact scans of it take a while."""
    folder = tmp_path_factory.mktemp("cloud")
    values = np.random.default_rng(0).random(100_000 * 128, np.float32)
    with connect(folder) as db:
        cloud = db.create_collection(
            "cloud", pa.table({"point": pa.FixedSizeListArray.from_arrays(values, 128)})
        )
        cloud.search(Nearest(values[:128], "point"))
        db.create_collection("birds", BIRDS, key="id", indexes=[TextIndex("title")]).search("kite")
    return folder


@pytest.fixture
def small_server(cloud_folder):
    """A server that two searches fill."""
    with start_server(cloud_folder, max_searches=2) as running:
        yield running
