"""Clients that share no code with Certa: grpcurl through reflection, Node through the protos."""

import json
import os
import shutil
import subprocess

from tests.programs import program
from tests.server.harness import ROOT


def run(*command, **options):
    direct = os.environ | {"no_proxy": "127.0.0.1"}
    return subprocess.check_output(command, text=True, env=direct, **options)


def test_grpcurl_creates_and_searches_a_collection(server, name):
    grpcurl, address = program("grpcurl"), server.target.removeprefix("grpc://")

    def call(method, **request):
        return json.loads(run(grpcurl, "-plaintext", "-d", json.dumps(request), address, method))

    assert "certa.v1.CertaService" in run(grpcurl, "-plaintext", address, "list").split()
    assert call("grpc.health.v1.Health/Check") == {"status": "SERVING"}
    row = {"id": {"intValue": "9007199254740993"}, "title": {"stringValue": "red kite"}}
    call(
        "certa.v1.CertaService/CreateCollection",
        collection=name,
        key="id",
        indexes=[{"text": {"column": "title"}}],
        rows={"values": [{"fields": row}]},
        commit=True,
    )
    query = {"match": {"text": "kiet", "field": "title", "fuzziness": "FUZZINESS_ONE"}}
    [hit] = call("certa.v1.CertaService/Search", collection=name, query=query)["result"]["hits"]
    # Versions of grpcurl spell field names differently, so only the values are compared.
    assert [*hit["key"].values(), *hit["fields"]["title"].values()] == [
        "9007199254740993",
        "red kite",
    ]


def test_node_creates_and_searches_a_collection(server, name, tmp_path):
    node, npm = program("node"), program("npm")
    project = shutil.copytree(ROOT / "tests/server/node", tmp_path / "node")
    quietly = "--silent", "--no-audit", "--no-fund", "--no-update-notifier"
    subprocess.run(
        [npm, "install", "--ignore-scripts", "--prefer-offline", *quietly], cwd=project, check=True
    )
    address = server.target.removeprefix("grpc://")
    assert json.loads(run(node, "client.mjs", ROOT / "protos", address, name, cwd=project)) == {
        "rowCount": "2",
        "keys": [["9007199254740993"], ["2", "9007199254740993"], ["2"]],
        "refusal": "NOT_FOUND",
    }
