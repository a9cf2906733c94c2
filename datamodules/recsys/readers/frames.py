"""Reads user-item rows from typed tables: pandas, Polars, Arrow, Parquet and JSON Lines."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.json

from ...errors import DataError
from ...io.archives import File
from ...io.cells import Locate
from ...io.parquet import ParquetColumns
from .columns import ReadOptions
from .records import Records, records_from_columns


def is_frame(source: Any) -> bool:
    """Whether `source` is a data frame or an Arrow table. It imports neither pandas nor Polars."""
    return hasattr(source, "__arrow_c_stream__") or type(source).__name__.endswith("Frame")


def read_frame(frame: Any, origin: str, settings: ReadOptions) -> Records:
    if type(frame).__name__ == "LazyFrame":
        frame = frame.collect()
    if hasattr(frame, "iloc") and frame.ndim == 2:
        return _read_pandas(frame, origin, settings)
    try:
        table = pa.table(frame)
    except (TypeError, ValueError) as error:
        raise DataError(f"{origin} is not a table with a user and an item column.") from error
    return read_columns(table.column_names, table.column, origin, settings)


def read_parquet(file: File, settings: ReadOptions) -> Records:
    try:
        columns = ParquetColumns(file)
        return read_columns(columns.names, columns.read, file.origin, settings)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{file.origin} is a damaged Parquet file: {error}") from error


def read_json_lines(data: bytes, origin: str, settings: ReadOptions) -> Records:
    def locate(row: int) -> str:
        return f"{origin}, line {next(islice(_lines(data), row, None))[0]}"

    try:
        table = pyarrow.json.read_json(pa.BufferReader(data))
        roles = settings.by_name(table.column_names, origin)
        # Arrow turns ids beyond int64 into floats, and ids that look like dates into dates. Such
        # files are parsed again in Python, below.
        if all(table[roles[role]].type in (pa.int64(), pa.string()) for role in ("user", "item")):
            return read_columns(table.column_names, table.column, origin, settings, locate)
    except pa.ArrowInvalid:  # a broken line, or a column of mixed types
        pass
    rows = [_json_object(line, f"{origin}, line {number}") for number, line in _lines(data)]
    names = list({name: None for row in rows for name in row})

    def column(at: int) -> pa.ChunkedArray:
        return _as_text([row.get(names[at]) for row in rows])

    return read_columns(names, column, origin, settings, locate)


def read_columns(
    names: Sequence[str],
    column: Callable[[int], pa.ChunkedArray],
    origin: str,
    settings: ReadOptions,
    locate: Locate | None = None,
) -> Records:
    """Read a table through `column`, which fetches one column by its position.

    Only the columns that have a role are fetched, so the others may hold anything.
    """
    if list(names) == [str(at) for at in range(len(names))] and names:  # a frame with no header
        first = column(2)[:100].to_pylist() if len(names) > 2 else []
        sample = [[*names[:2], str(cell), *names[3:]] for cell in first] or [list(names)]
        roles = settings.by_position(sample, origin)
    else:
        roles = settings.by_name(names, origin)
    columns = {role: column(at) for role, at in roles.items()}
    records = records_from_columns(
        columns, origin, locate or (lambda row: f"{origin}, row {row}"), settings
    )
    return replace(records, columns=", ".join(names[at] for at in roles.values()))


def _read_pandas(frame: Any, origin: str, settings: ReadOptions) -> Records:
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)

    def column(at: int) -> pa.ChunkedArray:
        series = frame.iloc[:, at]
        try:
            converted = pa.array(series, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # numbers among strings, or huge integers
            return _as_text(series.astype(object).where(series.notna(), None).tolist())
        return (
            converted if isinstance(converted, pa.ChunkedArray) else pa.chunked_array([converted])
        )

    return read_columns([str(name) for name in frame.columns], column, origin, settings)


def _as_text(cells: list[Any]) -> pa.ChunkedArray:
    if any(isinstance(cell, list | dict) for cell in cells):
        # `records_from_columns` refuses this type, with an error that names the column's role.
        return pa.chunked_array([], pa.list_(pa.string()))
    texts = [c if c is None else str(int(c) if isinstance(c, bool) else c) for c in cells]
    return pa.chunked_array([texts], pa.string())


def _lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    return ((number, line) for number, line in enumerate(io.BytesIO(data), 1) if line.strip())


def _json_object(line: bytes, place: str) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise DataError(f"{place}: not JSON ({cause}). Give one object per line.") from error
    if not isinstance(row, dict):
        raise DataError(f"{place}: a JSON {type(row).__name__}. Give one object per line.")
    return row
