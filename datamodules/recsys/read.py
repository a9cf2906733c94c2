"""Reads any `source` of user-item data into one log, and numbers its ids."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
import torch
from numpy.typing import NDArray

from ..core.ids import Ids
from ..errors import DataError
from ..io.archives import File
from ..io.frames import arrays_table, is_frame
from ..io.numpy_files import read_matrix_or_arrays
from ..io.parts import SPLIT_NAMES, existing_path
from ..io.sources import UNSPLIT, by_key, name_of, with_part_names
from ..io.table import Table
from ..io.table_reader import TableReader
from ..io.text import read_text
from .readers.arrays import read_array, read_sparse
from .readers.columns import ReadOptions
from .readers.files import find_parts
from .readers.negatives import NegativeRecords, read_negatives
from .readers.records import Records, records_from_columns
from .synthetic import synthetic_records
from .tables import GivenNegatives, Log

ROW_ORDER = "Time: the order of the rows"  # the line of the summary that says so
_NEGATIVES = "negatives"
_SECOND = 10**6  # a row's number counts as seconds, like a counter in a column of times


def find_interactions(
    source: Any, negative_paths: Sequence[Any] | None, notes: list[str]
) -> dict[str, Any]:
    """Find the files and objects to read, each under a key that starts with the name of its part.

    If `negative_paths` is None, any files of evaluation negatives beside the source are used.
    """
    parts, negatives = find_parts(source, notes)
    if negative_paths is not None:
        negatives = [File.at(existing_path(path)) for path in negative_paths]
    return by_key(parts | {_NEGATIVES: negatives})


def read_interactions(
    found: dict[str, Any],
    settings: ReadOptions,
    unneeded: tuple[str, ...],
    notes: list[str],
    takes_any_id: bool = False,
) -> tuple[Log, list[str]]:
    """Combine what `find_interactions` found into one log. Also say which columns were read.

    Args:
        unneeded: The roles that nothing uses. They are not read, so a fault in them does no harm.
        takes_any_id: As in `TableSpec`.
    """
    tables = TableReader(replace(settings.spec(unneeded), takes_any_id=takes_any_id), notes)
    names, negatives = [], []
    parts: list[Records] = []
    for name, part in with_part_names(found):
        if name == _NEGATIVES:
            negatives.append(read_negatives(read_text(part), part.origin))
            continue
        role = "The source" if name == UNSPLIT else f"The {name} source"
        is_synthetic = part is None and name == UNSPLIT
        records = (
            synthetic_records() if is_synthetic else _read(part, role, settings, tables, notes)
        )
        if settings.time_column == "row" and records.time is None:
            if not records.has_row_order:
                raise DataError(
                    f"{records.origin} is a matrix, so time_column='row' has no meaning."
                )
            start = sum(len(earlier.user) for earlier in parts)
            records = replace(records, time=np.arange(start, start + len(records.user)) * _SECOND)
        names.append(name)
        parts.append(records if settings.value_column != "none" else replace(records, value=None))
    log, lines = _combine(parts, negatives), tables.summary_lines()
    if settings.time_column == "row" and not any("time = " in line for line in lines):
        lines.append(ROW_ORDER)
    if UNSPLIT not in names:
        codes = np.array([SPLIT_NAMES.index(name) for name in names], np.int8)
        log = replace(log, split=codes.repeat([len(part.user) for part in parts]))
    return log, lines


def _read(
    source: Any, role: str, settings: ReadOptions, tables: TableReader, notes: list[str]
) -> Records:
    if isinstance(source, Records):
        return source
    name = None
    if isinstance(source, File) and source.name.suffix.lower() in (".npz", ".npy"):
        name, source = source.origin, _numpy_content(source)
    if isinstance(source, torch.Tensor) and source.layout == torch.strided:
        source = (source.float() if source.dtype == torch.bfloat16 else source).numpy(force=True)
    if isinstance(source, np.ndarray) and source.ndim == 2 and settings.format == "matrix":
        source = scipy.sparse.coo_array(source)
    if scipy.sparse.issparse(source) or isinstance(source, np.ndarray):
        if chosen := [r.name for r in settings.spec().roles if r.choice not in (None, "none")]:
            raise DataError(
                f"{chosen[0]}_column does not apply to arrays and matrices. Pass a table instead."
            )
        if isinstance(source, np.ndarray):
            return read_array(source, name or f"{role} array")
        return read_sparse(source, name or f"{role} matrix", notes)
    if not isinstance(source, File | Table) and not is_frame(source):
        raise DataError(
            f"{role} is a {type(source).__name__}. It must be a path, a list of paths, a pandas, "
            "Polars or Arrow table, a NumPy array, a SciPy sparse matrix, or a mapping of those "
            "under train, val and test."
        )
    columns = tables.read(source, f"{role} table")
    has_no_values = settings.value_column is None and "value" not in columns.cells
    way_out = "Every value is 1, unless value_column names one." if has_no_values else ""
    tables.note_unread(columns.table, columns.unread, way_out)
    return records_from_columns(columns)


def _numpy_content(file: File) -> Any:
    """Return the sparse matrix, the one array or the table of named columns that a file holds."""
    content = read_matrix_or_arrays(file)
    return arrays_table(content, file.origin) if isinstance(content, dict) else content


def _combine(parts: list[Records], negatives: list[NegativeRecords]) -> Log:
    """Concatenate the parts, and number their ids together with those of the given negatives."""
    origin = name_of([part.origin for part in parts])
    shapes = [part.shape for part in parts if part.shape is not None]
    users = [part.user for part in parts] + [given.user for given in negatives]
    items = [part.item for part in parts] + [given.item for given in negatives]
    items += [given.negatives for given in negatives]
    if len(shapes) == len(parts):
        user_ids, item_ids = (Ids(max(sizes)) for sizes in zip(*shapes, strict=True))
        users, items = (
            [_as_indices(c, user_ids) for c in users],
            [_as_indices(c, item_ids) for c in items],
        )
    elif not shapes:
        (user_ids, users), (item_ids, items) = Ids.encode(users), Ids.encode(items)
    else:
        raise DataError(
            f"{origin}: files and tables hold ids, and arrays hold indices, so they cannot be "
            "mixed. Give all splits in one form."
        )
    given = tuple(
        GivenNegatives(
            records.origin,
            users[at],
            items[at],
            items[at + len(negatives)].reshape(len(users[at]), -1),
        )
        for at, records in enumerate(negatives, len(parts))
    )
    values = [np.ones(len(p.user), np.float32) if p.value is None else p.value for p in parts]
    return Log(
        origin,
        user_ids,
        item_ids,
        np.concatenate(users[: len(parts)]),
        np.concatenate(items[: len(parts)]),
        np.concatenate(values) if any(part.value is not None for part in parts) else None,
        _concatenate_optional([part.split for part in parts if len(part.user)]),
        _concatenate_optional([part.time for part in parts if len(part.user)]),
        given,
        _concatenate_optional([part.weight for part in parts if len(part.user)]),
        all(part.has_row_order for part in parts),
    )


def _concatenate_optional(columns: list[Any]) -> NDArray[Any] | None:
    """Concatenate an optional column of the parts, or return None if any part lacks it."""
    return (
        None
        if not columns or any(column is None for column in columns)
        else np.concatenate(columns)
    )


def _as_indices(column: Any, ids: Ids) -> NDArray[np.int32]:
    """Return a column as indices, for a source that is an array or a matrix.

    A file of negatives is read as text, but for such a source that text must hold indices too.
    """
    if isinstance(column, np.ndarray):
        return column
    try:
        indices = np.asarray(column.cast(pa.int32()))
        if 0 <= indices.min() <= indices.max() < len(ids):
            return indices
    except pa.ArrowInvalid:
        pass
    raise DataError(
        "The source holds indices, so eval_negatives must hold indices within its shape."
    )
