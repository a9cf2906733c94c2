"""The one writer of predictions: CSV, Parquet or JSON Lines, with the user's ids as they are."""

import codecs
import csv
import errno
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from ..errors import DataError
from .replacing import partial_path, renamed_when_whole, unwritable
from .source_files import SourceFiles

TABLE_SUFFIXES = (".csv", ".parquet")

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_PLAIN_NUMBER = re.compile(r"0|[1-9][0-9]{0,10}")
# What a spreadsheet would run as a formula, or turn into a number, a date, a time or a boolean.
_CONVERTED = re.compile(
    rf"[\s=+\-@#'].*|true|false|(?=.*\d)([\W\d]|{_MONTH}|(?<=[\d.])[et](?=[\d+-])|[ap]m| [ap])+",
    re.IGNORECASE | re.DOTALL,
)
ROWS_AT_ONCE = 1 << 16
_PREDICTION_COLUMNS = re.compile(
    rb"_id,rank,[a-z_,]+,score$|(row|graph|node|tail|target),prediction(,score)?$"
    rb'|, "predicted_\w+": '
)


class PredictionFile:
    """A path that predictions can be written to. The file appears whole or not at all.

    Making one refuses a path that could not be written, or that is a file of the source.

    Args:
        suffixes: Those that the path may have, or None for any.
    """

    def __init__(
        self, path: str | os.PathLike[str], source: SourceFiles, suffixes: Sequence[str] | None
    ) -> None:
        self._path = target = Path(os.path.expanduser(path))  # noqa: PTH111 - as in existing_path
        if suffixes is not None and target.suffix.lower() not in suffixes:
            raise DataError(
                f"Predictions are written as {' or '.join(suffixes)}, not as {target.name}."
            )
        with self._reporting_failure():
            if target.is_file():
                _refuse_source_file(target, source)
            if not self._is_stream():
                _try_writing(Path(os.path.realpath(target)))

    def write_table(self, table: pa.Table) -> None:
        """Write CSV or Parquet. Columns of text, and those named like "user_id", hold ids."""
        with self.table_writer(table.schema, table.columns) as write:
            write(table)

    @contextmanager
    def table_writer(
        self, schema: pa.Schema, ids: Iterable[pa.Array]
    ) -> Iterator[Callable[[pa.Table], None]]:
        """Like `write_table`, for a table that comes in pieces. This yields what writes a piece.

        Args:
            ids: All the text that the pieces may hold. A CSV in a pipe cannot take back its first
                bytes, so they depend on this.
        """
        with self._writing() as path:
            if self._path.suffix.lower() != ".csv":
                with pyarrow.parquet.ParquetWriter(path, schema) as parquet:
                    yield parquet.write_table
                return
            # Excel takes a file with no byte-order mark for Windows-1252.
            has_mark, needs_mark = not all(map(_is_ascii, ids)), False
            with path.open("w", encoding="utf-8-sig" if has_mark else "utf-8", newline="") as file:
                rows = csv.writer(file)
                rows.writerow(schema.names)

                def write(table: pa.Table) -> None:
                    nonlocal needs_mark
                    needs_mark = needs_mark or not all(map(_is_ascii, table.columns))
                    rows.writerows(_csv_rows(table))

                yield write
            if has_mark and not needs_mark and not self._is_stream():
                _remove_mark(path)

    def write_records(self, records: Iterable[Mapping[str, Any]]) -> None:
        """Write JSON Lines."""
        with self._writing() as path, path.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)

    def _is_stream(self) -> bool:
        """A pipe or a device, such as /dev/stdout, must be written to and not replaced."""
        return self._path.is_fifo() or self._path.is_char_device()

    @contextmanager
    def _writing(self) -> Iterator[Path]:
        with self._reporting_failure():
            if self._is_stream():
                yield self._path
                return
            real = Path(os.path.realpath(self._path))  # a link stays, and its target is replaced
            real.parent.mkdir(parents=True, exist_ok=True)
            with renamed_when_whole(partial_path(real), real) as partial:
                yield partial

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = unwritable(self._path, error)
            raise DataError(f"Cannot write the predictions. {cause} Name another file.") from error


def _refuse_source_file(target: Path, source: SourceFiles) -> None:
    """Only an earlier run's predictions, which lie unread in a source's folder, may be replaced."""
    same = {path for path in source.found if path.exists() and path.samefile(target)}
    if same & source.read or (same and not _holds_predictions(target)):
        raise DataError(
            f"{target} is the source, or one of its files. Write the predictions to another file."
        )


def _holds_predictions(path: Path) -> bool:
    """Whether the file's columns, or the keys of its first record, are those that we write."""
    try:
        start = ",".join(pyarrow.parquet.read_schema(path).names).encode()
    except pa.ArrowInvalid:
        with path.open("rb") as file:
            start = file.readline(1 << 12).strip()
    return bool(_PREDICTION_COLUMNS.search(start))


def _try_writing(target: Path) -> None:
    """Make and remove an empty file in the nearest folder above `target` that exists."""
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    folder = next(parent for parent in target.parents if parent.exists())
    trial = folder / partial_path(target).name
    trial.touch()
    trial.unlink()


def _is_ascii(column: pa.Array) -> bool:
    return not _is_text(column.type) or pc.all(pc.string_is_ascii(column), min_count=0).as_py()


def _remove_mark(path: Path) -> None:
    """Move the file's content up over its byte-order mark, in place."""
    with path.open("rb") as source, path.open("r+b") as target:
        source.seek(len(codecs.BOM_UTF8))
        shutil.copyfileobj(source, target)
        target.truncate()


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _csv_rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    def spelt(name: str, column: pa.Array) -> Iterable[Any]:
        values: list[Any] = column.to_pylist()
        if name.endswith("_id") or _is_text(column.type):
            return map({id_: _as_cell(str(id_)) for id_ in set(values)}.get, values)
        return map("{:.7g}".format, values) if column.type == pa.float32() else values

    for batch in table.to_batches(ROWS_AT_ONCE):
        yield from zip(*map(spelt, batch.schema.names, batch.columns), strict=True)


def _as_cell(id_: str) -> str:
    """An apostrophe keeps a cell text. Ids that start with one get another, so it can be undone."""
    is_changed = _CONVERTED.fullmatch(id_) and not _PLAIN_NUMBER.fullmatch(id_)
    return f"'{id_}" if is_changed else id_
