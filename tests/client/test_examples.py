import runpy
import shutil
import subprocess

from tests.programs import program


def output_of(script, pytestconfig, capsys):
    runpy.run_path(pytestconfig.rootpath / "examples" / script)["main"]()
    return capsys.readouterr().out


def test_the_product_search_forgives_a_typo(pytestconfig, capsys):
    page = output_of("product_search.py", pytestconfig, capsys)
    assert "<p>3 products</p>" in page
    assert page.count("<li>") == 3
    assert "Electric <mark>kettle</mark>" in page
    assert "category: kitchen (2), outdoors (1)" in page


def test_retrieval_finds_the_passage_and_limits_each_document(pytestconfig, capsys):
    prompt = output_of("retrieval.py", pytestconfig, capsys)
    assert prompt.splitlines()[2].startswith("[shutil.disk_usage]")
    assert prompt.count("\n[shutil.") <= 2


def test_the_node_client_loads_and_searches(pytestconfig, server, tmp_path):
    for part in ("examples/node", "protos"):
        shutil.copytree(pytestconfig.rootpath / part, tmp_path / part)
    folder = tmp_path / "examples/node"
    install = [program("npm"), "install", "--prefer-offline", "--no-audit", "--ignore-scripts"]
    subprocess.run(install, cwd=folder, check=True)
    command = [program("node"), "search.mjs", server.target.removeprefix("grpc://")]
    lines = subprocess.check_output(command, cwd=folder, text=True).splitlines()
    assert lines[0] == "Stored 3 rows"
    assert [line.rpartition(" ")[0] for line in lines[1:]] == ["2 Electric kettle"]
