"""Reads the features of users, items or nodes: a table, a mapping of ids or a matrix."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pyarrow as pa
import scipy.sparse
from torch import Tensor

from ... import ops
from ...errors import DataError
from ...io import frames
from ...io.archives import File
from ...io.headers import USUAL_NAMES, fold_name
from ...io.numpy_files import holds_arrays, read_matrix_or_arrays
from ...io.roles import Role, TableSpec, last_word_in
from ...io.sources import is_paths, one_part
from ...io.table_reader import TableReader
from ..ids import Ids
from .tables import GivenFeatures

MATRIX = "matrix"  # the name of the only column of features that come as a matrix


def read_features(
    source: Any,
    side: str,
    known: Ids,
    reading: Mapping[str, Any],
    notes: list[str],
    may_be_new: bool = False,
) -> GivenFeatures:
    """Read the features of a `side`, such as "user" or "item", in the order of their ids.

    Args:
        known: The ids that the pairs have, in whose order a matrix has its rows.
        reading: The pairs' options. Features may name their ids alike, and spell numbers and
            dates alike.
        may_be_new: Whether it is no mistake if none of the ids is known.
    """
    origin = option = f"{side}_features"
    role = _id_role(side, reading[f"{side}_column"])
    are_files = isinstance(source, list) and any(isinstance(part, File) for part in source)
    parts = source if are_files else one_part(source, option, notes)
    if are_files or is_paths(source):
        origin = parts[0].origin
        if len(parts) == 1 and holds_arrays(parts[0]):
            if isinstance(matrix := read_matrix_or_arrays(parts[0]), dict):
                raise DataError(f"{origin} must hold one matrix, not the arrays {list(matrix)}.")
            return _of_matrix(matrix, origin, side, known)
    elif _is_matrix(source):
        return _of_matrix(source, origin, side, known)
    elif isinstance(source, Mapping):
        parts = [frames.keyed_table(source, origin, lambda names: bool(role.named(names)))]
    elif hasattr(source, "iloc"):
        parts = [_with_named_ids(source.to_frame() if source.ndim == 1 else source, role, known)]
    elif not frames.is_frame(source):
        raise DataError(
            f"{option} takes a path, a table, a matrix or a mapping of ids to their attributes, "
            f"not {type(source).__name__}."
        )
    given = _of_tables(parts, origin, role, known, notes)
    if not may_be_new and (known.places_of(given.ids) < 0).all():
        raise DataError(
            f"No id of {origin}, such as {given.ids[0]!r}, is among the data's {side}s, such as "
            f"{known[0]!r}. Name the column of ids {side}_id, and spell them as the data does."
        )
    return replace(given, decimal=reading["decimal"], day_first=reading["day_first"])


def _id_role(side: str, id_column: Any) -> Role:
    names = USUAL_NAMES[side] if side in ("user", "item") else (fold_name(side), "node", "vertex")
    usual = [name + ending for ending in ("id", "") for name in names]
    usual.insert(len(names), "id")  # beside an id, a column "product" is a feature
    own = [fold_name(id_column)] if isinstance(id_column, str) else []
    hints = last_word_in(*names)
    return Role(
        side,
        "id",
        [*own, *usual],
        is_required=True,
        hints=lambda words: hints(words) and words[-1] in ("id", "no", "code", "key"),
    )


def _with_named_ids(frame: Any, role: Role, known: Ids) -> Any:
    """A pandas frame with no column of ids has them in its index, unless that only counts rows."""
    if role.named([*map(str, frame.columns), str(frame.index.name)]):
        return frame
    by_index = frame.rename(columns=str).rename_axis("id")
    if frame.index.name is not None or frame.index.dtype.kind not in "iu" or frame.shape[1] < 2:
        return by_index
    if role.hinted([*map(str, frame.columns)]):
        return frame
    index, first = frame.index.tolist(), frame.iloc[:, 0].tolist()
    labels = set(map(str, known.to_numpy().tolist()))
    in_index, in_first = (len(labels.intersection(map(str, ids))) for ids in (index, first))
    is_distinct = len(set(map(str, first))) == len(first)
    if is_distinct and in_index == in_first > 0 and index != first:
        raise DataError(
            f"The {role.name} ids of the features may be in the frame's index, or in its column "
            f"{frame.columns[0]!r}. Name the one that has them {role.name}_id."
        )
    return by_index if in_index > in_first * is_distinct else frame


def _is_matrix(source: Any) -> bool:
    return isinstance(source, np.ndarray | Tensor) or scipy.sparse.issparse(source)


def _of_matrix(matrix: Any, origin: str, side: str, known: Ids) -> GivenFeatures:
    matrix = ops.to_numpy(matrix.to_dense()) if isinstance(matrix, Tensor) else matrix
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or matrix.shape[1] == 0:
        raise DataError(
            f"{origin} must be a matrix of numbers, not {matrix.dtype} {list(matrix.shape)}."
        )
    rows = matrix.shape[0]
    if rows < len(known) or (rows > len(known) and known.labels is not None):
        raise DataError(
            f"{origin} has {rows:,} rows, and the data has {len(known):,} {side}s. Give a row for "
            f"each, in the order of {side}_ids, or give a table with a column of ids."
        )
    if scipy.sparse.issparse(matrix):
        matrix = scipy.sparse.csr_array(cast(Any, matrix), dtype=np.float32, copy=True)
        matrix.sum_duplicates()
    return GivenFeatures(origin, Ids(rows, known.labels), {MATRIX: matrix})


def _of_tables(
    parts: list[Any], origin: str, role: Role, known: Ids, notes: list[str]
) -> GivenFeatures:
    spec = TableSpec(
        [role], has_raw_quotes=True, has_options=False, is_keyed=True, has_long_texts=True
    )
    labels = pa.chunked_array([list(map(str, known.to_numpy().tolist()))], pa.string())
    reader = TableReader(spec, notes, [labels])
    read = [reader.read(part, origin) for part in parts]
    if not (read := [one for one in read if len(one.cells[role.name])]):
        raise DataError(f"{origin} has no rows.")
    if (header := read[0].table.names) and not role.named(header):
        (at,) = set(range(read[0].table.index_columns, len(header))) - {*read[0].unread} or {0}
        notes.append(f"The ids of {origin} are taken from its column {header[at]!r}.")
    tables = []
    for one in read:
        names = [(one.table.names or [""] * one.table.width)[at] for at in one.unread]
        names = [name or f"column {at}" for at, name in zip(one.unread, names, strict=True)]
        if not names:
            raise one.table.refusal("has only ids. Add columns of features.")
        if len(set(map(fold_name, names))) < len(names):
            raise DataError(f"{origin} has columns of the same name, among {names}.")
        tables.append(pa.table(one.table.read(one.unread), names))
    try:
        table = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"The files of {origin} have different columns: {error}") from error
    ids, indices = Ids.encode([one.cells[role.name] for one in read])
    table = _one_row_each(table, ids, np.concatenate(indices), origin, notes)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return GivenFeatures(origin, ids, columns, read[0].table.delimiter)


def _one_row_each(table: pa.Table, ids: Ids, index: Any, origin: str, notes: list[str]) -> pa.Table:
    """Put the rows in the order of their ids. An id may come again only with the same cells."""
    first = np.unique(index, return_index=True)[1]
    if len(again := np.flatnonzero(first[index] != np.arange(len(index)))):
        later, earlier = (table.take(rows).to_pylist() for rows in (again, first[index[again]]))
        for row, own, other in zip(again, later, earlier, strict=True):
            if repr(own) != repr(other):  # NaN is not equal to itself
                raise DataError(
                    f"{origin} has different rows for the id {ids[index[row]]!r}. Give each id one "
                    "row. For several categories, put a list in one cell, such as a|b."
                )
        notes.append(f"Repeated rows of {origin}, read once: {len(again):,}.")
    return table.take(first)
