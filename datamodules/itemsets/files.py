"""Reads an item set from NumPy files or tables. Each array or named column becomes a column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import DataError
from ..io.archives import File
from ..io.cells import numbers_with_gaps
from ..io.numpy_files import holds_arrays, read_plain_arrays
from ..io.roles import TableSpec
from ..io.table import Table
from ..io.table_reader import TableReader
from .conversion import as_tensor
from .tables import ItemSet

_UNNAMED = ""  # the key of the only column of a .npy file, or of a table with no header


def read_files(files: Sequence[File], notes: list[str]) -> ItemSet:
    """Read the files of one split, and join their rows."""
    reader = TableReader(TableSpec([], has_options=False), notes)
    parts = [
        read_plain_arrays(file) if holds_arrays(file) else _arrays_of(reader.open(file))
        for file in files
    ]
    if not (parts := [part for part in parts if part]):
        raise DataError(
            f"{files[0].origin} holds no items. Give a table of numbers, or save one array for "
            "each column with np.savez."
        )
    columns = parts[0]
    try:
        if len(parts) > 1:
            forms = [{name: array.shape[1:] for name, array in part.items()} for part in parts]
            if other := next((form for form in forms if form != forms[0]), None):
                raise DataError(f"its parts have different columns, {forms[0]} and {other}.")
            columns = {name: np.concatenate([part[name] for part in parts]) for name in columns}
        tensors = [own if own.dtype.kind in "biufc" else as_tensor(own) for own in columns.values()]
        return ItemSet(tuple(tensors), None if [*columns] == [_UNNAMED] else [*columns])
    except DataError as error:
        raise DataError(f"{files[0].origin}: {error}") from error


def _arrays_of(table: Table) -> dict[str, NDArray[Any]]:
    positions = range(table.index_columns, table.width)
    if not positions or not table.sample(positions[0]):
        return {}
    columns = table.read(positions)
    names = [table.names[at] if table.names else str(at) for at in positions]
    arrays = [_as_array(c, name, table) for c, name in zip(columns, names, strict=True)]
    if table.names is None:
        for name, array in zip(names, arrays, strict=True):
            if array.dtype.kind == "i" and any(other.dtype.kind == "f" for other in arrays):
                _refuse_long_numbers(np.abs(array) > 2**53, name, table)
        return {_UNNAMED: arrays[0] if len(arrays) == 1 else np.column_stack(arrays)}
    if len(set(names)) < len(names):
        raise DataError(f"{table.origin} has columns of the same name, among {names}.")
    return dict(zip(names, arrays, strict=True))


def _as_array(column: pa.ChunkedArray, name: str, table: Table) -> NDArray[Any]:
    """Convert a column to [n], or one of equally long lists to [n, k]. A gap becomes NaN."""
    if pa.types.is_nested(column.type) and hasattr(column.type, "value_type"):
        lengths = pc.list_value_length(column)
        if lengths.null_count or len(lengths.unique()) > 1:
            raise DataError(f"{table.origin}: the lists of column {name!r} differ in length.")
        flat = _as_array(pc.list_flatten(column), name, table)
        return flat.reshape(len(column), lengths[0].as_py() if len(column) else 0, *flat.shape[1:])
    if column.type != pa.string():
        array = column.to_numpy()
        if array.dtype.kind not in "biuf":
            raise DataError(f"{table.origin}: column {name!r} holds {column.type}, not numbers.")
        if pa.types.is_integer(column.type) and column.null_count:
            _refuse_long_numbers(np.abs(array) >= 2**53, name, table)
        return np.array(array)
    is_whole = np.asarray(pc.match_substring_regex(column, r"^-?\d+$").fill_null(False))
    if is_whole.all():
        try:
            return np.array(column.cast(pa.int64()))
        except pa.ArrowInvalid:  # beyond int64, and refused below
            pass
    numbers = numbers_with_gaps(column, table.locate, None, table.delimiter)
    _refuse_long_numbers(is_whole & (np.abs(numbers) >= 2**53), name, table)
    return numbers


def _refuse_long_numbers(is_long: NDArray[np.bool_], name: str, table: Table) -> None:
    if is_long.any():
        raise DataError(
            f"{table.locate(int(is_long.argmax()))}: the whole number in column {name!r} would "
            "lose digits as a float. Give the table a header, and that column only 64-bit integers."
        )
