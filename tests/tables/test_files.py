import gzip
import json

import fsspec
import pandas as pd
import pytest

from tanada.errors import InvalidInput
from tanada.tables.dataset import Dataset
from tanada.tables.locations import label
from tanada.tables.options import TableWarning
from tanada.tables.schema import Column


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "data [1]"
    (folder / ".cache").mkdir(parents=True)
    (folder / "a.csv").write_text("id,x\n1,1\n")
    (folder / "b.csv.gz").write_bytes(gzip.compress(b"Title\n\nX;id\n2,5;007\n"))
    for other in ("_SUCCESS", "README.txt", ".cache/c.csv"):
        (folder / other).write_text("not a table")
    return folder


@pytest.fixture
def remote(tmp_path):
    system = fsspec.filesystem("memory")
    system.mkdir(f"/{tmp_path.name}")
    yield f"memory://{tmp_path.name}"
    system.rm(f"/{tmp_path.name}", recursive=True)


def test_a_folder_a_pattern_and_a_list_are_one_table(folder):
    for source in (folder, f"{folder}/*.csv*", [folder / "a.csv", str(folder / "b.csv.gz")], folder.as_uri()):
        assert Dataset(source).to_arrow().to_pydict() == {"id": ["1", "007"], "x": [1, 2.5]}


def test_a_fault_names_its_file(folder):
    with pytest.raises(InvalidInput, match=r'"2,5" in row 1 \(line 4\) of .*b\.csv\.gz'):
        Dataset(folder).conformed([Column("x", "int")])


def test_files_must_agree(folder):
    (folder / "c.csv").write_text("id,y\n1,1\n")
    with pytest.raises(InvalidInput, match=r'c\.csv has other columns than .*a\.csv: it lacks "x" and adds "y"'):
        len(Dataset(folder))
    (folder / "d.jsonl").write_text('{"a": 1}')
    with pytest.raises(InvalidInput, match="several formats"):
        Dataset(folder)
    assert Dataset(folder, format="jsonl").columns == ["a"]


def test_a_file_is_read_late_and_once(tmp_path, monkeypatch):
    path = tmp_path / "t.csv"
    path.write_text("x\n1\n")
    monkeypatch.chdir(tmp_path)
    rows = Dataset("t.csv", missing=("-1",))
    monkeypatch.chdir(tmp_path.parent)
    path.write_text("x\n2\n")
    assert rows.to_arrow().to_pydict() == {"x": [2]}
    path.write_text("x\n3\n")
    assert rows.conformed([Column("x", "text")]).to_arrow().to_pydict() == {"x": ["2"]}
    assert rows.conformed([Column("x", "int")]) is rows
    assert rows.source == {"location": str(path), "options": {"missing": ["-1"]}}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("aa.csv", {}, r'no file at .*aa\.csv\. Did you mean "a\.csv"'),
        ("*.parquet", {}, "no file at"),
        ("_SUCCESS", {}, 'format="csv"'),
        ("a.csv", {"encoding": "klingon"}, "encoding must be"),
        ("a.csv", {"delimiter": ";;"}, "delimiter must be"),
        ("a.csv", {"header_line": 0}, "header_line must be"),
        ("a.csv", {"missing": "NA"}, "missing must be a list"),
    ],
)
def test_mistakes_are_reported_before_reading(folder, name, options, message):
    with pytest.raises(InvalidInput, match=message):
        Dataset(folder / name, **options)


def test_an_empty_folder(tmp_path):
    with pytest.raises(InvalidInput, match="holds no"):
        Dataset(tmp_path)


@pytest.mark.parametrize("suffix", ["csv.gz", "parquet", "jsonl"])
def test_urls(remote, suffix):
    for number in (1, 2):
        Dataset({"x": [number]}).write(f"{remote}/{number}.{suffix}")
    for source in (remote, f"{remote}/*.{suffix}", [f"{remote}/1.{suffix}", f"{remote}/2.{suffix}"]):
        assert Dataset(source).to_arrow().to_pydict() == {"x": [1, 2]}
    with pytest.raises(InvalidInput, match="no file at memory://"):
        len(Dataset(f"{remote}/3.{suffix}"))


def test_an_unknown_protocol():
    with pytest.raises(InvalidInput, match="Cannot read nowhere://"):
        len(Dataset("nowhere://t.csv"))


def test_messages_leave_out_a_urls_secrets():
    assert label("https://me:secret@127.0.0.1/t.csv?signature=secret") == "https://127.0.0.1/t.csv"


def test_parquet_from_pandas(tmp_path):
    frame = pd.DataFrame({"year": [2023, 2024, 2024], "x": [1.5, 2.5, 3.5]}, index=[9, 3, 4])
    frame.to_parquet(tmp_path / "parts", partition_cols=["year"])
    assert Dataset(tmp_path / "parts").to_arrow().to_pydict() == frame.to_dict("list")
    frame.set_axis(pd.RangeIndex(1, 4, name="id")).to_parquet(tmp_path / "t.parquet")
    assert Dataset(tmp_path / "t.parquet").to_pandas()["id"].tolist() == [1, 2, 3]


def test_parquet_types_widen_or_are_refused(tmp_path, as_if_large):
    Dataset({"x": range(5000)}).write(tmp_path / "a.parquet")
    Dataset({"x": [0.5]}).write(tmp_path / "b.parquet")
    assert Dataset(tmp_path).to_arrow()["x"].to_pylist()[-2:] == [4999, 0.5]
    Dataset({"x": ["a"]}).write(tmp_path / "c.parquet")
    with pytest.raises(InvalidInput, match=r"string in .*c\.parquet"):
        len(Dataset(tmp_path))


def test_a_file_that_is_not_parquet(read):
    with pytest.raises(InvalidInput, match=r"t\.parquet is not a whole Parquet file"):
        read("a,b\n1,2\n3,4\n", "t.parquet")


def test_json_lines_keep_their_types(read):
    content = '\ufeff{"id": 12345678901234567890123, "day": "2024-01-31", "x": 1}\r\n \n{"x": NaN, "tags": ["a"]}'
    assert read(content, "t.jsonl") == {
        "id": ["12345678901234567890123", None],
        "day": ["2024-01-31", None],
        "x": [1, None],
        "tags": [None, ["a"]],
    }


@pytest.mark.parametrize("count", [1, 1000])
def test_json_lines_that_change_late(saved, as_if_large, count):
    lines = [{"x": 1, "y": 1}] * count + [{"x": 0.5, "y": "n/a", "z": True}]
    rows = saved("\n".join(map(json.dumps, lines)), "t.jsonl")
    with pytest.warns(TableWarning, match='"y" is read as text'):
        table = rows.conformed([Column("y", "int", True)]).to_arrow()
    assert table[-2:].to_pydict() == {"x": [1, 0.5], "y": [1, None], "z": [None, True]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n\n{"a": 2,}\n', "line 3 is not valid JSON"),
        ('[\n{"a": 1}\n]', "line 1 starts a JSON array"),
        ("5\n", "line 1 is not a JSON object"),
        ("", "is empty"),
        ('{"a": "\\ud800"}', 'column "a"'),
    ],
)
def test_broken_json_lines(read, content, message):
    with pytest.raises(InvalidInput, match=rf"t\.jsonl.*{message}"):
        read(content, "t.jsonl")
