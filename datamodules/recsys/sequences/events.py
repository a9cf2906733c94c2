"""A log in order: each user's events, one user after another."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...core.splits import Parts
from ...errors import DataError
from ...ops.offsets import Counts, offsets_of, places_in_rows
from ..tables import Log, Sequences
from .settings import SequenceRepeats


@dataclass(frozen=True)
class Events:
    """Each array is [n]. A user's events are together, with the earliest first.

    Attributes:
        time: Microseconds since 1970, or None if the order is that of the rows.
        part: TRAIN, VAL or TEST.
    """

    user: NDArray[np.int32]
    item: NDArray[np.int32]
    time: NDArray[np.int64] | None
    part: Parts

    def __len__(self) -> int:
        return len(self.user)

    def up_to(self, part: int) -> Self:
        """The events that a split may know: its own, and those of the splits before it."""
        if (known := self.part <= part).all():
            return self
        time = None if self.time is None else self.time[known]
        return type(self)(self.user[known], self.item[known], time, self.part[known])

    @cached_property
    def offsets(self) -> Counts:
        """Where the events of each user who has any start, and then their number."""
        return np.flatnonzero(np.diff(self.user, prepend=-1, append=-1))

    def places(self) -> Counts:
        """How many events of its user come before each one."""
        return places_in_rows(np.diff(self.offsets))

    def renumbered(self, users: NDArray[Any], items: NDArray[Any]) -> Self:
        user, item = users[self.user].astype(np.int32), items[self.item].astype(np.int32)
        return replace(self, user=user, item=item)

    def by_user(self, num_users: int) -> Sequences:
        order = np.argsort(self.user, kind="stable")
        return Sequences(self.item[order], offsets_of(np.bincount(self.user, minlength=num_users)))


def in_order(log: Log, by_row: bool) -> Log:
    """Sort by user and time. Ties go by split, and then by row. `by_row` disregards any times."""
    if log.time is None and not log.has_row_order:
        raise DataError(
            f"{log.origin} is a matrix, whose entries have no order. Give a row for each event, "
            "with its time or in the order of time."
        )
    keys = [key for key in (log.split, None if by_row else log.time) if key is not None]
    return log.select(np.lexsort([*keys, log.user]))  # which is stable


def are_repeats(user: NDArray[np.int32], item: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Mark the events whose user has had the same item before."""
    is_repeat = np.ones(len(user), bool)
    is_repeat[np.unique(user.astype(np.int64) << 32 | item, return_index=True)[1]] = False
    return is_repeat


def without_repeats(log: Log, rule: SequenceRepeats, notes: list[str]) -> Log:
    """Apply `rule` to a log that is in order. No rule looks ahead, so none can leak."""
    if rule == "keep":
        return log
    if rule == "first":
        is_dropped = are_repeats(log.user, log.item)
    else:
        is_dropped = np.diff(log.pair_keys(log.user, log.item), prepend=-1) == 0
    if dropped := np.count_nonzero(is_dropped):
        notes.append(f"Repeated events left out: {dropped:,} ({rule}).")
    return log.select(~is_dropped)
