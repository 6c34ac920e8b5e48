"""Adds a model's predictions to a table."""

from __future__ import annotations

from typing import Any

from tanada.errors import InvalidInput
from tanada.models.columns import names_beside, predicted_columns
from tanada.models.inputs import as_dataset
from tanada.models.model import Model, as_model
from tanada.tables.dataset import Dataset


def predict(
    model: Model, rows: Dataset[Any], output_column: str = "prediction", probabilities: bool = False
) -> Dataset[Any]:
    """The rows in order, with the prediction in `output_column` and, if asked, a probability column per class.

    Nothing is overwritten: a column that already has one of the new names stays, with "_input" added to its name.
    """
    if not (isinstance(output_column, str) and output_column.strip()):
        raise InvalidInput(f"predict(output_column={output_column!r}) needs a name for the column.")
    model, rows = as_model(model), as_dataset(rows)
    added = predicted_columns(model, rows, output_column, probabilities=probabilities)
    table = rows.to_arrow()
    table = table.rename_columns(names_beside(table.column_names, list(added)))
    for name, values in added.items():
        table = table.append_column(name, values)
    return Dataset(table)
