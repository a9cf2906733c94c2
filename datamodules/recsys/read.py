"""Reads any `source` of user-item data into one log, and numbers its ids."""

import os
from collections.abc import Mapping, Sequence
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
from ..io.parts import SPLIT_NAMES, existing_path, parts_of_mapping
from ..io.text import read_text
from .readers.arrays import read_array, read_sparse
from .readers.columns import ReadOptions
from .readers.files import FileReader, Located, locate_files
from .readers.frames import is_frame, read_frame
from .readers.item_lists import NegativeRecords, read_negatives
from .readers.records import Records
from .synthetic import synthetic_records
from .tables import GivenNegatives, Log

_UNSPLIT, _NEGATIVES = "whole", "negatives"


def find_interactions(
    source: Any, negative_paths: Sequence[Any] | None, notes: list[str]
) -> dict[str, Any]:
    """Find the files and objects to read, and key each by its role, such as "train".

    If `negative_paths` is None, any files of evaluation negatives beside the source are used.
    """
    # SciPy's DOK matrices are dicts too, but they do not map splits to sources.
    if isinstance(source, Mapping) and not scipy.sparse.issparse(source):
        located = Located(parts=parts_of_mapping(source))
    elif isinstance(source, str | os.PathLike):
        located = locate_files(source, notes)
    else:
        located = Located(source)
    parts = dict(located.parts) or {_UNSPLIT: located.whole}
    for name, part in parts.items():
        if isinstance(part, str | os.PathLike):
            parts[name] = locate_files(part, notes).whole
            if parts[name] is None:
                raise DataError(f"The {name} source holds splits of its own. Name one file.")
    negatives = located.negatives
    if negative_paths is not None:
        negatives = [File.at(existing_path(path)) for path in negative_paths]
    return parts | {f"{_NEGATIVES} {at}": file for at, file in enumerate(negatives)}


def read_interactions(found: dict[str, Any], settings: ReadOptions, notes: list[str]) -> Log:
    """Read the parts that `find_interactions` found, and combine them into one log."""
    files = FileReader(settings, notes)

    def read(part: Any, role: str) -> Records:
        try:
            records = (
                files.read(part)
                if isinstance(part, File)
                else _read_object(part, role, settings, notes)
            )
        except pa.ArrowException as error:  # such as bytes or complex numbers for values
            raise DataError(
                f"{role} has a column of a type that cannot be used: {error}"
            ) from error
        named = [r for r, choice in settings.choices.items() if choice not in (None, "none")]
        if records.shape is not None and named:
            raise DataError(
                f"{named[0]}_column does not apply to arrays and matrices. Pass a table instead."
            )
        return records if settings.value_column != "none" else replace(records, value=None)

    names = [name for name in SPLIT_NAMES if name in found]
    parts = [read(found[name], f"The {name} source") for name in names]
    if not parts:
        whole = found[_UNSPLIT]
        parts = [synthetic_records() if whole is None else read(whole, "The source")]
    negatives = [file for role, file in found.items() if role.startswith(_NEGATIVES)]
    log = _combine(parts, [read_negatives(read_text(f), f.origin) for f in negatives])
    if not names:
        return log
    codes = np.array([SPLIT_NAMES.index(name) for name in names], np.int8)
    return replace(log, split=codes.repeat([len(part.user) for part in parts]))


def _read_object(source: Any, role: str, settings: ReadOptions, notes: list[str]) -> Records:
    if scipy.sparse.issparse(source):
        return read_sparse(source, f"{role} matrix", notes)
    if isinstance(source, torch.Tensor) and source.layout == torch.strided:
        source = (source.float() if source.dtype == torch.bfloat16 else source).numpy(force=True)
    if isinstance(source, np.ndarray):
        return read_array(source, f"{role} array")
    if is_frame(source):
        return read_frame(source, f"{role} table", settings)
    raise DataError(
        f"{role} is a {type(source).__name__}. It must be a path, a pandas, Polars or Arrow table, "
        "a NumPy array, a SciPy sparse matrix, or a mapping of those under train, val and test."
    )


def _combine(parts: list[Records], negatives: list[NegativeRecords]) -> Log:
    """Concatenate the parts, and number their ids together with those of the given negatives."""
    origin = ", ".join(part.origin for part in parts)
    origin += f" (columns {parts[0].columns})" if parts[0].columns else ""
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
        _concatenate_optional([part.split for part in parts]),
        _concatenate_optional([part.time for part in parts]),
        given,
    )


def _concatenate_optional(columns: list[Any]) -> NDArray[Any] | None:
    """Concatenate an optional column of the parts, or return None if any part lacks it."""
    return None if any(column is None for column in columns) else np.concatenate(columns)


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
