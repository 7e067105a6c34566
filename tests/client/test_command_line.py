import json
import re
import shlex
import socket
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from certa_client.cli import main

PRODUCTS = """\
ID,title,shop,price
1,Copper kettle,north,40
2,Electric kettle,south,25
3,Kettle,north,10
4,Tin tray \x1b[2J\x9b [red],south,5
"""


def invoke(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def lines(output):
    return [json.loads(line) for line in output.splitlines()]


@pytest.fixture(params=["embedded", "remote"])
def target(request):
    return "data" if request.param == "embedded" else request.getfixturevalue("server").target


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop.csv").write_text(PRODUCTS, encoding="utf-8")
    np.save("shop.npy", np.float32([[1, 0], [0, 1], [3, 4], [5, 5]]))


@pytest.fixture
def certa(target, name, files):
    """Run a command on this test's collection."""

    def run(line, status=0):
        command, *rest = shlex.split(line)
        return invoke(command, name, *rest, "--target", target, status=status)

    return run


@pytest.fixture
def loaded(certa):
    certa("load shop.csv shop.npy --key id --text title:english --vector place:l2:quantizer=none")


def test_load_does_not_take_its_first_file_for_the_name(files):
    message = invoke("load", "shop.csv", "shop.npy", "--target", "data", status=2)
    assert "shop.csv is a file" in message


def test_load_says_which_columns_it_indexed(certa):
    assert "Indexed: title (text), shop (text)" in certa("load shop.csv --key id")
    assert "It now has 4 rows" in certa("load shop.csv --key id --text title")
    assert "create-index" in certa("load shop.csv --text title:english", status=1)
    assert "exists with the key 'id'" in certa("load shop.csv --key title", status=1)


def test_load_says_when_rows_share_a_key(certa):
    assert "that leaves 2 rows" in certa("load shop.csv --key shop")


def test_each_search_flag_reaches_the_engine(certa, loaded):
    demote = {
        "boost": {"positive": "kettle", "negative": {"match": {"text": "copper", "field": "title"}}}
    }
    expected = {
        "kettles -k 2": [3, 1],
        "'kettle -copper'": [3, 2],
        "'copper kettle' --field title^2 --operator and": [1],
        "ketle --fuzziness 1": [3, 1, 2],
        "cop --prefix": [1],
        "--where 'shop = :shop AND price > :least' --param shop=north --param least=10": [1],
        "kettle --sort price --descending": [1, 2, 3],
        "kettle --group-by shop": [3, 2],
        "--vector [0,1] --exact --max-distance 2.5": [2, 1],
        "tray --vector [5,5] --fusion weighted -k 1": [4],
        f"--query-json '{json.dumps(demote)}'": [3, 2, 1],
    }
    found = {
        flags: [hit["id"] for hit in lines(certa(f"search {flags} --json"))] for flags in expected
    }
    assert found == expected


def test_json_has_a_line_per_hit_and_then_what_was_asked_for(certa, loaded):
    [hit] = lines(certa("search copper --select price --json"))
    assert list(hit) == ["id", "price", "_score"]
    hit, summary = lines(certa("search kettle -k 1 --json --total --facet shop --cursor"))
    assert summary["_total"] == 3
    assert summary["_facets"]["shop"][0] == {"value": "north", "count": 2}
    hit, summary = lines(
        certa(f"search kettle -k 1 --json --highlight title --explain --after {summary['_cursor']}")
    )
    assert hit["_highlights"] == {"title": [{"start": 7, "end": 13, "element": 0}]}
    assert hit["_explanation"]["score"] == hit["_score"]


def test_control_characters_never_reach_the_terminal(certa, loaded):
    table, line = certa("search tray --facet title --explain"), certa("search tray --json")
    assert r"Tin tray \x1b[2J\x9b [red]" in table
    assert not {"\x1b", "\x9b"} & set(table + line)
    assert json.loads(line)["title"] == "Tin tray \x1b[2J\x9b [red]"


def test_rows_and_indexes_can_be_changed(certa, loaded, tmp_path):
    (tmp_path / "prices.jsonl").write_text('{"id": 1, "price": 45}\n')
    certa("load prices.jsonl --update")
    assert lines(certa("get 1 9 --select price --json")) == [{"id": 1, "price": 45}]
    assert certa("delete 2 9") == certa("delete --where 'price < 10'") == "Deleted 1 row.\n"
    certa("create-index --text shop")
    certa("drop-index title")
    assert certa("count north") == "2\n"
    assert lines(certa("scan --select ''")) == [{"id": 1}, {"id": 3}]
    assert "2 rows in 1 segment" in certa("optimize")
    assert "vector<float>[2]" in certa("describe")
    [description] = lines(certa("describe --json"))
    assert {one["index"]["column"] for one in description["indexes"]} == {"shop", "place"}
    certa("drop", status=1)
    certa("drop --yes")
    certa("count", status=1)


def test_embedding_and_hybrid_search_need_no_more_flags(certa):
    certa("load shop.csv --key id --embed title")
    assert lines(certa("search 'plug-in appliance' --semantic --json"))[0]["id"] == 2
    assert lines(certa("search 'copper pot' --hybrid --json"))[0]["id"] == 1


def test_mistakes_get_a_message_and_a_status(certa, loaded, target, name):
    assert "did you mean 'title'" in certa("search kettle --select titel", status=1)
    assert f"did you mean '{name}'" in invoke("count", f"{name}x", "--target", target, status=1)
    assert "did you mean 'search'" in invoke("serch", status=2)
    assert "no folder" in invoke("count", name, "--target", "absent", status=1)
    assert "--vector" in certa("search kettle --exact", status=2)
    assert "--embed" in certa("search kettle --hybrid", status=1)
    assert "needs 'field'" in certa("""search --query-json '{"match": {"text": "a"}}'""", status=1)
    assert "there is no file" in certa("load absent.csv", status=1)


def test_backup_restore_alias_and_check(files, tmp_path):
    invoke("load", "shop", "shop.csv", "--target", "data")
    assert invoke("alias", "live", "shop", "--target", "data") == "live -> shop\n"
    invoke("backup", "copy", "--target", "data")
    invoke("restore", "copy", "--target", "again")
    assert invoke("list", "--target", "again") == "shop\n"
    assert invoke("count", "live", "kettle", "--target", "again") == "3\n"
    assert "sound" in invoke("check", "--target", "again")
    for path in (tmp_path / "again").rglob("*"):
        if path.is_file() and b"Copper" in (content := path.read_bytes()):
            path.write_bytes(content.replace(b"Copper", b"Capper"))
    invoke("check", "--target", "again", status=1)


def test_every_command_has_help():
    overview = invoke("--help")
    for command in main.list_commands(None):
        assert command in overview
        assert f"Usage: certa {command}" in invoke(command, "--help")


@pytest.mark.parametrize(
    ("line", "says", "needs"),
    [
        ("search kettle", "3 hits", set()),
        ("get 1", "1 row", set()),
        ("delete 1", "Deleted 1 row", set()),
        ("load shop.csv", "Loaded 4 rows", {"duckdb"}),
    ],
)
def test_a_remote_command_imports_nothing_slow(server, name, files, line, says, needs):
    invoke("load", name, "shop.csv", "--key", "id", "--target", server.target)
    command, *rest = line.split()
    python = [sys.executable, "-X", "importtime", "-m", "certa_client"]
    done = subprocess.run(
        [*python, command, name, *rest, "--target", server.target], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert says in done.stdout
    assert "grpc" in imported
    assert imported & {"numba", "pandas.core", "duckdb", "sqlglot", "certa_server"} == needs


@pytest.mark.parametrize("version", [(3, 14), (3, 15)])
@pytest.mark.parametrize(
    ("line", "extra"),
    [
        ("load shop shop.csv --embed title --target data", "embed"),
        ("serve data --ray auto", "ray"),
    ],
)
def test_a_missing_extra_says_how_to_get_it(files, version, line, extra):
    program = f"""
import sys, types
import certa_model.optional, certa_client.__main__
sys.modules.update(onnxruntime=None, ray=None)
certa_model.optional.sys = types.SimpleNamespace(version_info={version}, meta_path=[])
certa_client.__main__.run()
"""
    command = [sys.executable, "-c", program, *line.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert f"pip install '.[{extra}]'" in done.stderr
    assert ("no build for Python 3.15" in done.stderr) == (version == (3, 15))


def test_the_demo_moves_off_a_busy_port():
    from certa_client.cli.demo import _free_port

    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert _free_port(port) != port
    assert _free_port(port) == port


def test_the_demo_shows_hits_for_every_kind_of_query(files):
    output = invoke("demo")
    assert output.count("_score") + output.count("_distance") == output.count("Certificate:") == 10
    assert "wand_exactness_certificate_attempts_total" in output
    tables = re.findall(r"^name .*?(?=^Certificate:)", output, re.DOTALL | re.MULTILINE)
    assert len(tables) == 10
    for lines in map(str.splitlines, tables):
        assert len(lines) <= 2 + 3
        assert max(map(len, lines)) <= 100
