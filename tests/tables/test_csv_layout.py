import gzip
from importlib.resources import files

import pytest

from tanada.errors import InvalidInput
from tanada.tables.dataset import Dataset
from tanada.tables.options import TableWarning
from tanada.tables.schema import Column

CLEAN = "名前,price,count\nAnn,1234.5,1\n花子,2.25,20\n"
EXPECTED = {"名前": ["Ann", "花子"], "price": [1234.5, 2.25], "count": [1, 20]}
SEMICOLONS = "名前;price;count\nAnn;1.234,5;1\n花子;2,25;20\n"
SAME = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Sales, 2024;;\n\n" + SEMICOLONS,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "title with crlf and mark": ("\ufeffSales\n\n\n" + CLEAN).replace("\n", "\r\n"),
    "title with a quote": '5" disks\n' + CLEAN,
    "title of two lines": '"Sales\n2024",,\n' + CLEAN,
    "blank lines first": "\n\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "empty rows": SEMICOLONS.replace("1\n", "1\n\n;;\n ; ;\n") + ";;\n",
    "uneven empty rows": SEMICOLONS.replace("1\n", "1\n;;;\n   \n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter below the header": CLEAN.replace("1\n", "1,\n").replace("0\n", "0,\n"),
    "trailing delimiter in the header": CLEAN.replace("count", "count,"),
    "spaces": '名前 , price , count\n Ann , "1,234.5", 1\n花子, 2.25, 20\n',
    "all quoted": '"名前","price","count"\n"Ann","1234.5","1"\n"","",""\n"花子","2.25","20"\n',
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it(read, content):
    assert read(content) == EXPECTED


def test_gzip(read):
    assert read(gzip.compress(CLEAN.encode("utf-16")), "table.CSV.gz") == EXPECTED


def test_a_cut_off_gzip_is_refused(read):
    with pytest.raises(InvalidInput, match=r"Cannot read .*table\.csv\.gz"):
        read(gzip.compress((CLEAN * 50).encode())[:-20], "table.csv.gz")


def test_shift_jis_needs_its_encoding(read):
    content = CLEAN.encode("shift_jis")
    assert read(content, encoding="shift_jis") == EXPECTED
    with pytest.raises(InvalidInput, match=r"not UTF-8.*encoding=.*Shift_JIS"):
        read(content)


def test_a_bad_byte_far_down_is_an_encoding_error(read):
    with pytest.raises(InvalidInput, match="not UTF-8"):
        read(b"a,b\n" + b"some text,1\n" * 40_000 + b"caf\xe9,2\n")


def test_utf_16_without_a_mark_is_not_guessed(read):
    content = "a,b\nx,1\n".encode("utf-16-le")
    assert read(content, encoding="utf-16-le") == {"a": ["x"], "b": [1]}
    with pytest.raises(InvalidInput, match="utf-16-le"):
        read(content)


def test_notes_above_the_header_are_reported(read):
    content = "Exported,2024-01-31,\nBy,Ann,\n\n" + CLEAN
    with pytest.warns(TableWarning, match="line 4 is taken as the header"):
        assert read(content) == EXPECTED
    assert read(content, header_line=4) == EXPECTED


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (",a\n0,x\n1,y\n", {"column_1": [0, 1], "a": ["x", "y"]}),
        ("a,,c\nx,y,z\nu,v,w\n", {"a": ["x", "u"], "column_2": ["y", "v"], "c": ["z", "w"]}),
        ("a,,c\nx,y,NA\nu,v,1\n", {"a": ["x", "u"], "column_2": ["y", "v"], "c": [None, 1]}),
        ("land,2023,2024\nx,1.5,2\n", {"land": ["x"], "2023": [1.5], "2024": [2]}),
        ("0,1\n5,6\n", {"0": [5], "1": [6]}),
        ("note\na;b\nc\nd\n", {"note": ["a;b", "c", "d"]}),
        ("id,tags\n1,a;b;c\n2,d;e;f\n", {"id": [1, 2], "tags": ["a;b;c", "d;e;f"]}),
        ("size, cm;mass, g\n1,5;2,5\n", {"size, cm": [1.5], "mass, g": [2.5]}),
        ('"a\nb",c\n1,2\n', {"a\nb": [1], "c": [2]}),
        ("Title\n\nx\n1\n2\n", {"x": [1, 2]}),
        ("A\nB\nC\nD\na;b\n1,5;2\n", {"a": [1.5], "b": [2]}),
        ("name,year\n\nAnn,2007\n\nBo,2008\n", {"name": ["Ann", "Bo"], "year": [2007, 2008]}),
        ("a,b\n\nx,\ny,1\n", {"a": ["x", "y"], "b": [None, 1]}),
        ("a,b\n", {"a": [], "b": []}),
        ("a,b", {"a": [], "b": []}),
    ],
)
def test_the_header_is_found_and_no_row_is_lost(read, content, expected):
    assert read(content) == expected


