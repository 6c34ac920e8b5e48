import datetime as dt
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tanada.errors import InvalidInput
from tanada.ops.splitting import split
from tanada.tables.dataset import Dataset

KEYS = st.lists(st.integers(0, 5), min_size=8, max_size=60).filter(lambda keys: len(set(keys)) > 1)


def parts_of(keys, column="key", **options):
    rows = Dataset(pa.table({"row": list(range(len(keys))), "key": keys}))
    return [part.to_arrow()[column].to_pylist() for part in split(rows, **options)]


@pytest.mark.parametrize("way", [{}, {"stratify": "key"}, {"group": "key"}, {"time": "KEY"}])
@settings(max_examples=40, deadline=None, database=None)
@given(keys=KEYS, share=st.floats(0.01, 0.99))
def test_every_row_lands_in_one_part_in_order(way, keys, share):
    train, evaluation = parts_of(keys, "row", train=share, **way)
    assert train and evaluation
    assert sorted(train + evaluation) == list(range(len(keys)))
    assert (train, evaluation) == (sorted(train), sorted(evaluation))
    before, after = {keys[row] for row in train}, {keys[row] for row in evaluation}
    if "group" in way:
        assert not before & after
    if "time" in way:
        assert max(before) < min(after)
    if "stratify" in way:
        for key, count in Counter(keys).items():
            assert abs(sum(keys[row] == key for row in train) - share * count) <= 1
            assert key in before and (key in after) == (count > 1)


@pytest.mark.parametrize("way", [{}, {"stratify": "key"}, {"group": "key"}])
def test_the_seed_decides_and_the_share_is_met(way):
    first, again, other = (parts_of(list(range(20)) * 5, "row", train=0.7, seed=seed, **way) for seed in (0, 0, 1))
    assert first == again != other
    assert len(first[0]) == 70


def test_missing_values_are_one_group():
    train, evaluation = parts_of([None, float("nan"), 0.0, -0.0], group="key", train=0.5)
    assert [0, 0] in (train, evaluation)


def test_text_times_are_compared_as_instants():
    times = ["2024-01-01T08:00:00+09:00", "2024-01-01T01:00:00Z", "2023-12-31T23:00:00Z"]
    assert parts_of(times, "row", time="key", train=0.4) == [[0, 2], [1]]


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ([1, 2], {"train": 80}, "between 0 and 1"),
        ([1], {}, "at least 2 rows"),
        ([1, 2], {"group": "keys"}, 'needs column "keys", but the table has "key"'),
        ([1, 2], {"group": "key", "time": "key"}, "Choose one"),
        ([1, 1], {"group": "key"}, "same value"),
        ([None, None], {"group": "key"}, "same value"),
        ([[1], [2]], {"group": "key"}, "cannot compare"),
        ([0.1, 0.2, 0.3], {"stratify": "key"}, "value of its own"),
        ([dt.date(2024, 1, 1), None], {"time": "key"}, "missing in 1 of 2 rows"),
        (["1/2/2024", "10/1/2023"], {"time": "key"}, "text like 2024-01-31"),
    ],
)
def test_bad_input_is_explained(keys, options, message):
    with pytest.raises(InvalidInput, match=message):
        parts_of(keys, **options)
