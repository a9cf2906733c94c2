"""From a log to train, val and test: merging repeated pairs, then dealing them out."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from freshbatch import ops, options
from freshbatch.errors import DataError
from freshbatch.tables.interactions import SPLIT_NAMES, Interactions, Log

SplitMethod = Literal["random", "none"]
TRAIN, VAL, TEST = range(3)


@dataclass(frozen=True)
class SplitOptions:
    split: SplitMethod
    val_size: float
    test_size: float
    split_seed: int
    keep_zeros: bool

    def __post_init__(self) -> None:
        options.one_of("split", self.split, SplitMethod)
        options.whole_number("split_seed", self.split_seed)
        options.flag("keep_zeros", self.keep_zeros)
        held_out = options.fraction("val_size", self.val_size)
        if held_out + options.fraction("test_size", self.test_size) >= 1:
            raise DataError("val_size and test_size leave nothing to train on. Lower one of them.")


def split_log(log: Log, settings: SplitOptions, notes: list[str]) -> dict[str, Interactions]:
    """The three splits, which share no pair. Whatever is merged or left out goes into `notes`."""
    if log.value is not None and not settings.keep_zeros and not log.value.all():
        notes.append(
            f"Entries of value 0, taken as unobserved: {np.count_nonzero(log.value == 0):,}. "
            "Set keep_zeros=True if they are observations."
        )
        log = log.select(log.value != 0)
    if len(log) == 0:
        raise DataError(" ".join([f"{log.origin} holds no user-item pairs.", *notes]))
    if settings.split == "none" and log.split is not None:
        if log.split.any():
            notes.append(
                f"Validation and test rows that split='none' puts into training: "
                f"{np.count_nonzero(log.split):,}. Leave split out to keep the source's own."
            )
        log = replace(log, split=None)
    log = _merge_repeats(log, notes)

    if log.split is not None:
        split = log.split
    elif settings.split == "none":
        split = np.zeros(len(log), np.int8)
    else:
        split = _split_per_user(log, settings, notes)
    shape = len(log.user_ids), len(log.item_ids)
    whole = Interactions(np.stack([log.user, log.item], axis=1), log.value, shape)
    splits: dict[str, Interactions] = {
        name: whole.select(split == code) for code, name in enumerate(SPLIT_NAMES)
    }
    if len(splits["train"]) == 0:
        raise DataError(f"{log.origin} holds no user-item pairs to train on.")
    return splits


def _merge_repeats(log: Log, notes: list[str]) -> Log:
    """Sort by user and item. A repeated pair keeps its earliest split, and its top value there."""
    cell = log.user.astype(np.int64) * len(log.item_ids) + log.item
    order = np.argsort(cell)
    log, cell = log.select(order), cell[order]
    is_first = np.concatenate([[True], cell[1:] != cell[:-1]])
    if is_first.all():
        return log
    starts = np.flatnonzero(is_first)
    if log.split is not None:
        is_later = log.split > np.minimum.reduceat(log.split, starts)[np.cumsum(is_first) - 1]
        if is_later.any():
            notes.append(
                "Validation or test rows left out because an earlier split has the same pair: "
                f"{np.count_nonzero(is_later):,}."
            )
            return _merge_repeats(log.select(~is_later), notes)
    notes.append(f"Repeated rows merged into their pair: {len(log) - len(starts):,}.")
    value = None if log.value is None else np.maximum.reduceat(log.value, starts)
    return replace(log.select(starts), value=value)


def _split_per_user(log: Log, settings: SplitOptions, notes: list[str]) -> NDArray[np.int8]:
    degrees = np.bincount(log.user)
    degrees = degrees[degrees > 0]
    sizes = settings.val_size, settings.test_size
    # Round to the nearest count, but down where that would take a user's last training item.
    nearest, lower = (
        np.array([np.maximum(degrees * size + nudge, size > 0).astype(np.int64) for size in sizes])
        for nudge in (0.5, 0.0)
    )
    held_out = np.where(nearest.sum(axis=0) < degrees, nearest, lower)
    too_small = held_out.sum(axis=0) >= degrees
    held_out[:, too_small] = 0
    if too_small.any():
        notes.append(f"Users too small to split, kept in training: {too_small.sum():,}.")

    cpu = torch.device("cpu")
    permutation = ops.Permutation.keyed(len(log), ops.derive_key(settings.split_seed, "split"))
    luck = ops.get_backend("auto", cpu).permute(permutation, range(len(log)), cpu).numpy()
    order = np.argsort(log.user.astype(np.int64) * len(log) + luck)
    counts = np.stack([degrees - held_out.sum(axis=0), *held_out], axis=1)
    split = np.empty(len(log), np.int8)
    split[order] = np.tile(np.array([TRAIN, VAL, TEST], np.int8), len(degrees)).repeat(
        counts.ravel()
    )
    return split
