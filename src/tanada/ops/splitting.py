"""Parts a table into rows to train on and rows to evaluate on."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any, NamedTuple

from tanada.arguments import require_whole
from tanada.errors import InvalidInput
from tanada.models.encoding import as_instants, decoded, gaps, kind_of
from tanada.models.inputs import as_dataset, find_columns
from tanada.models.signature import Array
from tanada.tables.dataset import Dataset

if TYPE_CHECKING:
    import pyarrow as pa


class Split(NamedTuple):
    train: Dataset[Any]
    evaluation: Dataset[Any]


def split(
    rows: Dataset[Any],
    train: float = 0.8,
    seed: int = 0,
    stratify: str | None = None,
    group: str | None = None,
    time: str | None = None,
) -> Split:
    """Puts the share `train` of the rows in one part and the rest in the other, keeping their order.

    Rows are drawn at random, or by one of three columns: `stratify` keeps each of its values' shares, `group` keeps
    equal values together, and `time` trains on the earliest rows.
    """
    import numpy as np

    if not (isinstance(train, numbers.Real) and 0 < train < 1):
        raise InvalidInput(f"split(train={train!r}) needs a share between 0 and 1, such as 0.8.")
    require_whole("split", 0, seed=seed)
    ways = {way: name for way, name in {"stratify": stratify, "group": group, "time": time}.items() if name is not None}
    if len(ways) > 1:
        raise InvalidInput(f"split takes one of stratify, group and time, but got {' and '.join(ways)}. Choose one.")
    table = as_dataset(rows).to_arrow()
    if len(table) < 2:
        raise InvalidInput(f"split needs at least 2 rows, but got {len(table)}. Check the step or file that made them.")
    random = np.random.RandomState(seed)  # unlike Generator's, its stream is the same in every NumPy release
    if ways:
        [(way, name)] = ways.items()
        where = f'split({way}="{name}")'
        column = decoded(table[find_columns([name], table.column_names, f"split({way}=...)")[0]])
        codes = _ranks(_times(column, where) if way == "time" else column, where)
        if way == "stratify":
            chosen = _by_stratum(codes, train, random.permutation(len(table)), where)
        else:
            chosen = _by_unit(codes if way == "time" else random.permutation(codes.max() + 1)[codes], train, where)
    else:
        chosen = _by_unit(random.permutation(len(table)), train, "split")
    return Split(Dataset(table.filter(chosen)), Dataset(table.filter(~chosen)))


def _ranks(column: pa.ChunkedArray, where: str) -> Array:
    """Numbers the distinct values in order from 0. Missing values count as one more."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_floating(column.type):  # NaN is missing, and -0.0 is 0.0
        column = pc.if_else(pc.is_nan(column), None, pc.add(column, 0.0))
    try:
        distinct = column.unique().sort()
    except (pa.ArrowNotImplementedError, pa.ArrowTypeError):
        raise InvalidInput(f"{where} cannot compare values of {column.type}. Convert the column.") from None
    ranks: Array = pc.index_in(column, value_set=distinct).to_numpy()
    return ranks


def _times(column: pa.ChunkedArray, where: str) -> pa.ChunkedArray:
    import pyarrow as pa

    if (missing := gaps(column)).any():
        raise InvalidInput(
            f"{where}: the time is missing in {missing.sum():,} of {len(column):,} rows, first in row "
            f"{missing.argmax() + 1}. Fill or drop those rows first."
        )
    try:
        return as_instants(column) if kind_of(column.type) == "text" else column
    except pa.ArrowInvalid as error:
        raise InvalidInput(f"{where} needs dates, numbers or text like 2024-01-31. {error}. Convert it.") from None


def _by_unit(units: Array, share: float, where: str) -> Array:
    """Takes whole units from the first on, up to the boundary nearest to the share."""
    import numpy as np

    boundaries = np.bincount(units).cumsum()[:-1]
    if not len(boundaries):
        raise InvalidInput(f"{where}: every row has the same value, so the rows cannot be parted. Use another column.")
    chosen: Array = units <= abs(boundaries - share * len(units)).argmin()
    return chosen


def _by_stratum(strata: Array, share: float, shuffled: Array, where: str) -> Array:
    import numpy as np

    sizes = np.bincount(strata)
    if len(sizes) > len(strata) / 2 and (sizes == 1).mean() > 0.9:
        raise InvalidInput(f"{where}: nearly every row has a value of its own. Stratify by a column of classes.")
    # Every stratum is trained on, and evaluated on too if it has a second row.
    most = np.maximum(sizes - 1, 1)
    quotas = np.floor(sizes * share).astype(int).clip(1, most)
    neediest = np.argsort(quotas - sizes * share, kind="stable")
    spare = max(0, round(len(strata) * share) - quotas.sum())
    quotas[neediest[(quotas < np.minimum(most, sizes * share))[neediest]][:spare]] += 1
    order = shuffled[strata[shuffled].argsort(kind="stable")]
    chosen = np.empty(len(strata), bool)
    chosen[order] = np.arange(len(strata)) < np.repeat(sizes.cumsum() - sizes + quotas, sizes)
    return chosen
