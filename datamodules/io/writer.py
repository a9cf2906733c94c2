"""Tables of predictions as CSV or Parquet, in which the user's ids stay what they are."""

import csv
import os
import re
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from ..errors import DataError
from .replacing import replacing

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_PLAIN_NUMBER = re.compile(r"0|[1-9][0-9]{0,10}")
# What a spreadsheet would run as a formula, or turn into a number, a date, a time or a boolean.
_CONVERTED = re.compile(
    rf"[\s=+\-@#'].*|true|false|(?=.*\d)([\W\d]|{_MONTH}|(?<=[\d.])[et](?=[\d+-])|[ap]m| [ap])+",
    re.IGNORECASE | re.DOTALL,
)
_ROWS_AT_ONCE = 1 << 16


def checked_path(path: str | os.PathLike[str], source: Any) -> Path:
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".csv", ".parquet"):
        raise DataError(f"Predictions are written as .csv or .parquet, not as {target.name}.")
    sources = source.values() if isinstance(source, dict) else [source]
    paths = [Path(s).expanduser().resolve() for s in sources if isinstance(s, str | os.PathLike)]
    if target.resolve() in paths:
        raise DataError(f"{target} is the source. Write the predictions to another file.")
    return target


def write_table(table: pa.Table, path: Path) -> None:
    """The file appears whole or not at all. Columns of text or named like "user_id" hold ids."""
    write = _write_csv if path.suffix.lower() == ".csv" else pyarrow.parquet.write_table
    with replacing(path) as partial:
        write(table, partial)


def _write_csv(table: pa.Table, path: Path) -> None:
    ids = [f.name for f in table.schema if f.name.endswith("_id") or pa.types.is_string(f.type)]
    cells = {id_: _as_cell(str(id_)) for name in ids for id_ in table[name].unique().to_pylist()}

    def spelt(name: str, values: list[Any]) -> Any:
        if name in ids:
            return map(cells.get, values)
        return map("{:.7g}".format, values) if table[name].type == pa.float32() else values

    # Excel takes a file with no byte-order mark for Windows-1252.
    encoding = "utf-8" if all(cell.isascii() for cell in cells.values()) else "utf-8-sig"
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file)
        writer.writerow(table.column_names)
        for batch in table.to_batches(_ROWS_AT_ONCE):
            columns = (spelt(name, values) for name, values in batch.to_pydict().items())
            writer.writerows(zip(*columns, strict=True))


def _as_cell(id_: str) -> str:
    """An apostrophe keeps a cell text. Ids that start with one get another, so it can be undone."""
    is_changed = _CONVERTED.fullmatch(id_) and not _PLAIN_NUMBER.fullmatch(id_)
    return f"'{id_}" if is_changed else id_
