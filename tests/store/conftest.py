from contextlib import ExitStack

import pytest

from certa_client import connect
from certa_core.store import collection, sweep
from certa_model import limits


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def open_db(folder):
    """Open the test's own folder, as often as it likes. Merges are off unless it asks."""
    with ExitStack() as opened:

        def open_it(location=folder, **options):
            return opened.enter_context(connect(location, **{"background_merges": False} | options))

        yield open_it


@pytest.fixture
def expire_versions(monkeypatch):
    """Return a function after which a superseded version is kept for no time at all."""

    def expire():
        monkeypatch.setattr(limits, "CURSOR_SECONDS", -1)
        monkeypatch.setattr(collection, "_RETENTION_MARGIN_SECONDS", 0)
        monkeypatch.setattr(sweep, "_MARGIN_SECONDS", 0)

    return expire
