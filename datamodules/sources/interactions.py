"""From any `source` of user-item data to one log with numbered ids."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
import torch

from freshbatch.errors import DataError
from freshbatch.sources.archives import File, is_container, list_files
from freshbatch.sources.arrays import read_array, read_sparse
from freshbatch.sources.columns import ReadOptions
from freshbatch.sources.csv_records import read_csv_records
from freshbatch.sources.parts import existing_path, parts_of_files, parts_of_mapping
from freshbatch.sources.records import Records
from freshbatch.sources.synthetic_interactions import synthetic_records
from freshbatch.sources.text import read_text
from freshbatch.tables.ids import Ids
from freshbatch.tables.interactions import SPLIT_NAMES, Log


def read_interactions(source: Any, settings: ReadOptions, notes: list[str]) -> Log:
    if source is None:
        return _combine([synthetic_records()])
    if isinstance(source, Mapping) and not scipy.sparse.issparse(source):  # DOK is a dict
        parts = parts_of_mapping(source)
    elif isinstance(source, str | os.PathLike) and is_container(path := existing_path(source)):
        files = list_files(path)
        if len(files) == 1 and not path.is_dir():
            return _combine([_read(files[0], "The source", settings, notes)])
        parts = parts_of_files(files, str(path))
    else:
        return _combine([_read(source, "The source", settings, notes)])
    records = [_read(part, f"The {name} source", settings, notes) for name, part in parts.items()]
    codes = np.array([SPLIT_NAMES.index(name) for name in parts], np.int8)
    return replace(_combine(records), split=codes.repeat([len(part.user) for part in records]))


def _read(source: Any, role: str, settings: ReadOptions, notes: list[str]) -> Records:
    if isinstance(source, str | os.PathLike):
        source = File.at(existing_path(source))
    if isinstance(source, File):
        return read_csv_records(read_text(source), source.origin, settings, notes)
    if scipy.sparse.issparse(source):
        return read_sparse(source, f"{role} matrix", notes)
    if isinstance(source, torch.Tensor) and source.layout == torch.strided:
        source = source.numpy(force=True)
    if isinstance(source, np.ndarray):
        return read_array(source, f"{role} array")
    raise DataError(
        f"{role} is a {type(source).__name__}. It must be a path, a NumPy array, a SciPy sparse "
        "matrix, or a mapping of those under train, val and test."
    )


def _combine(parts: list[Records]) -> Log:
    origin = ", ".join(part.origin for part in parts)
    shapes = [part.shape for part in parts if part.shape is not None]
    if len(shapes) == len(parts):
        user_ids, item_ids = (Ids(max(sizes)) for sizes in zip(*shapes, strict=True))
        users, items = [part.user for part in parts], [part.item for part in parts]
    elif not shapes:
        user_ids, users = Ids.encode([part.user for part in parts])
        item_ids, items = Ids.encode([part.item for part in parts])
    else:
        raise DataError(
            f"{origin}: files hold ids and arrays hold indices, so they cannot be mixed. "
            "Give all splits in one form."
        )
    value = None
    if any(part.value is not None for part in parts):
        value = np.concatenate(
            [np.ones(len(p.user), np.float32) if p.value is None else p.value for p in parts]
        )
    return Log(origin, user_ids, item_ids, np.concatenate(users), np.concatenate(items), value)
