import inspect

import pytest

import certa_client
from certa_client import aio

PUBLIC = [getattr(certa_client, name) for name in certa_client.__all__]
PUBLIC += [aio.AsyncDatabase, aio.AsyncCollection, aio.AsyncBatches]


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_notebooks_can_show_every_signature(public):
    """`inspect.signature` evaluates annotations, and some name libraries that are not imported."""
    methods = [method for _, method in inspect.getmembers(public, inspect.isfunction)]
    for function in [public] if inspect.isfunction(public) else methods:
        assert str(inspect.signature(function)).startswith("(")
