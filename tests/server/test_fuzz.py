"""Seeded nonsense gets answers and refusals, never an internal error or a crash."""

import os
import random
import zlib
from collections import Counter

import grpc
import pytest
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

from certa.codec.arrow import write_ipc
from certa_client import CertaError, Hybrid, Nearest, TextIndex, connect
from certa_server.tally import SERVICE
from tests.server.conftest import BIRDS
from tests.server.harness import raw_channel, start_server

SEEDS = range(int(os.environ.get("CERTA_FUZZ_SEEDS", "1")))
FAIR = {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "ALREADY_EXISTS", "FAILED_PRECONDITION"}
COLUMNS = ["title", "year", "spot", "id"]
ODD_TEXT = ["", " ", "\0", "é", "图书馆", "🦉", "_score", "../a", "%s", "x" * 300]
SEARCH_WORDS = ["red", "kite", "owl", "title:", "year:", *'"+-~*:()\\ ', "~2", "AND", *ODD_TEXT]
SQL_WORDS = [
    *COLUMNS,
    *["=", "!=", "<", ">=", "AND", "OR", "NOT", "IN", "(", ")", ",", "IS", "NULL", "LIKE", "+"],
    *["BETWEEN", "'red%'", "'", '"', "2020", "-1", "1e999", "0.5", "9" * 30, "TRUE", ":a", "[1]"],
    *["DATE '2024-03-10'", "CAST(year AS TEXT)", "lower(title)", "SELECT 1", ";", "--", "/", "0"],
]
TYPES = ["int64", "string", "float", "null", "list<float>", "fixed_size_list<float>[2]", "date32"]
DATED = ["2024-03-10", "23:30:00", "2024-03-10T23:30:00Z", "0001-01-01T00:00+23:00", "1.5", "NaN"]
INTEGERS = [0, 1, 1, 2, 2, 3, 8, 10, 1_024, 10_000, -1, 2**31 - 1]
FLOATS = [0, 0.5, 0.5, 1, 1, 1, 2, -1, 1e-45, 3e38, float("inf"), float("nan")]


def mutate(rng, data):
    changed = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        changed[rng.randrange(len(changed))] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
    return bytes(changed)


def query_string(rng):
    return rng.choice(["", " "]).join(rng.choices(SEARCH_WORDS, k=rng.randint(0, 6)))


def predicate(rng):
    words = rng.choice(
        ["year > 2020", "NOT ( year IN ( 1 , :a ) OR title LIKE 'red%' )", "id BETWEEN 1 AND 2"]
    ).split()
    for _ in range(rng.randint(0, 2)):
        place = rng.randrange(len(words))
        words[place : place + rng.randint(0, 1)] = [rng.choice(SQL_WORDS)]
    return " ".join(words)


def text_for(rng, name):
    if rng.random() < 0.03:
        return rng.choice(ODD_TEXT)
    match name:
        case "collection":
            return "birds"
        case "text":
            return query_string(rng)
        case "sql":
            return predicate(rng)
        case "type":
            return rng.choice(TYPES)
        case "field":
            return rng.choice(["title", "title", "spot"])
    return rng.choice(DATED if name.endswith("_value") else [*COLUMNS, "title", "a"])


def scalar(rng, field):
    match field.type:
        case FieldDescriptor.TYPE_STRING:
            return text_for(rng, field.name)
        case FieldDescriptor.TYPE_BYTES:
            return mutate(rng, write_ipc(BIRDS))
        case FieldDescriptor.TYPE_BOOL:
            return True
        case FieldDescriptor.TYPE_ENUM:
            return rng.randrange(len(field.enum_type.values) + (rng.random() < 0.1))
        case FieldDescriptor.TYPE_DOUBLE | FieldDescriptor.TYPE_FLOAT:
            return rng.choice(FLOATS)
        case FieldDescriptor.TYPE_UINT64:
            return rng.choice([0, 2**63, 2**64 - 1])
        case FieldDescriptor.TYPE_INT64:
            return rng.choice([*INTEGERS, 2**63 - 1, -(2**63)])
    return rng.choice(INTEGERS)


# A request without these is refused at once, which would leave the engine untested.
USUAL = {"collection", "query", "queries", "field", "fields", "vector", "rows", "commit", "sql"} | {
    *("options", "positive", "negative", "name", "column", "index", "values", "keys", "alias")
}


