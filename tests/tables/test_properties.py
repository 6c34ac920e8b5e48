import csv
import io
import warnings

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tanada.errors import InvalidInput
from tanada.tables.dataset import Dataset
from tanada.tables.schema import Column

quick = settings(max_examples=100, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)

PIECES = [*"a,;|\t\"'\r\n =-+.0 17é花\u00a0", "NA", "true", "2024-01-31", "1/2/2024", "1,234", "nan"]
awkward_text = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
VALUES = {
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.float64(): st.floats(allow_nan=False),
    pa.bool_(): st.booleans(),
    pa.string(): awkward_text,
    pa.date32(): st.dates(),
    pa.timestamp("us"): st.datetimes(),
}


@st.composite
def tables(draw, values=VALUES):
    rows = draw(st.integers(1, 10))
    types = draw(st.lists(st.sampled_from([*values, pa.string()]), min_size=1, max_size=4))
    cells = [draw(st.lists(values[kind] | st.none(), min_size=rows, max_size=rows)) for kind in types]
    return pa.table({f"c{at}": pa.array(cells[at], kind) for at, kind in enumerate(types)})


@quick
@given(table=tables(), suffix=st.sampled_from(["csv", "tsv"]))
def test_what_we_write_we_read(tmp_path, table, suffix):
    table = table.append_column("id", pa.arange(0, len(table)))
    Dataset(table).write(tmp_path / f"t.{suffix}")
    assert Dataset(tmp_path / f"t.{suffix}").to_arrow().to_pydict() == table.to_pydict()


@quick
@given(
    rows=st.lists(
        st.tuples(st.integers(-(10**12), 10**12), awkward_text.map(lambda text: f"x{text}x"), st.integers(0, 10**8)),
        min_size=1,
        max_size=8,
    ),
    delimiter=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
    grouped=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.booleans(),
    empty_rows=st.booleans(),
)
def test_habits_combine(read, rows, delimiter, mark, grouped, quoting, encoding, title, empty_rows):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows([["Report", "", ""], []] * title + [["id", "名前", "price"]])
    for number, name, cents in rows:
        price = format(cents / 100, ",.2f" if grouped else ".2f")
        writer.writerow([number, name, price if mark == "." else price.translate(str.maketrans(".,", ",."))])
        writer.writerows([["", "", ""]] * empty_rows)
    ids, names, cents = map(list, zip(*rows, strict=True))
    assert read(text.getvalue().encode(encoding)) == {"id": ids, "名前": names, "price": [c / 100 for c in cents]}


@pytest.mark.parametrize("kind", [None, "float", "date"])
@quick
@given(pieces=st.lists(st.sampled_from([*PIECES, "\n", "\n", ","]), max_size=25))
def test_any_text_gives_a_table_or_a_message(saved, kind, pieces):
    rows = saved("a,b\n" + "".join(pieces))
    try:
        with warnings.catch_warnings(action="ignore"):
            table = rows.conformed([Column("a", kind, True)] if kind else []).to_arrow()
    except InvalidInput as error:
        assert "table.csv" in str(error)
    else:
        table.validate(full=True)
        assert table.num_columns >= 1


@quick
@given(
    table=tables({**VALUES, pa.list_(pa.int8()): st.lists(st.integers(0, 9) | st.none(), max_size=3)}), data=st.data()
)
def test_equal_tables_are_stored_as_equal_bytes(table, data):
    start, cut, end = sorted(data.draw(st.integers(0, len(table))) for _ in range(3))
    fresh = pa.Table.from_pylist(table[start:end].to_pylist(), table.schema)
    contents = set()
    for equal in (fresh, table[start:end], pa.concat_tables([table[start:cut], table[cut:end]])):
        Dataset(equal).write_arrow(sink := io.BytesIO())
        contents.add(sink.getvalue())
    (content,) = contents
    assert pa.ipc.open_file(content).read_all() == fresh
