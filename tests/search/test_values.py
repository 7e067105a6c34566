import subprocess
import sys

import pyarrow as pa
import pytest

from certa_model.values import as_dicts, python_values

UNFIT = [
    (pa.date32(), 2_932_897, "+10000-01-01"),
    (pa.date32(), -719_163, "0000-12-31"),
    (pa.date32(), -(2**31), "-5877641-06-23"),
    (pa.date64(), 2_932_897 * 86_400_000, "+10000-01-01"),
    (pa.timestamp("s"), 253_402_300_800, "+10000-01-01T00:00:00"),
    (pa.timestamp("s"), -(2**63), "-292277022657-01-27T08:29:52"),
    (pa.timestamp("us", "UTC"), 2**63 - 1, "+294247-01-10T04:00:54.775807Z"),
    (pa.timestamp("s", "+09:00"), 253_402_300_799, "9999-12-31T23:59:59Z"),
    (pa.timestamp("ms", "Mars/Olympus"), 1_500, "1970-01-01T00:00:01.500Z"),
    (pa.duration("s"), -(2**62), "-PT4611686018427387904S"),
    (pa.duration("ms"), 2**62, "PT4611686018427387.904S"),
]


@pytest.mark.parametrize(("kind", "count", "text"), UNFIT, ids=str)
def test_a_value_that_python_cannot_hold_becomes_text_at_any_depth(kind, count, text):
    values = pa.array([count, None], kind)
    assert python_values(values) == [text, None]
    nested = {
        "list": pa.LargeListArray.from_arrays([0, 2], values),
        "struct": pa.StructArray.from_arrays([values[:1], pa.array([7])], ["a", "b"]),
        "map": pa.MapArray.from_arrays([0, 2], pa.array(["a", "b"]), values),
    }
    assert as_dicts(pa.table(nested)) == [
        {"list": [text, None], "struct": {"a": text, "b": 7}, "map": [("a", text), ("b", None)]}
    ]


def test_only_timestamps_keep_nanoseconds_without_pandas(tmp_path):
    (tmp_path / "pandas.py").write_text("raise ImportError")
    program = """
import pyarrow as pa
from certa_model.values import python_values
for kind in pa.timestamp("ns"), pa.time64("ns"), pa.duration("ns"):
    print(python_values(pa.LargeListArray.from_arrays([0, 1], pa.array([1_001], kind)))[0][0])
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=tmp_path)
    assert output.splitlines() == [
        "1970-01-01 00:00:00.000001001",
        "00:00:00.000001",
        "0:00:00.000001",
    ]
