"""Opens the tables whose columns have types: data frames, Parquet, JSON Lines and NumPy's .npz."""

import io
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json
from numpy.typing import NDArray

from ..errors import DataError
from ..ops.offsets import offsets_of
from .archives import File
from .jsonl import entries
from .parquet import ParquetColumns
from .table import Table, cells_of_matrix, typed_table

_ARRAY = re.compile(rb"\s*\[\s*[\[{]")
_MOST_COLUMNS = 1000  # a mapping with more keys has ids, even if one of them is "user"


def is_frame(source: Any) -> bool:
    """Whether `source` is a data frame or an Arrow table. It imports neither pandas nor Polars."""
    return hasattr(source, "__arrow_c_stream__") or type(source).__name__.endswith("Frame")


def frame_table(
    frame: Any, origin: str, is_header: Callable[[Sequence[str]], bool], is_matrix: bool
) -> Table:
    """Open a frame. A pivoted pandas frame, or any if `is_matrix`, becomes a list of its cells."""
    if type(frame).__name__ == "LazyFrame":
        frame = frame.collect()
    if hasattr(frame, "iloc") and frame.ndim == 2:
        if frame.columns.nlevels == 2 and len(frame.columns.unique(0)) == 1:
            frame = frame.droplevel(0, axis=1)  # a pivot names its one column of values there
        axes = [str(axis.name) for axis in frame.axes if axis.name]
        is_long = is_header([*axes[:1], *map(str, frame.columns)]) and not is_header(axes)
        is_pivoted = len(axes) == 2 and not is_long
        holds_numbers = frame.size and all(kind.kind in "biuf" for kind in frame.dtypes)
        has_row_ids = frame.index.name or frame.index.dtype.kind not in "iu"
        if holds_numbers and (is_pivoted or (is_matrix and has_row_ids)):
            return _pivoted_table(frame, origin)
        return _pandas_table(frame, origin)
    try:
        table = pa.table(frame)
    except (TypeError, ValueError) as error:
        raise DataError(f"{origin} is not a table of rows and columns.") from error
    return typed_table(origin, table.column_names, table.column)


def parquet_table(file: File) -> Table:
    def guarded(work: Callable[[], Any]) -> Any:
        try:
            return work()
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{file.origin} is a damaged Parquet file: {error}") from error

    columns = guarded(lambda: ParquetColumns(file))
    # pandas stores the row numbers of a shuffled or filtered frame as a last column.
    names = columns.names[: -1 if columns.names[-1:] == ["__index_level_0__"] else None]
    return typed_table(file.origin, names, lambda at: guarded(lambda: columns.read(at)))


def arrays_table(arrays: Mapping[str, NDArray[Any]], origin: str) -> Table:
    """Open the arrays of a .npz file as named columns."""
    columns = list(arrays.values())
    if len({column.shape for column in columns}) != 1 or columns[0].ndim != 1:
        shapes = {key: list(array.shape) for key, array in arrays.items()}
        raise DataError(f"{origin} must hold columns of one length, not {shapes}.")
    return typed_table(origin, list(arrays), lambda at: pa.chunked_array([pa.array(columns[at])]))


def json_lines_table(data: bytes, origin: str) -> Table:
    """Open JSON whose rows are objects or lists, on a line each or in one array."""
    is_array = _ARRAY.match(data) is not None

    def locate(row: int) -> str:
        if is_array:
            return f"{origin}, record {row + 1}"
        return f"{origin}, line {next(islice(_lines(data), row, None))[0]}"

    def as_text() -> Table:
        if is_array:
            values = list(entries(data.decode(), origin))
        else:
            values = [
                _json_value(line, f"{origin}, line {number}") for number, line in _lines(data)
            ]
        kind = list if values and isinstance(values[0], list) else dict
        for at, value in enumerate(values):
            if not isinstance(value, kind):
                raise DataError(
                    f"{locate(at)}: a JSON {type(value).__name__}. Give one object per line."
                )
        rows = [dict(enumerate(value)) if kind is list else value for value in values]
        keys = list({key: None for row in rows for key in row})
        return typed_table(
            origin, [*map(str, keys)], lambda at: _as_text([r.get(keys[at]) for r in rows]), locate
        )

    if data[:1000].lstrip().startswith(b"["):
        return as_text()
    try:
        table = pyarrow.json.read_json(pa.BufferReader(data))
    except pa.ArrowInvalid:  # a broken line, or a column of mixed types
        return as_text()
    return replace(typed_table(origin, table.column_names, table.column, locate), as_text=as_text)


