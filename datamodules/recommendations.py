"""Top-k lists, and their files."""

import csv
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray
from torch import Tensor

from freshbatch.errors import DataError

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_PLAIN_NUMBER = re.compile(r"0|[1-9][0-9]{0,10}")
# What a spreadsheet would run as a formula, or turn into a number, a date, a time or a boolean.
_CONVERTED = re.compile(
    rf"[\s=+\-@#'].*|true|false|(?=.*\d)([\W\d]|{_MONTH}|(?<=[\d.])[et](?=[\d+-])|[ap]m| [ap])+",
    re.IGNORECASE | re.DOTALL,
)


class Recommendations(NamedTuple):
    """One batch of `trainer.predict`, best first.

    Attributes:
        user: int64 [B].
        item: int64 [B, top_k]; -1 where the user has run out of unseen items.
        score: float32 [B, top_k].
        user_id: [B], the source's own ids, if the Trainer was given the DataModule.
        item_id: object [B, top_k], the source's own ids; None where `item` is -1.
    """

    user: Tensor
    item: Tensor
    score: Tensor
    user_id: NDArray[Any]
    item_id: NDArray[Any]


def checked_path(path: str | os.PathLike[str], sources: Iterable[Any]) -> Path:
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".csv", ".parquet"):
        raise DataError(f"Recommendations are written as .csv or .parquet, not as {target.name}.")
    paths = [Path(s).expanduser().resolve() for s in sources if isinstance(s, str | os.PathLike)]
    if target.resolve() in paths:
        raise DataError(f"{target} is the source. Write the recommendations to another file.")
    return target


def write_recommendations(
    batches: Iterable[Recommendations], path: Path, user_ids: NDArray[Any], item_ids: NDArray[Any]
) -> None:
    """Rows of user_id, rank, item_id and score. The file appears whole or not at all."""
    write = _write_csv if path.suffix.lower() == ".csv" else pyarrow.parquet.write_table
    users, items = pa.array(user_ids), pa.array(item_ids)
    schema = pa.schema(
        {"user_id": users.type, "rank": pa.int64(), "item_id": items.type, "score": pa.float32()}
    )
    rows = [pa.record_batch(_columns(batch, users, items), schema=schema) for batch in batches]
    table = pa.Table.from_batches(rows, schema)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            write(table, partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror or error}.") from error


def _columns(batch: Recommendations, user_ids: pa.Array, item_ids: pa.Array) -> list[Any]:
    user, item, score = (tensor.numpy(force=True) for tensor in batch[:3])
    row, at = np.nonzero(item >= 0)
    return [user_ids.take(user[row]), at + 1, item_ids.take(item[row, at]), score[row, at]]


def _write_csv(table: pa.Table, path: Path) -> None:
    cells = {
        id_: _as_cell(str(id_))
        for name in ("user_id", "item_id")
        for id_ in table[name].unique().to_pylist()
    }
    # Excel takes a file with no byte-order mark for Windows-1252.
    encoding = "utf-8" if all(cell.isascii() for cell in cells.values()) else "utf-8-sig"
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file)
        writer.writerow(table.column_names)
        for batch in table.to_batches():
            columns = zip(*batch.to_pydict().values(), strict=True)
            writer.writerows((cells[u], rank, cells[i], f"{s:.7g}") for u, rank, i, s in columns)


def _as_cell(id_: str) -> str:
    """An apostrophe keeps a cell text. Ids that start with one get another, so it can be undone."""
    is_changed = _CONVERTED.fullmatch(id_) and not _PLAIN_NUMBER.fullmatch(id_)
    return f"'{id_}" if is_changed else id_
