"""Dealing a prepared log out to train, val and test."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from .. import ops, options
from ..errors import DataError
from ..io.parts import SPLIT_NAMES
from .tables import Interactions, Log

SplitMethod = Literal["random", "time", "leave_last_out", "global_time", "column", "none"]
TRAIN, VAL, TEST = range(3)
_HEAVY_TIES = 0.05


@dataclass(frozen=True)
class SplitOptions:
    """`val_time` and `test_time` are in microseconds."""

    split: SplitMethod
    val_size: float
    test_size: float
    val_time: int | None
    test_time: int | None
    split_seed: int
    val_from_train: bool

    def __post_init__(self) -> None:
        options.one_of("split", self.split, SplitMethod)
        options.whole_number("split_seed", self.split_seed)
        options.flag("val_from_train", self.val_from_train)
        held_out = options.fraction("val_size", self.val_size)
        if held_out + options.fraction("test_size", self.test_size) >= 1:
            raise DataError("val_size and test_size leave nothing to train on. Lower one of them.")
        if (self.val_time, self.test_time) != (None, None) and self.split != "global_time":
            raise DataError("val_time and test_time apply only with split='global_time'.")
        if self.val_time and self.test_time and self.val_time > self.test_time:
            raise DataError("val_time must not be after test_time.")

    @property
    def needs_time(self) -> bool:
        return self.split in ("time", "leave_last_out", "global_time")


def check_source(log: Log, settings: SplitOptions, notes: list[str]) -> Log:
    """Settle between the split that is asked for and the one that the source comes with."""
    if len(log) == 0:
        raise DataError(f"{log.origin} holds no user-item pairs.")
    if settings.val_from_train and (log.split is None or (log.split == VAL).any()):
        raise DataError("val_from_train is for a source that comes split, with no validation part.")
    carves = settings.val_from_train and settings.split != "global_time"
    if settings.needs_time and log.split is not None and not carves:
        raise DataError(f"{log.origin} comes split already. Leave out split={settings.split!r}.")
    if settings.needs_time and log.time is None:
        raise DataError(
            f"split={settings.split!r} needs times, and {log.origin} has none. "
            "Set time_column, or use split='random'."
        )
    if settings.split == "column" and log.split is None:
        raise DataError(f"{log.origin} has no split column. Set split_column.")
    if settings.split == "global_time" and log.time is not None:
        # Before repeats are merged, or rows from after a cut would lend training their values.
        return replace(log, split=_cut_in_time(log.time, settings))
    if log.split is None:
        return log
    if settings.split != "none":
        if settings.val_size and not settings.val_from_train and not (log.split == VAL).any():
            notes.append("The source has no validation part. val_from_train=True would make one.")
        return log
    if log.split.any():
        notes.append(
            f"Validation and test rows that split='none' puts into training: "
            f"{np.count_nonzero(log.split):,}. Leave split out to keep the source's own."
        )
    return replace(log, split=None)


def split_log(log: Log, settings: SplitOptions, notes: list[str]) -> dict[str, Interactions]:
    """The three splits of a prepared log."""
    if log.split is not None:
        split = log.split.copy()
        if settings.val_from_train and (is_train := split == TRAIN).any():
            split[is_train] = _split_per_user(
                log.select(is_train), replace(settings, test_size=0), notes
            )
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


def _cut_in_time(time: NDArray[np.int64], settings: SplitOptions) -> NDArray[np.int8]:
    """Pairs at a cut's very time fall after it, so training never reaches into held-out time."""
    ordered = np.sort(time)
    split, end = np.zeros(len(time), np.int8), len(time)
    for name, moment, size in (
        ("test", settings.test_time, settings.test_size),
        ("val", settings.val_time, settings.val_size),
    ):
        if moment is None and size == 0:
            continue
        if moment is None:
            moment = ordered[max(0, end - max(1, round(size * len(time))))]
        start = int(np.searchsorted(ordered, moment))
        if not 0 < start < end:
            first, cut, last = np.array([ordered[0], moment, ordered[-1]], "M8[us]").astype("M8[s]")
            raise DataError(
                f"The {name} cut at {cut} leaves {'no ' + name if start else 'no training'} pairs; "
                f"the data runs from {first} to {last}. Change {name}_time or {name}_size."
            )
        split += time >= moment
        end = start
    return split * np.int8(TEST) if settings.val_time is None and not settings.val_size else split


def _split_per_user(log: Log, settings: SplitOptions, notes: list[str]) -> NDArray[np.int8]:
    degrees = np.bincount(log.user)
    degrees = degrees[degrees > 0]
    held_out = _held_out_counts(degrees, settings)
    too_small = held_out.sum(axis=0) >= degrees
    held_out[:, too_small] = 0
    if too_small.any():
        notes.append(f"Users too small to split, kept in training: {too_small.sum():,}.")

    cpu = torch.device("cpu")
    permutation = ops.Permutation.keyed(len(log), ops.derive_key(settings.split_seed, "split"))
    order = ops.get_backend("auto", cpu).permute(permutation, range(len(log)), cpu).numpy()
    if settings.needs_time and log.time is not None:
        order = _sorted_by(_dense_ranks(log.time), order)  # the shuffle breaks the ties
    order = _sorted_by(log.user, order)
    if settings.needs_time and log.time is not None:
        last = (np.cumsum(degrees) - 1)[degrees > 1]
        tied = np.count_nonzero(log.time[order[last]] == log.time[order[last - 1]]) / len(degrees)
        if tied >= _HEAVY_TIES:
            notes.append(
                f"{tied:.0%} of users have several pairs at their last timestamp. "
                "split_seed decides the order of such ties."
            )
    counts = np.stack([degrees - held_out.sum(axis=0), *held_out], axis=1).ravel()
    split = np.empty(len(log), np.int8)
    split[order] = np.tile(np.array([TRAIN, VAL, TEST], np.int8), len(degrees)).repeat(counts)
    return split


def _held_out_counts(degrees: NDArray[np.int64], settings: SplitOptions) -> NDArray[np.int64]:
    """[2, users]: the validation and the test pairs. At least one each, unless the size is 0."""
    sizes = np.array([[settings.val_size], [settings.test_size]])
    shares = degrees * (sizes * (settings.split != "leave_last_out"))
    nearest, lower = (np.maximum(shares + nudge, sizes > 0).astype(np.int64) for nudge in (0.5, 0))
    # Round down where the nearest count would take a user's last training item.
    return np.asarray(np.where(nearest.sum(axis=0) < degrees, nearest, lower))


def _dense_ranks(values: NDArray[np.int64]) -> NDArray[np.intp]:
    return np.unique(values, return_inverse=True)[1]


def _sorted_by(keys: NDArray[Any], order: NDArray[np.int64]) -> NDArray[np.int64]:
    """`order`, stably sorted by `keys` below 2**31. One plain sort is far faster than argsort."""
    packed = keys[order].astype(np.int64) << 32
    packed |= np.arange(len(order))
    packed.sort()
    return order.take(packed & 0xFFFFFFFF)
