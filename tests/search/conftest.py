import pytest

from tests.search.shop import open_shop

_LAYOUTS = [("embedded", "int"), ("embedded", "uint"), ("remote", "text")]


@pytest.fixture(scope="session", params=_LAYOUTS, ids="-".join)
def stocked(request):
    mode, key_kind = request.param
    return open_shop(request.getfixturevalue(f"{mode}_db"), f"shop-{key_kind}", key_kind)
