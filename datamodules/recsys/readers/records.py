"""The rows that every reader of user-item data returns, before ids are numbered across splits."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...errors import DataError
from ...io.cells import Locate, first_row, parse_numbers
from ...io.parts import SPLIT_NAMES, SPLIT_SPELLINGS
from ...io.times import parse_times
from .columns import ReadOptions


@dataclass(frozen=True)
class Records:
    """The rows of one file or object.

    If there is a `shape`, `user` and `item` are int32 arrays of indices. Otherwise they are Arrow
    columns of ids.
    """

    origin: str
    user: Any
    item: Any
    value: NDArray[np.float32] | None = None
    shape: tuple[int, int] | None = None
    time: NDArray[np.int64] | None = None
    split: NDArray[np.int8] | None = None
    columns: str = ""  # the names of the columns that were read, for the summary


def records_from_columns(
    columns: Mapping[str, pa.ChunkedArray],
    origin: str,
    locate: Locate,
    settings: ReadOptions,
    delimiter: str = ",",
) -> Records:
    """Check and convert text or typed columns, which are keyed by their role, such as "user"."""
    columns = {role: _simplified(column) for role, column in columns.items()}
    for role, column in columns.items():
        if pa.types.is_nested(column.type):
            raise DataError(
                f"{origin}: the {role} column holds lists or objects. Give one per row."
            )
        is_empty = pc.is_null(column, nan_is_null=True)
        if pa.types.is_string(column.type):
            is_empty = pc.or_kleene(is_empty, pc.equal(column, ""))
        if (row := first_row(is_empty)) is not None:
            raise DataError(f"{locate(row)}: the {role} is empty. Mend or remove the row.")
    value = time = split = None
    if (column := columns.get("value")) is not None:
        if pa.types.is_string(column.type):
            value = as_values(parse_numbers(column, locate, settings.decimal, delimiter), locate)
        elif pa.types.is_temporal(column.type):
            raise DataError(f"{origin}: the value column holds {column.type}, not numbers.")
        else:
            value = as_values(np.asarray(column.cast(pa.float64(), safe=False)), locate)
    if "time" in columns:
        time = parse_times(columns["time"], locate, settings.day_first)
    if "split" in columns:
        split = _as_splits(columns["split"], locate)
    user, item = (_as_ids(columns[role], role, locate) for role in ("user", "item"))
    return Records(origin, user, item, value, None, time, split)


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


def _simplified(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace categorical codes by their values, and cast every kind of text to `pa.string()`."""
    if pa.types.is_dictionary(column.type):
        chunks = [
            _simplified(pa.chunked_array([c.dictionary])).take(c.indices) for c in column.chunks
        ]
        return pa.chunked_array(
            [piece for c in chunks for piece in c.chunks] or [pa.array([], pa.string())]
        )
    if str(column.type) in ("large_string", "string_view", "null"):
        return column.cast(pa.string())
    return column


def _as_ids(column: pa.ChunkedArray, role: str, locate: Locate) -> pa.ChunkedArray:
    """Convert a column of ids to integers or text."""
    # pandas turns a column of integers into floats if it ever had a missing value.
    if pa.types.is_floating(column.type):
        numbers = column.to_numpy()
        exact_below = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        is_bad = (numbers != np.floor(numbers)) | (np.abs(numbers) >= exact_below)
        if is_bad.any():
            row = int(is_bad.argmax())
            raise DataError(
                f"{locate(row)}: the {role} {numbers[row]} is a float that is fractional or may "
                "have lost digits. Load the column as integers or text."
            )
        return pa.chunked_array([numbers.astype(np.int64)])
    if pa.types.is_integer(column.type):
        return column
    if not isinstance(column.type, pa.BaseExtensionType):
        with suppress(pa.ArrowException):
            return column.cast(pa.string())
    return pa.chunked_array([list(map(str, column.to_pylist()))], pa.string())  # UUIDs, raw bytes


def _as_splits(column: pa.ChunkedArray, locate: Locate) -> NDArray[np.int8]:
    names = pc.utf8_lower(column.cast(pa.string()))
    spelling = pc.index_in(names, pa.array(list(SPLIT_SPELLINGS)))
    if (row := first_row(pc.is_null(spelling))) is not None:
        raise DataError(
            f"{locate(row)}: the split {column[row].as_py()!r} is not train, val or test."
        )
    codes = np.array([SPLIT_NAMES.index(name) for name in SPLIT_SPELLINGS.values()], np.int8)
    return codes.take(np.asarray(spelling))
