"""Reads any `source` of an ItemSetDataModule into one item set for each split."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ..core.splits import RandomSplitter, SplitOptions
from ..errors import DataError
from ..io.archives import File, is_container, list_files
from ..io.cache import Cache, Inputs
from ..io.numpy_files import is_mapped, read_arrays
from ..io.parts import SPLIT_NAMES, existing_path, note_unread, parts_of_files, parts_of_mapping
from .synthetic import synthetic_points
from .tables import Items, ItemSet, ItemSetDict

# The name of the only part of a source that does not come split.
_UNSPLIT = "whole"


def read_itemsets(
    source: Any, splitting: SplitOptions, uses_cache: bool, notes: list[str]
) -> tuple[str, dict[str, Items], bool]:
    """Return a description of the source, its splits, and whether we made those splits.

    We split by `splitting` only if the source does not come split.
    """
    origin, parts = _find_parts(source, notes)

    def read(inputs: Inputs) -> dict[str, Items]:
        splits = {name: _read(part) for name, part in inputs.parts.items()}
        if _UNSPLIT in splits:
            return _split(splits[_UNSPLIT], splitting, inputs.notes)
        _check_alike(splits)
        return splits

    def read_columns(inputs: Inputs) -> dict[str, Any]:
        sets: dict[str, Any] = read(inputs)
        return {name: (items._columns, items.names) for name, items in sets.items()}

    is_split_here = _UNSPLIT in parts and splitting.split != "none"
    inputs = Inputs(parts, origin, notes)
    are_files = all(isinstance(part, File) for part in parts.values())
    # A memory-mapped file that needs no splitting loads as fast as a cache entry would.
    if not are_files or (not is_split_here and all(map(is_mapped, parts.values()))):
        return origin, read(inputs), is_split_here
    stored = Cache(uses_cache).fetch("items", is_split_here and splitting, read_columns, inputs)
    return origin, {name: ItemSet(*columns) for name, columns in stored.items()}, is_split_here


def _find_parts(source: Any, notes: list[str]) -> tuple[str, dict[str, Any]]:
    """Return a description of the source, and the file or object for each of its parts."""
    if source is None:
        origin = "synthetic points in clusters (pass a source to use your own)"
        return origin, {_UNSPLIT: synthetic_points()}
    is_path = isinstance(source, str | os.PathLike)
    origin, parts = str(source) if is_path else "item sets in memory", {_UNSPLIT: source}
    if isinstance(source, Mapping):
        parts = parts_of_mapping(source)
    elif is_path and is_container(path := existing_path(source)):
        parts = parts_of_files(files := list_files(path), origin)
        note_unread(files, parts.values(), origin, notes)
    paths = {name: part for name, part in parts.items() if isinstance(part, str | os.PathLike)}
    if len(paths) == len(parts):
        origin = ", ".join(map(str, paths.values()))
    return origin, parts | {name: File.at(existing_path(path)) for name, path in paths.items()}


def _check_alike(splits: dict[str, Items]) -> None:
    """Check that all splits give batches of the same structure.

    The shapes may differ, because each split may have been padded to its own width.
    """
    names = {name: items.names for name, items in splits.items()}
    if len(set(names.values())) > 1:
        raise DataError(f"All splits must have the same names, not {names}.")
    forms = {
        name: "typed" if isinstance(items, ItemSetDict) else f"{len(items._columns)} column(s)"
        for name, items in splits.items()
        if items._length != 0
    }
    if len(set(forms.values())) > 1:
        raise DataError(f"All splits must have the same form, not {forms}.")


def _read(source: Any) -> Items:
    if isinstance(source, Items):
        return source
    if not isinstance(source, File):
        return ItemSet(source)
    try:
        arrays = read_arrays(source)
    except DataError:
        raise
    except ValueError as error:
        raise DataError(
            f"{source.origin} is not a .npy or .npz file of numbers. Save one array for each "
            "column with np.savez."
        ) from error
    try:
        if isinstance(arrays, np.ndarray):
            return ItemSet(arrays)
        return ItemSet(tuple(arrays.values()), list(arrays))
    except DataError as error:
        raise DataError(f"{source.origin}: {error}") from error


def _split(items: Items, splitting: SplitOptions, notes: list[str]) -> dict[str, Items]:
    """Split a source at random. If it has types, each type is split separately."""
    if splitting.split == "none":
        return {"train": items}
    if items._length is None:
        raise DataError(
            "A stream cannot be split. Set split='none', or give a mapping of train, val and test."
        )
    if isinstance(items, ItemSet):
        return dict(_split_one(items, "items", splitting, notes))
    by_type = {
        key: _split_one(part, f"items of type {key!r}", splitting, notes)
        for key, part in items._sets.items()
    }
    return {
        name: ItemSetDict({key: splits[name] for key, splits in by_type.items()})
        for name in SPLIT_NAMES
    }


def _split_one(
    items: ItemSet, things: str, splitting: SplitOptions, notes: list[str]
) -> dict[str, ItemSet]:
    split = RandomSplitter(splitting, len(items), things).assign(notes)
    return {
        name: ItemSet(items._take(torch.from_numpy(np.flatnonzero(split == code))), items.names)
        for code, name in enumerate(SPLIT_NAMES)
    }
