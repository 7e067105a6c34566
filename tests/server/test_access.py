"""API keys, TLS, and the refusal to face a network with neither."""

import json

import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc

from certa.v1 import service_pb2 as wire
from certa_client import (
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    Unauthenticated,
    Unavailable,
    connect,
)
from certa_server.access import Keyring
from certa_server.settings import Settings
from certa_server.tally import SERVICE
from tests.server.harness import ServerProcess, raw_channel, raw_stub, refused, start_server

ADMIN, READER, TENANT = "admin-" + "a" * 16, "reader-" + "b" * 16, "tenant-" + "c" * 16
KEYS = f"""
[[keys]]
key = "{ADMIN}"
access = "read-write"

[[keys]]
key = "{READER}"
access = "read-only"

[[keys]]
key = "{TENANT}"
access = "read-write"
collections = ["mine", "my-alias", "payrol"]
"""
READS = {"Search", "BatchSearch", "StreamSearch", "CountRows", "GetRows", "ScanRows"} | {
    "GetCollection",
    "ListCollections",
    "ListAliases",
    "GetServer",
}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    # As Notepad saves it.
    (folder / "keys.toml").write_text(KEYS, "utf-8-sig", newline="\r\n")
    with start_server(folder / "data", api_keys=folder / "keys.toml") as server:
        with connect(server.target, api_key=ADMIN) as db:
            for name in ("mine", "payroll"):
                db.create_collection(name, [{"id": 1}, {"id": 2}], key="id")
            db.set_alias("salaries", "payroll")
        yield server


def call(server, method, key, **fields):
    """Make any RPC with one message, and read all that comes back."""
    request = getattr(wire, method.input_type.name)(**fields).SerializeToString()
    metadata = key and [("authorization", f"Bearer {key}")]
    with raw_channel(server) as channel:
        rpc = channel.stream_stream(f"/{SERVICE.full_name}/{method.name}")
        return list(rpc(iter([request]), metadata=metadata))


@pytest.mark.parametrize("method", list(SERVICE.methods), ids=lambda method: method.name)
def test_every_rpc_checks_the_key(guarded, method):
    for key in (None, "wrong-" + ADMIN):
        with refused("UNAUTHENTICATED"):
            call(guarded, method, key)
    if method.name not in READS:
        with refused("PERMISSION_DENIED", "read-only"):
            call(guarded, method, READER)
    if method.name == "StreamSearch":
        [reply] = call(guarded, method, TENANT, collection="payroll")
        assert wire.StreamSearchResponse.FromString(reply).error.code == "PERMISSION_DENIED"
    elif "collection" in method.input_type.fields_by_name:
        with refused("PERMISSION_DENIED", "does not cover"):
            call(guarded, method, TENANT, collection="payroll")


def test_a_read_only_key_reads(guarded):
    with connect(guarded.target, api_key=READER) as db:
        assert db.collection("payroll").search().keys.tolist() == [1, 2]
    with connect(guarded.target) as db, pytest.raises(Unauthenticated, match="api_key="):
        db.list_collections()


def test_a_limited_key_learns_nothing_of_other_collections(guarded):
    with connect(guarded.target, api_key=TENANT) as db:
        assert (db.list_collections(), db.list_aliases()) == (["mine"], {})
        with pytest.raises(NotFound) as caught:
            db.collection("payrol")
        assert "payroll" not in str(caught.value)


def test_a_limited_key_cannot_widen_itself_with_an_alias_or_a_cursor(guarded):
    with connect(guarded.target, api_key=ADMIN) as db:
        cursor = db.collection("payroll").search(k=1).cursor
    with connect(guarded.target, api_key=TENANT) as db:
        for alias, target in (("my-alias", "payroll"), ("salaries", "mine")):
            with pytest.raises(PermissionDenied):
                db.set_alias(alias, target)
        with pytest.raises(PermissionDenied):
            db.drop_alias("salaries")
        with pytest.raises(InvalidArgument):
            db.collection("mine").search(k=1, after=cursor)
        db.set_alias("my-alias", "mine")
        db.drop_alias("my-alias")


