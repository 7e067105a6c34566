"""A small Arrow message cannot make the server hold a huge table."""

import numpy as np
import pyarrow as pa
import pytest

from certa.codec.arrow import write_ipc
from certa.codec.expansion import read_bounded_ipc
from certa.v1 import service_pb2 as wire
from certa_client import ResourceExhausted
from certa_model import limits
from tests.server.harness import refused

ROWS, TEXT = 1_000, "x" * 1_000
ZEROS = np.zeros(ROWS, np.int32)
REPEATED = pa.DictionaryArray.from_arrays(ZEROS, [TEXT, "unused" * 1_000])
VIEW = pa.array([TEXT], pa.string_view())
# Each stands for a million bytes.
SHARING = {
    "dictionary": REPEATED,
    "runs": pa.RunEndEncodedArray.from_arrays([ROWS], [TEXT]),
    "runs of numbers": pa.RunEndEncodedArray.from_arrays([125_000], [1.5]),
    "views": pa.Array.from_buffers(
        VIEW.type,
        ROWS,
        [None, pa.py_buffer(VIEW.buffers()[1].to_pybytes()[:16] * ROWS), VIEW.buffers()[2]],
    ),
    "list views": pa.ListViewArray.from_arrays(ZEROS, ZEROS + 1, [TEXT]),
    "in a list": pa.ListArray.from_arrays([0, 1, ROWS], REPEATED),
    "in a fixed list": pa.FixedSizeListArray.from_arrays(REPEATED, 10),
    "in a struct": pa.StructArray.from_arrays([REPEATED], ["text"]),
    "in a map": pa.MapArray.from_arrays([0, ROWS], pa.array(ZEROS, pa.int8()), REPEATED),
    "nulls in a list": pa.LargeListArray.from_arrays([0, 8_000_000], pa.nulls(8_000_000)),
}


def create(stub, name, data):
    request = wire.CreateCollectionRequest(collection=name, rows={"arrow": data}, commit=True)
    return list(stub.CreateCollection(iter([request])))


@pytest.mark.parametrize("column", SHARING.values(), ids=SHARING)
def test_shared_values_count_each_time_that_they_are_used(column, monkeypatch):
    table = pa.table({"column": column})
    data = write_ipc(table)
    assert len(data) < 50_000
    monkeypatch.setattr(limits, "MAX_MESSAGE_BYTES", 1_010_000)
    assert read_bounded_ipc(data).equals(table)
    monkeypatch.setattr(limits, "MAX_MESSAGE_BYTES", 990_000)
    with pytest.raises(ResourceExhausted, match="limit is 990,000"):
        read_bounded_ipc(data)


def test_the_server_refuses_rows_that_would_expand_past_the_limit(stub, name):
    column = pa.DictionaryArray.from_arrays(np.zeros(300, np.int32), ["x" * 2**20])
    with refused("RESOURCE_EXHAUSTED", "written out"):
        create(stub, name, write_ipc(pa.table({"text": column})))


@pytest.mark.parametrize("codec", ["lz4", "zstd"])
@pytest.mark.parametrize("version", [pa.ipc.MetadataVersion.V4, pa.ipc.MetadataVersion.V5])
@pytest.mark.parametrize("column", [ZEROS, REPEATED], ids=["plain", "dictionary"])
def test_compressed_arrow_is_refused(stub, name, codec, version, column):
    table, sink = pa.table({"column": column}), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=codec, metadata_version=version)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write(table)
    # The schema and the first message that has a body, which may be a dictionary alone.
    schema, first, *_ = pa.ipc.MessageReader.open_stream(sink.getvalue())
    with refused("INVALID_ARGUMENT", "compressed Arrow"):
        create(stub, name, schema.serialize().to_pybytes() + first.serialize().to_pybytes())