def only_json_object(data: bytes, origin: str) -> dict[str, Any] | None:
    """The object that is all of `data`, or None if it holds anything else."""
    if not re.match(rb"\s*\{", data):
        return None
    first, *others = islice(entries(data.decode(), origin), 2)
    return None if others else first


def keyed_table(
    mapping: Mapping[Any, Any], origin: str, is_header: Callable[[Sequence[str]], bool]
) -> Table:
    """Open a mapping of ids to their attributes, or else one whose keys are a header."""
    keys, values = list(map(str, mapping)), [_listed(value) for value in mapping.values()]
    if len(keys) <= _MOST_COLUMNS and is_header(keys):
        if all(isinstance(value, dict) for value in values):  # as pandas writes a frame
            values = [[value.get(row) for row in values[0]] for value in values]
        elif not all(isinstance(value, list) for value in values):  # a single row
            values = [[value] for value in values]
        if len(set(map(len, values))) > 1:
            raise DataError(f"The columns of {origin} differ in length.")
        return typed_table(origin, keys, lambda at: _as_text(values[at]))
    rows = [value if isinstance(value, dict) else {"attributes": value} for value in values]
    rows = [{} if value is None else row for value, row in zip(values, rows, strict=True)]
    names = list({name: None for row in rows for name in row if not is_header([str(name)])})
    columns: list[Any] = [keys, *([row.get(name) for row in rows] for name in names)]
    return typed_table(origin, ["id", *map(str, names)], lambda at: _as_text(columns[at]))


def _listed(value: Any) -> Any:
    """Make a list of any collection but a mapping, and Python's own scalar of NumPy's."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return list(value) if isinstance(value, tuple) else value


def _pandas_table(frame: Any, origin: str) -> Table:
    index = frame.index
    if levels := [name for name in index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    names = [str(name) for name in frame.columns]
    table = typed_table(origin, names, lambda at: pa.chunked_array(_as_arrow(frame.iloc[:, at])))
    if any(index.names):
        return table
    if index.dtype.kind == "O":
        return replace(table, unread_index="text" if index.is_unique else "both")
    has_repeats = table.names is None and not index.is_unique
    return replace(table, unread_index="repeats") if has_repeats else table


def _pivoted_table(frame: Any, origin: str) -> Table:
    rows, columns = (
        pa.concat_arrays(_as_arrow(axis.to_flat_index().to_series())) for axis in frame.axes
    )
    cells = frame.to_numpy(np.float64, na_value=np.nan).T
    table = cells_of_matrix(origin, rows, columns, list(cells))
    return replace(table, names=[*(str(axis.name) for axis in frame.axes), "value"])


def _as_arrow(series: Any) -> list[pa.Array]:
    try:
        converted = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # numbers among strings, or huge integers
        converted = _as_text(series.astype(object).where(series.notna(), None).tolist())
    if isinstance(converted, pa.ChunkedArray):
        return converted.chunks or [pa.array([], converted.type)]
    return [converted]


def _as_text(cells: list[Any]) -> pa.ChunkedArray:
    """A column of text, or of lists of text if any cell is a list. Objects keep only their type."""
    cells = [_listed(cell) for cell in cells]
    if any(isinstance(cell, dict) for cell in cells):
        return pa.chunked_array([pa.nulls(len(cells), pa.struct([]))])
    if any(isinstance(cell, list) for cell in cells):
        rows = [cell if isinstance(cell, list) else [cell] * (cell is not None) for cell in cells]
        flat = _as_text([entry for row in rows for entry in row]).combine_chunks()
        offsets, is_null = offsets_of([*map(len, rows)]), [cell is None for cell in cells]
        return pa.chunked_array([pa.ListArray.from_arrays(offsets, flat, mask=pa.array(is_null))])
    texts = [c if c is None else str(int(c) if isinstance(c, bool) else c) for c in cells]
    return pa.chunked_array([texts], pa.string())


def _lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    return ((number, line) for number, line in enumerate(io.BytesIO(data), 1) if line.strip())


def _json_value(line: bytes, place: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise DataError(f"{place}: not JSON ({cause}). Give one object per line.") from error
