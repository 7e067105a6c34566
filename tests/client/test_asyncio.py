import asyncio
import threading
from itertools import count

import pyarrow as pa
import pytest

from certa_client import Collection, Database, NotFound, TextIndex, aio


@pytest.fixture(params=["embedded", "remote"])
def target(request, tmp_path):
    return tmp_path if request.param == "embedded" else request.getfixturevalue("server").target


@pytest.mark.parametrize(
    ("blocking", "awaited"), [(Database, aio.AsyncDatabase), (Collection, aio.AsyncCollection)]
)
def test_it_has_every_call(blocking, awaited):
    def calls(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert calls(awaited) == calls(blocking)


def test_calls_run_side_by_side(target, name):
    async def run():
        async with await aio.connect(target) as db:
            rows = {"id": [1, 2], "text": ["slate", "clay"]}
            roofs = await db.create_collection(name, rows, "id", [TextIndex("text")])
            found = await asyncio.gather(roofs.search("clay"), roofs.search("slate"))
            assert [hits.keys.tolist() for hits in found] == [[2], [1]]
            assert (await (await roofs.scan()).read_all()).to_pydict() == rows
            with pytest.raises(NotFound):
                await db.collection("absent")

    asyncio.run(run())


def test_cancelling_a_task_stops_its_write(target, name):
    started = threading.Event()

    def endless_rows():
        for key in count():
            started.set()
            yield pa.record_batch({"id": range(key * 10_000, (key + 1) * 10_000)})

    async def cancel_a_load():
        db = await aio.connect(target)
        load = asyncio.create_task(db.create_collection(name, endless_rows(), "id"))
        await asyncio.to_thread(started.wait)
        load.cancel()
        return db

    # This returns only once the load's thread has ended.
    db = asyncio.run(cancel_a_load())
    assert name not in asyncio.run(db.list_collections())
    asyncio.run(db.close())
