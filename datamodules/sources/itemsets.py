"""From any `source` of an ItemSetDataModule to an item set for each split."""

import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from freshbatch.errors import DataError
from freshbatch.sources.archives import File, is_container, list_files, reporting_damage
from freshbatch.sources.parts import existing_path, note_unread, parts_of_files, parts_of_mapping
from freshbatch.tables.holdout import Holdout
from freshbatch.tables.interactions import SPLIT_NAMES
from freshbatch.tables.itemset import ItemSet, ItemSetDict

Items = ItemSet | ItemSetDict

_POINTS, _FEATURES, _CLASSES, _CLUSTERS_PER_CLASS = 6000, 8, 4, 3


def read_itemsets(source: Any, holdout: Holdout, notes: list[str]) -> tuple[str, dict[str, Items]]:
    """The source in words, and its splits. A source that comes split stays so."""
    if source is None:
        origin = "synthetic points in clusters (pass a source to use your own)"
        return origin, _split(_synthetic_points(), holdout, notes)
    is_path = isinstance(source, str | os.PathLike)
    origin = str(source) if is_path else "item sets in memory"
    if isinstance(source, Mapping):
        parts = parts_of_mapping(source)
    elif is_path and is_container(path := existing_path(source)):
        parts = parts_of_files(files := list_files(path), origin)
        note_unread(files, parts.values(), origin, notes)
    else:
        return origin, _split(_read(source), holdout, notes)
    splits = {name: _read(part) for name, part in parts.items()}
    names = {name: items.names for name, items in splits.items()}
    if len(set(names.values())) > 1:
        raise DataError(f"All splits must have the same names, not {names}.")
    _check_alike(splits)
    return origin, splits


def _check_alike(splits: dict[str, Items]) -> None:
    """Batches must have one form in all splits. The shapes may differ, as padding does."""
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
    if isinstance(source, str | os.PathLike):
        source = File.at(existing_path(source))
    if not isinstance(source, File):
        return ItemSet(source)
    data = source.read_bytes()
    with reporting_damage(source.origin):
        try:
            arrays = np.load(io.BytesIO(data), allow_pickle=False)
            if isinstance(arrays, np.ndarray):
                return ItemSet(arrays)
            return ItemSet(tuple(arrays.values()), list(arrays))
        except DataError as error:
            raise DataError(f"{source.origin}: {error}") from error
        except ValueError as error:
            raise DataError(
                f"{source.origin} is not a .npy or .npz file of numbers. Save one array for each "
                "column with np.savez."
            ) from error


def _split(items: Items, holdout: Holdout, notes: list[str]) -> dict[str, Items]:
    if holdout.split == "none":
        return {"train": items}
    if items._length is None:
        raise DataError(
            "A stream cannot be split. Set split='none', or give a mapping of train, val and test."
        )
    if isinstance(items, ItemSet):
        return dict(_split_one(items, "items", holdout, notes))
    by_type = {
        key: _split_one(part, f"items of type {key!r}", holdout, notes)
        for key, part in items._sets.items()
    }
    return {
        name: ItemSetDict({key: splits[name] for key, splits in by_type.items()})
        for name in SPLIT_NAMES
    }


def _split_one(
    items: ItemSet, things: str, holdout: Holdout, notes: list[str]
) -> dict[str, ItemSet]:
    split = holdout.deal(len(items), things, notes)
    return {
        name: ItemSet(items._take(torch.from_numpy(np.flatnonzero(split == code))), items.names)
        for code, name in enumerate(SPLIT_NAMES)
    }


def _synthetic_points() -> ItemSet:
    """Each class is a few Gaussian clusters, so a linear model falls short. Always the same."""
    random = np.random.RandomState(0)
    centres = 1.5 * random.normal(size=(_CLASSES * _CLUSTERS_PER_CLASS, _FEATURES))
    cluster = random.randint(len(centres), size=_POINTS, dtype=np.int64)
    features = centres[cluster] + random.normal(size=(_POINTS, _FEATURES))
    return ItemSet((features.astype(np.float32), cluster % _CLASSES), ("features", "labels"))
