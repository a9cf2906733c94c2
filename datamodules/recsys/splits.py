"""Splits a prepared log into train, val and test, by the rule that the options name."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from .. import options
from ..core.splits import (
    INPUT,
    TEST,
    TRAIN,
    VAL,
    Parts,
    PerUserSplitter,
    RandomSplitter,
    SplitOptions,
    TimeSplitter,
    WholeUsersSplitter,
)
from ..errors import DataError
from ..io.parts import SPLIT_NAMES
from ..io.times import parse_time
from .tables import Interactions, Log

SplitMethod = Literal[
    "random", "time", "leave_last_out", "global_time", "users", "items", "column", "none"
]


@dataclass(frozen=True)
class LogSplitOptions(SplitOptions):
    """The options for splitting a log.

    `val_time` and `test_time` hold what the user gave, until `with_parsed_times` converts them.
    """

    val_time: Any
    test_time: Any
    val_from_train: bool
    input_size: float = 0.8

    def check(self) -> None:
        super().check()
        options.flag("val_from_train", self.val_from_train)
        if options.fraction("input_size", self.input_size) == 0:
            raise DataError("input_size must be above 0, or held-out users would have no history.")
        has_times = self.val_time is not None or self.test_time is not None
        if has_times and self.split != "global_time":
            raise DataError("val_time and test_time apply only with split='global_time'.")

    def check_method(self) -> None:
        options.one_of("split", self.split, SplitMethod)

    @property
    def needs_time(self) -> bool:
        return self.split in ("time", "leave_last_out", "global_time")

    def with_parsed_times(self, day_first: bool | None) -> Self:
        """Return the same options with `val_time` and `test_time` in microseconds."""
        val, test = (
            None if given is None else parse_time(name, given, day_first)
            for name, given in (("val_time", self.val_time), ("test_time", self.test_time))
        )
        if val and test and val > test:
            raise DataError("val_time must not be after test_time.")
        return replace(self, val_time=val, test_time=test)


def check_source(log: Log, settings: LogSplitOptions, notes: list[str]) -> Log:
    """Reconcile the split that the options ask for with the one that the source comes with.

    This runs before the log is cleaned, and applies a split by global time at once.
    """
    if len(log) == 0:
        raise DataError(f"{log.origin} holds no user-item pairs.")
    if settings.val_from_train and (log.split is None or (log.split == VAL).any()):
        raise DataError("val_from_train is for a source that comes split, with no validation part.")
    splits_train_per_user = settings.val_from_train and settings.split != "global_time"
    splits_anew = settings.split in ("users", "items")
    splits_anew |= settings.needs_time and not splits_train_per_user
    if splits_anew and log.split is not None:
        raise DataError(f"{log.origin} comes split already. Leave out split={settings.split!r}.")
    if settings.needs_time and log.time is None:
        raise DataError(
            f"split={settings.split!r} needs times, and {log.origin} has none. "
            "Set time_column, to 'row' if the rows are in order of time, or use another split."
        )
    if settings.split == "column" and log.split is None:
        raise DataError(f"{log.origin} has no split column. Set split_column.")
    if settings.split == "global_time" and log.time is not None:
        # Cut before repeats are merged. Otherwise values from after the cut would reach training.
        splitter = TimeSplitter(settings, log.time, settings.val_time, settings.test_time)
        return replace(log, split=splitter.assign(notes))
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


def assign_parts(log: Log, settings: LogSplitOptions, notes: list[str]) -> Parts:
    """Give each pair of a prepared log its part: TRAIN, VAL, TEST or INPUT."""
    if log.split is not None:
        split = log.split.copy()
        if settings.val_from_train and (is_train := split == TRAIN).any():
            split[is_train] = _split_per_user(
                log.select(is_train), replace(settings, test_size=0), notes
            )
    elif settings.split == "none":
        split = np.zeros(len(log), np.int8)
    elif settings.split == "users":
        is_liked = log.pairs().is_liked()
        split = WholeUsersSplitter(settings, log.user, is_liked, settings.input_size).assign(notes)
    elif settings.split == "items":
        used, item = np.unique(log.item, return_inverse=True)
        split = RandomSplitter(settings, len(used), "items").assign(notes)[item]
    else:
        split = _split_per_user(log, settings, notes)
    if not (split == TRAIN).any():
        raise DataError(f"{log.origin} holds no user-item pairs to train on.")
    return split


def divide(log: Log, parts: Parts) -> tuple[dict[str, Interactions], Interactions]:
    """The pairs of train, val and test, and the input of held-out users."""
    whole = log.pairs()
    splits = {str(name): whole.select(parts == code) for code, name in enumerate(SPLIT_NAMES)}
    return splits, whole.select(parts == INPUT)


def place_left_out(left_out: Log, log: Log, parts: Parts, settings: LogSplitOptions) -> Log:
    """Mark as held out those left-out pairs that would tell training about the future."""
    split = np.zeros(len(left_out), np.int8) if left_out.split is None else left_out.split.copy()
    is_by_user = settings.needs_time and settings.split != "global_time"
    if is_by_user and log.time is not None and left_out.time is not None:
        first_held_out = np.full(len(log.user_ids) + 1, np.iinfo(np.int64).max)  # and removed users
        np.minimum.at(first_held_out, log.user[parts != TRAIN], log.time[parts != TRAIN])
        user = log.user_ids.places_of(left_out.user_ids)[left_out.user]
        split[left_out.time >= first_held_out[user]] = TEST
    if settings.split == "items":
        held_out = np.zeros(len(log.item_ids) + 1, bool)  # the last stands for removed items
        held_out[log.item[parts != TRAIN]] = True
        split[held_out[log.item_ids.places_of(left_out.item_ids)[left_out.item]]] = TEST
    return replace(left_out, split=split, time=None)


def _split_per_user(log: Log, settings: LogSplitOptions, notes: list[str]) -> Parts:
    time = log.time if settings.needs_time else None
    one_each = settings.split == "leave_last_out"
    return PerUserSplitter(settings, log.user, time, one_each).assign(notes)
