"""Adds a model's predictions to a table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tanada.errors import InvalidInput
from tanada.models.inputs import as_dataset
from tanada.models.model import Model, as_model
from tanada.models.signature import Array
from tanada.tables.dataset import Dataset

if TYPE_CHECKING:
    import pyarrow as pa


def predict(
    model: Model, rows: Dataset[Any], output_column: str = "prediction", probabilities: bool = False
) -> Dataset[Any]:
    """The rows in order, with the prediction in `output_column` and, if asked, a probability column per class.

    Nothing is overwritten: a column that already has one of the new names stays, with "_input" added to its name.
    """
    if not (isinstance(output_column, str) and output_column.strip()):
        raise InvalidInput(f"predict(output_column={output_column!r}) needs a name for the column.")
    model, rows = as_model(model), as_dataset(rows)
    added = {}
    if probabilities:
        shares = model.predict_proba(rows)
        shares = shares[:, None] if shares.ndim == 1 else shares
        classes = model.classes or range(shares.shape[1])
        added = {f"{output_column}_{name}": share for name, share in zip(classes, shares.T, strict=True)}
    added = {output_column: model.predict(rows), **added}
    table = rows.to_arrow()
    table = table.rename_columns(names_beside(table.column_names, list(added)))
    for name, values in added.items():
        table = table.append_column(name, _column(values, model))
    return Dataset(table)


def names_beside(existing: list[str], added: list[str]) -> list[str]:
    """What a table's columns are called once the `added` ones have joined them."""
    taken, names = {*existing, *added}, []
    for name in existing:
        if name in added:
            while name in taken:
                name += "_input"
            taken.add(name)
        names.append(name)
    return names


def _column(values: Array, model: Model) -> pa.Array:
    import pyarrow as pa

    if values.ndim > 1 and values.shape[1] == 1:
        return _column(values[:, 0], model)
    if values.ndim > 1:
        items = _column(values.reshape(len(values) * values.shape[1], *values.shape[2:]), model)
        return pa.FixedSizeListArray.from_arrays(items, values.shape[1])
    try:
        return pa.array(values, pa.string() if values.dtype == object and not len(values) else None)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise InvalidInput(f"predict: {model!r} gave values that do not make one column: {error}.") from None
