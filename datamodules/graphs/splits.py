"""Splits graphs into train, val and test: at random, by fold, or as the user says."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from .. import options
from ..core.splits import FoldSplitter, SplitOptions, StratifiedSplitter
from ..errors import DataError
from ..io.parts import SPLIT_NAMES, SPLIT_SPELLINGS
from ..ops.offsets import Counts

GraphSplit = Literal["random", "kfold", "none"]


@dataclass(frozen=True)
class GraphSplitOptions(SplitOptions):
    fold: int | None
    num_folds: int

    def check_method(self) -> None:
        if not isinstance(self.split, Mapping):
            options.one_of(
                "split, unless it maps train, val and test to indices,", self.split, GraphSplit
            )
            return
        names = [SPLIT_SPELLINGS.get(key) for key in self.split]
        if "train" not in names or None in names or len(set(names)) < len(names):
            raise DataError(
                "split takes the keys train, val and test, once each, "
                f"not {list(self.split)}. val may be spelt valid, validation or dev."
            )

    def check(self) -> None:
        super().check()
        options.whole_number("num_folds", self.num_folds, 3)
        if options.optional_whole_number("fold", self.fold, 0) is None:
            return
        if self.fold not in range(self.num_folds):
            raise DataError(f"fold must be from 0 to {self.num_folds - 1}, not {self.fold}.")
        if self.split not in ("random", "kfold"):
            raise DataError("fold makes its own split. Leave out either split or fold.")


def split_graphs(
    size: int,
    strata: NDArray[Any] | None,
    own: Mapping[str, Counts] | None,
    settings: GraphSplitOptions,
    notes: list[str],
) -> dict[str, Counts]:
    """The graph numbers of each split. `own` is the source's split, which only "random" keeps."""
    nothing: dict[str, Counts] = {name: np.empty(0, np.int64) for name in SPLIT_NAMES}
    by_fold = settings.split == "kfold" or settings.fold is not None
    if own is not None and settings.split == "random" and not by_fold:
        return nothing | dict(own)
    if own is not None and len(own) > 1:
        notes.append("The source's own split is replaced. Leave out split and fold to keep it.")
    if isinstance(settings.split, Mapping):
        return nothing | given_split(settings.split, size, notes)
    if settings.split == "none":
        return nothing | {"train": np.arange(size)}

    splitter = StratifiedSplitter(settings, size, "graphs", strata)
    if by_fold:
        fold = settings.fold or 0
        splitter = FoldSplitter(settings, size, "graphs", strata, fold, settings.num_folds)
    parts = splitter.assign(notes)
    return {name: np.flatnonzero(parts == part) for part, name in enumerate(SPLIT_NAMES)}


def given_split(split: Mapping[str, Any], size: int, notes: list[str]) -> dict[str, Counts]:
    parts = {}
    for name, indices in split.items():
        try:
            rows = np.asarray(indices.cpu() if isinstance(indices, torch.Tensor) else indices)
        except ValueError as error:
            raise DataError(f"split[{name!r}] must be one flat list of graph numbers.") from error
        if indices is None or rows.size == 0:
            continue
        if rows.dtype == bool and rows.shape == (size,):
            rows = np.flatnonzero(rows)
        if rows.ndim != 1 or rows.dtype.kind not in "iu":
            raise DataError(
                f"split[{name!r}] must list graph numbers, but is {rows.dtype} {list(rows.shape)}."
            )
        if len(outside := rows[(rows < 0) | (rows >= size)]):
            raise DataError(f"split[{name!r}] holds {outside[0]}, outside 0 to {size - 1}.")
        parts[name] = rows.astype(np.int64)
    uses = np.bincount(np.concatenate([np.empty(0, np.int64), *parts.values()]), minlength=size)
    if uses.max() > 1:
        places = [name for name, rows in parts.items() if uses.argmax() in rows]
        raise DataError(f"split lists graph {uses.argmax()} more than once, in {places}.")
    if not uses.all():
        notes.append(f"Graphs that split does not list, left out: {(uses == 0).sum():,}.")
    return {SPLIT_SPELLINGS[name]: rows for name, rows in parts.items()}
