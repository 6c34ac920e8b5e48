import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tanada.errors import InvalidInput
from tanada.store.search.parser import MAX_CONDITIONS, MAX_DEPTH, MAX_LENGTH, parse
from tanada.store.search.tree import And, Compare, Field, Not, Or, Words

quick = settings(max_examples=300, derandomize=True, deadline=None, database=None)
storable_text = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1)


def test_not_binds_tighter_than_and_and_and_tighter_than_or():
    a, b, c = map(Words, "abc")
    assert parse("a or not b and c") == parse("a OR (NOT b) c") == Or((a, And((Not(b), c))))


@pytest.mark.parametrize(
    ("expression", "field", "operator", "values"),
    [
        ("metrics.train.loss<1e-3", ("metrics", "train.loss"), "<", (0.001,)),
        ("metrics.fit[3].loss >= -.5", ("metrics", "fit[3].loss"), ">=", (-0.5,)),
        ('metrics."top 5 (%)" == 1', ("metrics", "top 5 (%)"), "in", (1,)),
        ("params.`a=b` in (1, 'x', true,)", ("params", "a=b"), "in", (1, "x", 1)),
        ("params.深さ　=　'3'", ("params", "深さ"), "in", ("3",)),
        (r'params.path = "C:\data\\"', ("params", "path"), "in", ("C:\\data\\",)),
        ("params.day > 2027-01-31", ("params", "day"), ">", ("2027-01-31",)),
        ("tags.build = 007", ("tags", "build"), "in", ("007",)),
        ("STATUS = failed", (None, "status"), "in", ("Failed",)),
        ("duration > 1.5h", (None, "duration"), ">", (5400,)),
        ("created >= 1970-01-01T09:01+09:00", (None, "created"), ">=", (60,)),
    ],
)
def test_comparisons(expression, field, operator, values):
    assert parse(expression) == Compare(Field(*field), operator, values)


@pytest.mark.parametrize("expression", ["name", "don't", "train.py", "wow!", "metrics", "in"])
def test_a_word_without_an_operator_is_free_text(expression):
    assert parse(expression) == Words(expression)


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("metrics.auc >§", "Expected a value"),
        ("metrics.auc > §> 1", "Expected a value"),
        ("metrics.auc §0.9", "after metrics.auc"),
        ("metrics.auc > §high", "holds numbers"),
        ("metrics.auc > 0§,5", "Expected a condition"),
        ("metrics.auc §like 'a'", "is for text"),
        ("metrics.a > §metrics.b", "another field"),
        ("metrics.a > §null", "is null"),
        ("metrics.a is §3", "is not null"),
        ("metrics.§ > 1", "Expected a name"),
        ("§metric.auc > 1", 'Did you mean "metrics.auc"'),
        ("§depth >= 3", "params.depth, metrics.depth or tags.depth"),
        ("§depth in (1, 2)", "params.depth"),
        ("§stauts = Failed", 'Did you mean "status"'),
        ("status = §Cancelled", 'Did you mean "Canceled"'),
        ("tags.n < §10", "Tags are text"),
        ("created > §yesterday", "Expected a date"),
        ("created > §2027-02-30", "Expected a date"),
        ("duration > §long", "Expected a duration"),
        ("params.a in §[1]", "round brackets"),
        ("params.a in (1 §2)", 'Expected ","'),
        ("a and §(b or c", "never closed"),
        ("a§) b", "never opened"),
        ("a and§", "Expected a condition"),
        ("a §&& b", 'Write "and"'),
        ("name = §'open", "never closed"),
        ('params.§"open = 1', "never closed"),
    ],
)
def test_a_mistake_gets_a_caret_and_advice(marked, message):
    with pytest.raises(InvalidInput) as refusal:
        parse(marked.replace("§", ""))
    advice, line, caret = str(refusal.value).splitlines()
    assert message in advice
    assert (line, caret) == ("  " + marked.replace("§", ""), "  " + " " * marked.index("§") + "^")


def test_the_caret_allows_for_wide_characters_line_breaks_and_long_searches():
    with pytest.raises(InvalidInput) as refusal:
        parse("tags.班 = 'e\u0301ｱ'\n\t)")
    assert str(refusal.value).splitlines()[2] == " " * (2 + 16) + "^"
    with pytest.raises(InvalidInput) as refusal:
        parse("word " * 50 + ")" + " word" * 50)
    _, line, caret = str(refusal.value).splitlines()
    assert line[caret.index("^")] == ")"
    assert len(line) < 140


@pytest.mark.parametrize(
    "expression",
    ["a" * (MAX_LENGTH + 1), "(" * 3000, "not " * (MAX_DEPTH + 1) + "a", "a " * (MAX_CONDITIONS + 1)],
    ids=["length", "brackets", "not", "conditions"],
)
def test_limits_are_stated(expression):
    with pytest.raises(InvalidInput, match="limit is"):
        parse(expression)


@quick
@given(storable_text, storable_text, st.sampled_from("\"'`"))
def test_any_name_and_text_can_be_quoted(name, text, quote):
    name_, text_ = (quote + raw.replace("\\", "\\\\").replace(quote, "\\" + quote) + quote for raw in (name, text))
    assert parse(f"tags.{name_} = {text_} {text_}") == And((Compare(Field("tags", name), "in", (text,)), Words(text)))
