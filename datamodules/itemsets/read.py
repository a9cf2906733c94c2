"""Reads any `source` of an ItemSetDataModule into one item set for each split."""

import copy
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ..core.splits import RandomSplitter, SplitOptions
from ..errors import DataError
from ..io.archives import File
from ..io.cache import Cache, Inputs
from ..io.numpy_files import is_mapped
from ..io.parts import SPLIT_NAMES, parts_of_mapping
from ..io.sharing import reused
from ..io.sources import (
    UNSPLIT,
    Parts,
    by_key,
    group_files,
    is_paths,
    list_source,
    name_of,
    one_part,
    with_part_names,
)
from .files import read_files
from .listed import Uneven
from .synthetic import synthetic_points
from .tables import Items, ItemSet, ItemSetDict, by_type


def read_itemsets(
    source: Any, splitting: SplitOptions, uses_cache: bool, notes: list[str]
) -> tuple[str, dict[str, Items], bool]:
    """Return a description of the source, its splits, and whether we made those splits.

    We split by `splitting` only if the source does not come split.
    """
    origin, parts = _find_parts(source, notes)

    def read(inputs: Inputs) -> dict[str, Items]:
        found = with_part_names(inputs.parts)
        splits = {
            name: _read([one for part, one in found if part == name], inputs.notes)
            for name in parts
        }
        splits = _padded_alike(splits)
        if UNSPLIT in splits:
            return _split(splits[UNSPLIT], splitting, inputs.notes)
        _check_alike(splits)
        return splits

    def read_columns(inputs: Inputs) -> dict[str, Any]:
        sets: dict[str, Any] = read(inputs)
        return {name: (items._columns, items.names) for name, items in sets.items()}

    is_split_here = UNSPLIT in parts and splitting.split != "none"
    inputs = Inputs(by_key(parts), origin, notes)
    are_files = all(isinstance(part, File) for part in inputs.parts.values())
    # A memory-mapped file that needs no splitting loads as fast as a cache entry would.
    if not are_files or (not is_split_here and all(map(is_mapped, inputs.parts.values()))):
        return origin, read(inputs), is_split_here
    stored = Cache(uses_cache).fetch("items", is_split_here and splitting, read_columns, inputs)

    def as_item_sets() -> dict[str, Items]:
        return {name: ItemSet(*columns) for name, columns in stored.items()}

    return origin, reused("item sets", stored, None, as_item_sets), is_split_here


def _find_parts(source: Any, notes: list[str]) -> tuple[str, Parts]:
    """Return a description of the source, and the files or the object of each of its parts."""
    if source is None:
        origin = "synthetic points in clusters (pass a source to use your own)"
        return origin, {UNSPLIT: [synthetic_points()]}
    if is_paths(source):
        listing = list_source(source)
        origin = str(source) if isinstance(source, str | os.PathLike) else listing.origin
        return origin, group_files(listing, notes)
    if not isinstance(source, Mapping):
        return "item sets in memory", {UNSPLIT: [source]}
    given = parts_of_mapping(source)
    parts = {name: one_part(part, name, notes) for name, part in given.items()}
    if not all(map(is_paths, given.values())):
        return "item sets in memory", parts
    return name_of([file.origin for files in parts.values() for file in files]), parts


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


def _padded_alike(splits: dict[str, Items]) -> dict[str, Items]:
    """A column that is uneven in one split comes as `Padded` in all, for the same type."""
    uneven = {
        (key, at)
        for items in splits.values()
        for key, part in by_type(items).items()
        for at, column in enumerate(part._columns)
        if isinstance(column, Uneven)
    }

    def alike(key: Any, part: ItemSet) -> ItemSet:
        changed = copy.copy(part)
        changed._columns = tuple(
            Uneven.of(own.reshape(-1), [own.shape[1:]] * len(own))
            if (key, at) in uneven and isinstance(own, torch.Tensor) and own.ndim > 1 and len(own)
            else own
            for at, own in enumerate(part._columns)
        )
        return changed

    return {
        name: alike(None, items)
        if isinstance(items, ItemSet)
        else ItemSetDict({key: alike(key, part) for key, part in items._sets.items()})
        for name, items in splits.items()
    }


def _read(sources: list[Any], notes: list[str]) -> Items:
    if isinstance(sources[0], File):
        return read_files(sources, notes)
    return sources[0] if isinstance(sources[0], Items) else ItemSet(sources[0])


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
    split = {
        key: _split_one(part, f"items of type {key!r}", splitting, notes)
        for key, part in items._sets.items()
    }
    return {
        name: ItemSetDict({key: splits[name] for key, splits in split.items()})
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