def test_a_file_without_a_header(read):
    content = "5.1,3,setosa\n4.9,2,setosa\n"
    with pytest.raises(InvalidInput, match=r"no header: line 1 .*names="):
        read(content)
    assert read(content, names=["a", "b", "c"]) == {"a": [5.1, 4.9], "b": [3, 2], "c": ["setosa"] * 2}


def test_duplicate_headers(read):
    with pytest.raises(InvalidInput, match='more than one column named "a"'):
        read("a,b,a\n1,2,3\n")
    assert read("a,b,a\n1,2,3\n", header_line=1, names=["a", "b", "c"]) == {"a": [1], "b": [2], "c": [3]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n\n3,4,5\n6,7\n", "line 4 has 3 cells, but the header has 2: '3,4,5'"),
        ('a,b\n"x\ny",2\n3\n', "line 4 has 1 cell, but"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3 cells"),
        ("price\n1,5\n2,5\n", "line 2 has 2 cells"),
        ("name\nLee, Ann\nKim, Bo\n", "line 2 has 2 cells"),
        ('a,b\n1,"open\n2,x\n3,y\n', "line 2: a cell opens with a quote"),
        ("a,b\n" + "1,x\n" * 500 + '1,"open\n2,x\n3,"y"\n', "line 502: a cell opens with a quote"),
        ("", "is empty"),
        (b"PK\x03\x04\xff", "is a workbook"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_is_refused_with_its_line(read, content, message):
    with pytest.raises(InvalidInput, match=rf"table\.csv.*{message}"):
        read(content)


def test_quoted_line_breaks_across_blocks(read, as_if_large):
    notes = [f'line {number}\r\n"and", more' for number in range(15_000)]
    lines = (f'{number},"{note.replace(chr(34), chr(34) * 2)}"\n' for number, note in enumerate(notes))
    assert read("id,note\n" + "".join(lines)) == {"id": list(range(15_000)), "note": notes}


def test_a_cell_longer_than_a_block(read, as_if_large):
    assert read(f"a,b\n{'x' * 400_000},1\ny,2\n") == {"a": ["x" * 400_000, "y"], "b": [1, 2]}


def test_quotes_in_a_tsv_that_knows_no_quoting(read):
    assert read('a\tb\n"Hi" he said\t1\n"open\t2\n', "table.tsv") == {"a": ['"Hi" he said', '"open'], "b": [1, 2]}


def test_a_row_of_totals_is_kept_and_reported(read):
    with pytest.warns(TableWarning, match="row of totals"):
        assert read("name,n\nx,1\ny,2\nTotal,3\n")["n"] == [1, 2, 3]


def test_penguins():
    penguins = Dataset(files("tanada.demo") / "penguins.csv")
    assert len(penguins) == 344
    assert {Column("species", "text"), Column("body_mass_g", "int", True), Column("sex", "text", True)} < set(
        penguins.describe()
    )
    assert penguins.to_arrow()["sex"].null_count == 11
