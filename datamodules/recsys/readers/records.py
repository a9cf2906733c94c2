"""The rows that every reader of user-item data returns, before ids are numbered across splits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...errors import DataError
from ...io.cells import Locate
from ...io.parts import as_splits
from ...io.table_reader import Columns


@dataclass(frozen=True)
class Records:
    """The rows of one file or object.

    If there is a `shape`, `user` and `item` are int32 arrays of indices. Otherwise they are Arrow
    columns of ids. `has_row_order` is false for the entries of a matrix.
    """

    origin: str
    user: Any
    item: Any
    value: NDArray[np.float32] | None = None
    shape: tuple[int, int] | None = None
    time: NDArray[np.int64] | None = None
    split: NDArray[np.int8] | None = None
    has_row_order: bool = True
    weight: NDArray[np.float32] | None = None


def records_from_columns(columns: Columns) -> Records:
    table, cells = columns.table, columns.cells
    user, item, time = cells["user"], cells["item"], cells.get("time")
    value = as_values(cells["value"], table.locate) if "value" in cells else None
    weight = _as_weights(cells["weight"], table.locate) if "weight" in cells else None
    split = as_splits(cells["split"], table.locate) if "split" in cells else None
    if table.declared.directed is False:  # the file holds one half of a symmetric matrix
        mirrored = np.flatnonzero(np.asarray(pc.not_equal(user, item)))
        user, item = (
            pa.chunked_array([*own.chunks, *other.take(mirrored).chunks])
            for own, other in ((user, item), (item, user))
        )
        value, time, split, weight = (
            c if c is None else np.r_[c, c[mirrored]] for c in (value, time, split, weight)
        )
    has_row_order = table.declared.has_row_order
    return Records(table.origin, user, item, value, None, time, split, has_row_order, weight)


def as_values(numbers: NDArray[Any], locate: Locate) -> NDArray[np.float32]:
    """Convert to float32. Refuse values that are not finite, that overflow or that round to 0."""
    with np.errstate(over="ignore"):
        values = numbers.astype(np.float32)
    is_bad = ~np.isfinite(values) | ((values == 0) & (numbers != 0))
    if is_bad.any():
        row = int(is_bad.argmax())
        raise DataError(
            f"{locate(row)}: the value {numbers[row]} is not a finite number within float32's "
            "range. Mend or remove it."
        )
    return values


def _as_weights(numbers: NDArray[Any], locate: Locate) -> NDArray[np.float32]:
    if (is_negative := numbers < 0).any():
        row = int(is_negative.argmax())
        raise DataError(
            f"{locate(row)}: the weight {numbers[row]:g} is below 0. Mend or remove it."
        )
    return as_values(numbers, locate)
