"""CSV and TSV as people save them: the clean file's rows, or a message that names the cause."""

import bz2
import gzip
import lzma
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from certa_client import Files, InvalidArgument

CLEAN = 'id,name,price,code\n1,"Kettle, copper",12.5,007\n2,"Café ""Bleu""\ntable",3,012\n'
ROWS = [
    {"id": 1, "name": "Kettle, copper", "price": 12.5, "code": "007"},
    {"id": 2, "name": 'Café "Bleu"\ntable', "price": 3.0, "code": "012"},
]


def separated_by(delimiter):
    return CLEAN.replace(",", delimiter).replace(f"Kettle{delimiter}", "Kettle,")


@pytest.fixture
def load(embedded_db, name, tmp_path):
    def run(content, file_name="rows.csv", key="id", **options):
        path = tmp_path / file_name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        rows = embedded_db.create_collection(name, Files(path, **options), key)
        return rows.scan(select=rows.describe().schema.names).read_all().to_pylist()

    return run


SAVED_AS = {
    "clean": CLEAN,
    "semicolons": separated_by(";"),
    "tabs": separated_by("\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("code\n", "code\r\n"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("007\n", "007\n\n   \n,,,\n") + "\n,,,\n",
    "title": "Stock list\n\n" + CLEAN,
    "title from a spreadsheet": "Stock list, March;;;\n;;;\n" + separated_by(";"),
    "title with a comma, and tabs": "Stock list, March\n" + separated_by("\t"),
    "title with commas, and semicolons": "Stock, March 3, 2024\nA|B\n\n" + separated_by(";"),
    "title with the delimiter": "Stock list, March\n" + CLEAN,
    "title that names a column": "ID\n" + CLEAN,
    "rows that end in a delimiter": CLEAN.replace("007", "007,").replace("012", "012,"),
    "padded header": CLEAN.replace("id,name,price", " ID , name ,price "),
    "spaces after separators": separated_by(", "),
    "empty last column": CLEAN.replace("code\n", "code,\n")
    .replace("007", "007,")
    .replace("012", "012,"),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_every_way_of_saving_gives_the_same_rows(load, way):
    assert load(SAVED_AS[way]) == ROWS


@pytest.mark.parametrize(
    ("file_name", "compress"),
    [
        ("rows [1]*.CSV.gz", gzip.compress),
        ("rows.csv.bz2", bz2.compress),
        ("rows.csv.xz", lzma.compress),
        ("rows.tsv.zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed_files_load(load, file_name, compress):
    assert load(compress(CLEAN.encode()), file_name) == ROWS


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["007", "12"], ["007", "12"]),
        (["+4420", "12"], ["+4420", "12"]),
        (["0x1F", "12"], ["0x1F", "12"]),
        (["9007199254740993", ""], [9007199254740993, None]),
        (["9923372036854775807", "1"], [9923372036854775807, 1]),
        (["123456789012345678901", "1"], ["123456789012345678901", "1"]),
        (["12", "13", "A-7"], ["12", "13", "A-7"]),
        (["1984", "Dune"], ["1984", "Dune"]),
        (["0.5", "n/a", "1.234"], [0.5, None, 1.234]),
        (["NA", "DE"], ["NA", "DE"]),
        (["NA", "NA"], ["NA", "NA"]),
        (["TRUE", "false"], [True, False]),
        (["2024-03-10", ""], [date(2024, 3, 10), None]),
        (["2024-03-11T02:00:00+02:00"], [datetime(2024, 3, 11, tzinfo=UTC)]),
        (['"[0.5, 2]"', '"[1, 3]"'], [[0.5, 2.0], [1.0, 3.0]]),
        (["10.0.0.1", "192.168.1.1"], ["10.0.0.1", "192.168.1.1"]),
    ],
)
def test_values_come_back_as_they_were_meant(load, cells, values):
    rows = load("id,value\n" + "".join(f"{key},{cell}\n" for key, cell in enumerate(cells)))
    loaded = [row["value"] for row in rows]
    assert loaded == values
    assert list(map(type, loaded)) == list(map(type, values))


def test_a_type_that_shows_late_applies_to_the_whole_column(load):
    early = "".join(f"{key},{key},{key},\n" for key in range(5_000))
    rows = load(f"id,size,code,note\n{early}5000,0.5,A7,late\n")
    assert rows[1] == {"id": 1, "size": 1.0, "code": "1", "note": None}
    assert rows[-1] == {"id": 5000, "size": 0.5, "code": "A7", "note": "late"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,name,name\n1,a,b\n", "two columns are named 'name'"),
        ("id,name\n1,a,x\n2,b\n", "line 2: the row has 3 fields"),
        ('id,name\n1,"a\nb"\n\n2,b,x\n3,c\n', "line 5: the row has 3 fields"),
        ("id,name\n1,a\n2,b\n3,c,x\n", "line 4: the row has 3 fields"),
        ("id,name\n1,a\n2\n", "line 3: the row has 1 field,"),
        ('id,name\n1,"a\n2,b\n3,"c"\n4,d\n', "line 2: a quoted field is not closed"),
        ('id,name\n1,a\n2,"b\n', "line 3: a quoted field is not closed"),
        ("Exported,today,by,me\nid,name,size\n1,a,2\n", "line 2: .*--skip-rows"),
        ("id,price\n1,2.5\n2,3\n3,$12\n", "line 4, column 'price': '.12' .*--type price:string"),
        ("id,stock\n1,unknown\n2,3\n3,4\n", "line 2, column 'stock': 'unknown' .*--type"),
        ("id,weight\n1,2\n2,3\n3,5kg\n", "line 4, column 'weight': '5kg'"),
        ("id,stock\n1,2\n2,3\nTotal,5\n", "line 4, column 'id': 'Total' .*--type id:string"),
        ("id,day\n1,2024-03-01\n2,2024-03-02\n3,soon\n", "line 4, column 'day': 'soon'"),
        ("id;name\n1\n2;a, b, c\n3;d, e, f\n", "line 2: the row has 1 field,"),
        ("id,n\n1,0.5\n2,9007199254740993\n", "line 3, column 'n': .*--type n:string"),
        ("id,,size\n1,a,2\n", "column 2 has values but no name"),
        ("id;price\n1;3\n2;12,5\n", "line 3, column 'price': '12,5' .*--decimal"),
        ("id;price\n1;950\n2;1.234\n", "line 3, column 'price': '1.234' .*--decimal"),
        ("id,day\n1,01/02/2024\n", "line 2, column 'day': '01/02/2024' .*--date-format"),
        ("id,name\n1,Café\n".encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        ("1,a\n2,b\n", "line 1: this looks like a row"),
        ("007,a\n008,b\n", "line 1: this looks like a row"),
        ("Kettle,12\nTray,3\n", "line 1: this looks like a row"),
        ("id,stock\n007,2\n012,3\nTotal,5\n", "line 4, column 'id': 'Total' .*correct it"),
        ("id,price\n1,.5\n2,3\n3,4\n4,5\n5,ask\n", "line 6, column 'price': 'ask'"),
        ("id,name\n1,a\n,\n,b\n", "line 4, column 'id': the key is empty"),
        ("", "empty"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(load, embedded_db, name, content, message):
    with pytest.raises(InvalidArgument, match=f"rows.csv.*{message}"):
        load(content)
    assert name not in embedded_db.list_collections()


def test_rows_too_long_for_the_first_memory_limit_still_load(load, monkeypatch):
    monkeypatch.setattr("certa_client.loading.delimited._MEMORY_LIMITS_MIB", (8, 256))
    assert load(CLEAN) == ROWS


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("lines", [1, 7, 199, 500])
def test_quoted_text_full_of_other_delimiters_stays_whole(load, delimiter, lines):
    text = "one, two, three; four; five | six\n" * lines + "end"
    content = f"id{delimiter}text\n" + "".join(f'{key}{delimiter}"{text}"\n' for key in range(40))
    assert load(content) == [{"id": key, "text": text} for key in range(40)]


@pytest.mark.parametrize("delimiter", ";\t")
@pytest.mark.parametrize("texts", [["a, b, c, d"], ["a, b, c", "d", "e | f | g | h", "i, j"]])
def test_commas_in_unquoted_prose_are_not_taken_for_delimiters(load, delimiter, texts):
    rows = "".join(f"{key}{delimiter}{text}\n" for key, text in enumerate(texts))
    assert [row["text"] for row in load(f"id{delimiter}text\n{rows}")] == texts


def test_quoted_lines_that_look_like_rows_stay_in_their_cell(load, monkeypatch):
    monkeypatch.setattr("certa_client.loading.delimited._MAX_ROW_BYTES", 1 << 16)
    text = "2,b\n" * 500 + "3,c"
    rows = load("id,text\n" + "".join(f'{key},"{text}"\n' for key in range(300)))
    assert rows == [{"id": key, "text": text} for key in range(300)]


def test_dates_can_be_keys(load):
    assert load("id\n2024-03-01\n2024-03-02\n") == [{"id": "2024-03-01"}, {"id": "2024-03-02"}]


def test_a_truncated_archive_is_refused(load):
    with pytest.raises(InvalidArgument, match=r"cannot read .*rows\.csv\.gz"):
        load(gzip.compress(CLEAN.encode())[:-12], "rows.csv.gz")


@pytest.mark.parametrize(
    ("content", "options", "value"),
    [
        ("id;value\n1;1.234,5\n", {"decimal": ","}, 1234.5),
        ("id;value\n1;1.234\n", {"decimal": ","}, 1234),
        ("id;value\n1;1.234\n", {"decimal": "."}, 1.234),
        ('id,value\n1,"1,234.5"\n', {"decimal": "."}, 1234.5),
        ("id,value\n1,01/02/2024\n", {"date_format": "%d/%m/%Y"}, date(2024, 2, 1)),
        ("id,value\n1,01/02/2024\n", {"types": {"value": "string"}}, "01/02/2024"),
        ("id,value\n1,007\n", {"types": {"value": "int64"}}, 7),
        ("Exported,today,by me\nid,value\n1,a\n", {"skip_rows": 1}, "a"),
        ('id\tvalue\n1\t"Hi" she said\n', {"quote": ""}, '"Hi" she said'),
        ("id:value\n1:a,b\n", {"delimiter": ":"}, "a,b"),
        ("id,value\n1,Café\n".encode("cp1252"), {"encoding": "cp1252"}, "Café"),
    ],
)
def test_each_option_settles_its_doubt(load, content, options, value):
    assert load(content, **options) == [{"id": 1, "value": value}]


@pytest.mark.parametrize(
    "texts",
    [["one, two", "three, four"], ["one", "two, three, four", "five; six"], ["a, text", "b, c"]],
)
@pytest.mark.parametrize(("key", "quote"), [("text", ""), ("text", '"'), (None, '"')])
def test_a_file_of_one_column_keeps_its_commas(load, texts, key, quote):
    rows = load("text\n" + "".join(f"{quote}{text}{quote}\n" for text in texts), key=key)
    assert sorted(row["text"] for row in rows) == sorted(texts)


@pytest.mark.parametrize(("content", "key"), [("id,2023\nTray,3\n", "id"), (",text\n0,a\n", None)])
def test_a_header_may_have_numbers_beside_a_known_name_or_start_with_a_gap(load, content, key):
    assert len(load(content, key=key)) == 1


def test_a_title_may_stand_above_one_column(load):
    assert load("Notes\n\ntext\na, b\n", key="text") == [{"text": "a, b"}]


@pytest.mark.parametrize("tags", [["red,blue", "green,black"], ["red, blue", "green"]])
def test_what_may_be_a_title_or_a_lone_column_is_not_guessed(load, tags):
    content = "\n".join(["tags", *tags])
    with pytest.raises(InvalidArgument, match="--skip-rows 1 for a title, or --skip-rows 0"):
        load(content, key=None)
    rows = load(content, key=None, skip_rows=0)
    assert [row["tags"] for row in rows] == tags


@pytest.mark.parametrize("title", ["Stock\n", "Stock\n\n", "Stock;\n", "Stock\nMarch\n"])
def test_a_title_is_passed_over_when_no_name_is_known(load, title):
    rows = load(f"{title}name;size\na, b, c;2\n", key=None)
    assert rows == [{"_row_id": 0, "name": "a, b, c", "size": 2}]


def test_an_odd_value_late_among_numbers_is_named_and_can_be_kept(load):
    content = "id,price\n" + "".join(f"{key},1.50\n" for key in range(4_096)) + "4096,ask\n"
    with pytest.raises(InvalidArgument, match=r"line 4098, column 'price': 'ask' .*price:string"):
        load(content)
    assert [row["price"] for row in load(content, types={"price": "string"})[-2:]] == [
        "1.50",
        "ask",
    ]


def test_later_files_take_the_names_and_types_of_the_collection(db, name, tmp_path):
    rows = db.create_collection(name, [{"id": 7, "code": "A7"}], "id")
    path = tmp_path / "more.csv"
    path.write_text("ID, Code \n8.0,12\n")
    rows.upsert(path)
    assert rows.get([8]).to_pylist() == [{"id": 8, "code": "12"}]
    path.write_text("id,code\n9,a\n007,b\n")
    with pytest.raises(InvalidArgument, match="line 3, column 'id': '007' does not fit"):
        rows.upsert(path)
    assert rows.count() == 2
