"""The label column, as training and evaluation both need it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tanada.errors import InvalidInput
from tanada.models.encoding import decoded, gaps, kind_of
from tanada.models.inputs import as_dataset, find_columns
from tanada.models.signature import Array, Task
from tanada.tables.dataset import Dataset

if TYPE_CHECKING:
    import pyarrow as pa

MOST_GUESSED_CLASSES = 20


def labelled_rows(rows: Dataset[Any], label: str, operator: str, skip_unlabelled: bool) -> tuple[pa.Table, str]:
    """The rows, all with a label, and the table's own name for the label column."""
    table = as_dataset(rows).to_arrow()
    if not len(table):
        raise InvalidInput(f"{operator} got a table with no rows. Check the step or the file that made it.")
    [label] = find_columns([label], table.column_names, f"{operator}(label=...)")
    missing = gaps(table[label])
    if missing.all():
        raise InvalidInput(f'{operator}: the label "{label}" is missing in every row. Give rows that have labels.')
    if missing.any() and not skip_unlabelled:
        raise InvalidInput(
            f'{operator}: the label "{label}" is missing in {missing.sum():,} of {len(table):,} rows, first in row '
            f"{missing.argmax() + 1}. Fill them in, or leave those rows out with skip_unlabelled=True."
        )
    if kind_of(table[label].type) not in ("float", "bool", "text"):
        raise InvalidInput(f'{operator}: the label "{label}" holds {table[label].type}. Convert it to text or numbers.')
    return table.filter(~missing) if missing.any() else table, label


def guessed_task(labels: pa.ChunkedArray) -> Task:
    """Text, booleans, two whole numbers, or a few that repeat, are classes. Other numbers are amounts."""
    if kind_of(labels.type) != "float":
        return "classification"
    distinct = decoded(labels).unique()
    few = len(distinct) <= max(2, min(MOST_GUESSED_CLASSES, len(labels) / 2))
    are_classes = few and all(float(value).is_integer() for value in distinct.to_pylist())
    return "classification" if are_classes else "regression"


def classes_and_codes(labels: pa.ChunkedArray) -> tuple[list[Any], Array]:
    """The distinct labels in order, and each row's place among them."""
    import pyarrow as pa
    import pyarrow.compute as pc

    labels = decoded(labels)
    if pa.types.is_decimal(labels.type):
        labels = labels.cast(pa.float64())
    distinct = labels.unique().sort()
    return distinct.to_pylist(), pc.index_in(labels, value_set=distinct).to_numpy()


def amounts(labels: pa.ChunkedArray, label: str, operator: str) -> Array:
    import numpy as np
    import pyarrow as pa

    labels = decoded(labels)
    if kind_of(labels.type) == "text":
        raise InvalidInput(f'{operator}: a regression needs numbers, but the label "{label}" holds text. Convert it.')
    values: Array = labels.cast(pa.float64(), safe=False).to_numpy()
    if (infinite := np.isinf(values)).any():
        raise InvalidInput(
            f'{operator}: the label "{label}" is infinite in {infinite.sum():,} of {len(values):,} rows. '
            "Mend or drop those rows."
        )
    return values