def test_a_limited_key_cannot_keep_the_target_of_an_alias_that_it_was_lent(guarded):
    with connect(guarded.target, api_key=ADMIN) as admin:
        admin.set_alias("payrol", "payroll")
        with connect(guarded.target, api_key=TENANT) as db:
            assert db.collection("payrol").count() == 2
            with pytest.raises(PermissionDenied, match="target of 'payrol'"):
                db.set_alias("my-alias", "payrol")
        admin.drop_alias("payrol")


def test_a_refused_drop_does_not_name_the_alias_of_another(guarded):
    with connect(guarded.target, api_key=ADMIN) as admin:
        admin.set_alias("audit", "mine")
        with connect(guarded.target, api_key=TENANT) as db:
            with pytest.raises(FailedPrecondition, match=r"^an alias that the API key does not"):
                db.drop_collection("mine")
            assert db.collection("mine").count() == 2
        admin.drop_alias("audit")


def test_health_needs_no_key(guarded):
    with raw_channel(guarded) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert reply.status == reply.SERVING


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no \\[\\[keys"),
        ("[[keys]\n", "cannot read"),
        (KEYS.replace(ADMIN, "short"), "key 1 .* 16 to 512"),
        (KEYS.replace("read-only", "read"), "key 2 .*access"),
        (KEYS.replace("collections", "collection"), "key 3 .* may have only"),
        (KEYS.replace(READER, ADMIN), "key 2 .* repeat"),
    ],
)
def test_a_faulty_key_file_is_refused_without_showing_a_key(tmp_path, text, cause):
    (tmp_path / "keys.toml").write_text(text)
    with pytest.raises(InvalidArgument, match=cause) as caught:
        Keyring(tmp_path / "keys.toml")
    assert not any(key in str(caught.value) for key in (ADMIN, READER, TENANT))


@pytest.mark.parametrize("listen", ["0.0.0.0:50051", "[::]:50051", "search.example:50051"])
def test_listening_beyond_loopback_needs_keys_or_consent(tmp_path, listen):
    with pytest.raises(InvalidArgument, match="--allow-anonymous"):
        Settings(tmp_path, listen=listen)
    assert Settings(tmp_path, listen=listen, allow_anonymous=True).listen == listen
    assert Settings(tmp_path, listen=listen, api_keys=tmp_path / "keys.toml").listen == listen


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pems")
    authority, stranger = trustme.CA(), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca")
    stranger.cert_pem.write_to_path(folder / "stranger-ca")
    for name, issuer in (("server", authority), ("client", authority), ("stranger", stranger)):
        issued = issuer.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(folder / name)
        issued.private_key_pem.write_to_path(folder / f"{name}-key")
    return folder


def reaches(target, **options):
    with connect(target, **options) as db:
        try:
            return db.list_collections() == []
        except Unavailable:
            return False


def test_tls_serves_only_clients_that_trust_it(tmp_path, pems):
    with start_server(tmp_path, tls_cert=pems / "server", tls_key=pems / "server-key") as server:
        assert reaches(server.target, ca_file=pems / "ca")
        assert not reaches(server.target, ca_file=pems / "stranger-ca")
        with raw_stub(server) as stub, refused("UNAVAILABLE"):
            stub.ListCollections(wire.ListCollectionsRequest())


def test_a_failed_handshake_leaves_the_log_all_json(tmp_path, pems):
    flags = "--tls-cert", pems / "server", "--tls-key", pems / "server-key"
    with ServerProcess(tmp_path / "data", *flags) as server:
        assert not reaches(server.target, ca_file=pems / "stranger-ca")
    assert all(json.loads(line)["event"] for line in server.log_text().splitlines())


def test_mutual_tls_serves_only_clients_that_it_trusts(tmp_path, pems):
    tls = {"tls_cert": pems / "server", "tls_key": pems / "server-key"}
    with start_server(tmp_path, tls_client_ca=pems / "ca", **tls) as server:
        assert not reaches(server.target, ca_file=pems / "ca")
        for name, admitted in (("client", True), ("stranger", False)):
            identity = {"cert_file": pems / name, "key_file": pems / f"{name}-key"}
            assert reaches(server.target, ca_file=pems / "ca", **identity) == admitted


def test_a_key_that_does_not_fit_its_certificate_is_named(tmp_path, pems):
    with pytest.raises(InvalidArgument, match="client-key"):
        start_server(tmp_path, tls_cert=pems / "server", tls_key=pems / "client-key")
