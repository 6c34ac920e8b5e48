"""What models trained outside Tanada share: they get their rows the way their library expects them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tanada.errors import InvalidInput, listed
from tanada.models.formats.predictor import Predictor
from tanada.models.inputs import as_frame, as_matrix, find_columns, is_table
from tanada.models.signature import Array, Signature, Task
from tanada.tables.schema import Column

if TYPE_CHECKING:
    import pandas as pd


def is_booster(model: Any) -> bool:
    return (type(model).__module__.partition(".")[0], type(model).__name__) == ("lightgbm", "Booster")


class Foreign(Predictor):
    def __init__(self, model: Any) -> None:
        self.model, self.algorithm = model, type(model).__name__
        self._booster: Any = next(filter(is_booster, (model, getattr(model, "booster_", None))), None)
        names = self._booster.feature_name() if self._booster else list(getattr(model, "feature_names_in_", ()))
        self._width: int = len(names) or getattr(model, "n_features_in_", 0)  # 0 if unknown
        if self._booster and names == [f"Column_{place}" for place in range(self._width)]:
            names = []
        inputs = tuple(Column(str(name), "any", optional=True) for name in names)
        self.signature = Signature(inputs or None, None, *self._task_and_classes())

    @abstractmethod
    def _task_and_classes(self) -> tuple[Task | None, tuple[Any, ...] | None]: ...

    @property
    def _has_categories(self) -> bool:
        return bool(self._booster and self._booster.pandas_categorical)

    def unwrap(self) -> Any:
        return self.model

    def _call(self, method: Callable[[Any], Any], rows: Any, empty: tuple[int, ...] = ()) -> Array:
        """`empty` is the shape of one row's result. Most libraries refuse zero rows, so they are not asked."""
        import numpy as np

        inputs = self._frame(as_frame(rows)) if is_table(rows) else self._array(rows)
        shape = getattr(inputs, "shape", None) or (len(inputs) if hasattr(inputs, "__len__") else None,)
        if shape[0] == 0:
            return np.empty((0, *empty))
        result = np.asarray(method(inputs))
        if shape[0] is not None and result.shape[:1] != (shape[0],):
            got = f"{len(result)} results" if result.ndim else f"a single {type(result.item()).__name__}"
            raise InvalidInput(f"{self.algorithm} gave {got} for {shape[0]} rows. It must give one result per row.")
        return result

    def _array(self, rows: Any) -> Any:
        import pandas as pd

        names = self.signature.input_names
        if hasattr(rows, "toarray") or not self._width:
            return rows
        matrix = as_matrix(rows, self._width, names)
        if self._has_categories and not any(isinstance(value, str) for value in matrix.flat):
            return matrix.astype(float)  # to LightGBM, the numbers in an array are already the categories' codes
        if not names and matrix.dtype != object:
            return matrix
        return self._frame(pd.DataFrame(matrix, columns=names or None).infer_objects())

    def _frame(self, frame: pd.DataFrame) -> Any:
        if names := self.signature.input_names:
            frame.columns = [self._spelling(str(name), names) for name in frame.columns]
            frame = frame[find_columns(names, list(frame.columns), "The model")].set_axis(names, axis=1)
        elif not self._width:
            return frame
        elif frame.shape[1] != self._width:
            raise InvalidInput(
                f"The model was trained without column names, so it needs exactly its {self._width} columns in their "
                f"order, but the table has {listed(frame.columns)}. Select them first, or in preprocess=."
            )
        for name in frame.columns[(frame.dtypes == "object") & frame.isna().all()]:
            frame[name] = float("nan")  # no library takes a column of None
        if self._has_categories:
            return self._with_categories(frame)
        return frame if names else frame.to_numpy()

    def _spelling(self, name: str, names: list[str]) -> str:
        """LightGBM turns the spaces in a name into underscores."""
        joined = name.replace(" ", "_")
        return joined if self._booster and joined in names else name

    def _with_categories(self, frame: pd.DataFrame) -> pd.DataFrame:
        """LightGBM wants the columns that were pandas categories in training to be so again."""
        known, parameters = self._booster.pandas_categorical, self._booster.params
        places = parameters.get("categorical_column") or parameters.get("categorical_feature") or ()
        if len(places) == len(known) and all(isinstance(place, int) for place in places):
            columns = frame.columns[list(places)]
        else:
            columns = frame.select_dtypes(exclude=["number", "bool"]).columns
        return frame.astype(dict.fromkeys(columns, "category"))