def fill(rng, message, depth=0):
    descriptor = message.DESCRIPTOR
    chosen = [rng.choice(group.fields) for group in descriptor.oneofs if len(group.fields) > 1]
    for field in descriptor.fields:
        if field.containing_oneof and len(field.containing_oneof.fields) > 1:
            wanted = field in chosen
        else:
            wanted = rng.random() < (0.95 if field.name in USUAL or field.name == "text" else 0.12)
        if wanted and depth < 7:
            fill_field(rng, message, field, depth)
    return message


def fill_field(rng, message, field, depth):
    place = getattr(message, field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        for name in rng.sample([*COLUMNS, "a"], rng.randint(0, 2)):
            fill(rng, place[name], depth + 1)
        if field.name == "fields":
            place["id"].int_value = rng.randint(1, 4)
    elif field.is_repeated:
        for _ in range(rng.choice([1, 2, 2])):
            if field.message_type:
                fill(rng, place.add(), depth + 1)
            else:
                place.append(scalar(rng, field))
    elif field.message_type:
        fill(rng, place, depth + 1).SetInParent()
    else:
        setattr(message, field.name, scalar(rng, field))


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    with start_server(tmp_path_factory.mktemp("fuzz")) as server, connect(server.target) as db:
        yield server, db


def fresh_birds(db):
    for alias in db.list_aliases():
        db.drop_alias(alias)
    for name in db.list_collections():
        db.drop_collection(name)
    return db.create_collection("birds", BIRDS, key="id", indexes=[TextIndex("title")])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("method", list(SERVICE.methods), ids=lambda method: method.name)
def test_random_requests(target, method, seed):
    server, db = target
    rng, codes = random.Random(f"{method.name} {seed}"), Counter()
    fresh_birds(db)
    with raw_channel(server) as channel:
        rpc = channel.stream_stream(f"/{SERVICE.full_name}/{method.name}")
        for _ in range(400 if "Search" in method.name else 10 * len(method.input_type.fields) + 1):
            request = fill(rng, GetMessageClass(method.input_type)())
            if method.name == "CreateCollection":
                request.collection = f"new{codes.total()}"
            data = request.SerializeToString(deterministic=True)
            if data and rng.random() < 0.15:
                data = mutate(rng, data)
            code, details = outcome(rpc, method, data)
            assert code in FAIR, f"{details}\n{request}\n{data}"
            codes[code] += 1
    if "Search" in method.name:
        assert codes["OK"] >= 10, "too few requests reached a kernel"
    for name in db.list_collections():
        collection = db.collection(name)
        assert collection.scan().read_all().num_rows == collection.count()


def outcome(rpc, method, data):
    try:
        replies = list(rpc(iter([data])))
    except grpc.RpcError as error:
        return error.code().name, error.details()
    if method.name == "StreamSearch":
        error = GetMessageClass(method.output_type).FromString(replies[0]).error
        return error.code or "OK", error.message
    return "OK", ""


def is_fair(search, *arguments, **options):
    """Say whether a search was answered, and fail unless it was otherwise refused in good order."""
    try:
        search(*arguments, **options)
    except CertaError as error:
        assert error.code in FAIR, f"{error} for {arguments} {options}"
        return False
    return True


@pytest.mark.parametrize("seed", SEEDS)
def test_any_query_string_is_answered(target, seed):
    birds, rng = fresh_birds(target[1]), random.Random(seed)
    for text in (query_string(rng) for _ in range(400)):
        assert is_fair(birds.search, text, highlight=["title"]), text


@pytest.mark.parametrize("seed", SEEDS)
def test_random_filters(target, seed):
    birds, rng = fresh_birds(target[1]), random.Random(seed)
    answered = 0
    for where in (predicate(rng) for _ in range(400)):
        params = {"a": rng.choice([1, 2**70, "a", None, [1, "a"], 0.5])} if ":a" in where else None
        answered += is_fair(birds.search, "kite", where=where, params=params)
    assert answered > 40


@pytest.mark.parametrize("seed", SEEDS)
def test_cursors_that_are_damaged_or_made_up(target, seed):
    birds, rng = fresh_birds(target[1]), random.Random(seed)
    nearest = Nearest([0, 0], "spot")
    answered = 0
    for query in ["red kite", nearest, Hybrid(["red kite", nearest]), None] * 60:
        data = bytes.fromhex(birds.search(query, k=1).cursor)
        # A checksum stops accidents only, so what lies behind it must be safe as well.
        key = rng.choice([b"", b"", b"", b"9" * 30, b".5", b"\n"])
        body = mutate(rng, data[:-4]) if not key else data[:-4] + key
        for cursor in (mutate(rng, data), body + zlib.crc32(body).to_bytes(4)):
            answered += is_fair(birds.search, query, k=1, after=cursor.hex())
    assert answered > 5
