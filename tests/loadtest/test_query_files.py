import numpy as np
import pytest

from certa_client import Bool, InvalidArgument, Match, MultiMatch, Phrase
from certa_client.loadtest.query_files import read_queries


@pytest.mark.parametrize(
    ("form", "fields", "expected"),
    [
        ("string", [], "café noir"),
        ("or", ["body"], Match("café noir", "body")),
        ("and", ["title", "body"], MultiMatch("café noir", ["title", "body"], "and")),
        ("phrase", ["body"], Phrase("café noir", "body")),
    ],
)
def test_a_text_file_saved_on_windows_gives_a_query_a_line(tmp_path, form, fields, expected):
    (file := tmp_path / "queries.txt").write_bytes("\ufeffcafé noir\r\n\r\ncafé noir".encode())
    assert read_queries([file], form, fields, None) == [expected, expected]


def test_json_lines_hold_strings_and_nested_queries(tmp_path):
    lines = '"+fox"\n{"bool": {"must": [{"match": {"text": "owl", "field": "body"}}]}}\n'
    (file := tmp_path / "queries.JSONL").write_text(lines)
    assert read_queries([file], "string", [], None) == ["+fox", Bool([Match("owl", "body")])]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("q.txt", b"\n \n", "holds no queries"),
        ("q.txt", "fox".encode("utf-16"), "utf-8"),
        ("q.jsonl", b'"fox"\n{"match": ', "line 2: the query is not valid JSON"),
        ("q.jsonl", b'{"match": {"text": "fox"}}', "line 1: match needs 'field'"),
        ("q.jsonl", b"7", "line 1: expected a string"),
        ("q.npy", b"", "q.npy"),
        ("q.npy", b"1,2,3", "q.npy"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, name, content, cause):
    (file := tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidArgument, match=cause) as refusal:
        read_queries([file], "string", [], "v")
    assert name in str(refusal.value)


def test_vectors_need_rows_and_a_column(tmp_path):
    np.save(file := tmp_path / "q.npy", np.ones(4))
    with pytest.raises(InvalidArgument, match="--vector-field"):
        read_queries([file], "string", [], None)
    with pytest.raises(InvalidArgument, match=r"its shape is \(4,\)"):
        read_queries([file], "string", [], "v")
