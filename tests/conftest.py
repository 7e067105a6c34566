"""Fixtures that run one test both embedded and over gRPC. Merges are off, so layouts stay put."""

from itertools import count

import pytest

from certa_client import connect

_numbers = count()


@pytest.fixture(scope="session")
def embedded_db(tmp_path_factory):
    with connect(tmp_path_factory.mktemp("embedded"), background_merges=False) as database:
        yield database


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    from certa_server.server import Server
    from certa_server.settings import Settings

    settings = Settings(
        tmp_path_factory.mktemp("served"),
        listen="127.0.0.1:0",
        metrics="127.0.0.1:0",
        background_merges=False,
        warm_up=False,
    )
    with Server(settings) as running:
        yield running


@pytest.fixture(scope="session")
def remote_db(server):
    with connect(server.target) as database:
        yield database


@pytest.fixture(scope="session", params=["embedded", "remote"])
def db(request):
    return request.getfixturevalue(f"{request.param}_db")


@pytest.fixture
def name():
    """A collection name that no other test uses."""
    return f"collection-{next(_numbers)}"
