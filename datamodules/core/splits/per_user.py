"""Holds out a share of each user's examples: random ones, or the latest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .base import TEST, TRAIN, VAL, Parts, Splitter

# From this share of users on, ties at the last timestamp are worth a note.
_HEAVY_TIES = 0.05


@dataclass(frozen=True)
class PerUserSplitter(Splitter):
    """Every user keeps at least one example for training.

    Attributes:
        user: Each example's user.
        time: Each example's time, if the latest examples are to be held out.
        one_each: Hold out one example for each part whose share is not 0, whatever the share is.
    """

    user: NDArray[np.int32]
    time: NDArray[np.int64] | None
    one_each: bool

    def assign(self, notes: list[str]) -> Parts:
        degrees = np.bincount(self.user)
        degrees = degrees[degrees > 0]
        held_out = self._held_out_counts(degrees)
        too_small = held_out.sum(axis=0) >= degrees
        held_out[:, too_small] = 0
        if too_small.any():
            notes.append(f"Users too small to split, kept in training: {too_small.sum():,}.")

        order = self.settings.shuffled(len(self.user))
        if self.time is not None:
            ranks = np.unique(self.time, return_inverse=True)[1]
            order = _sorted_by(ranks, order)  # the shuffle breaks the ties
        order = _sorted_by(self.user, order)
        if self.time is not None:
            _note_ties(self.time, order, degrees, notes)
        counts = np.stack([degrees - held_out.sum(axis=0), *held_out], axis=1).ravel()
        parts = np.empty(len(self.user), np.int8)
        parts[order] = np.tile(np.array([TRAIN, VAL, TEST], np.int8), len(degrees)).repeat(counts)
        return parts

    def _held_out_counts(self, degrees: NDArray[np.int64]) -> NDArray[np.int64]:
        """[2, users]: the validation and test counts. Each is at least 1 if its share is not 0."""
        shares = np.array([[self.settings.val_size], [self.settings.test_size]])
        exact = degrees * (shares * (not self.one_each))
        nearest, lower = (
            np.maximum(exact + half, shares > 0).astype(np.int64) for half in (0.5, 0)
        )
        # Round down where the nearest count would take a user's last training example.
        return np.asarray(np.where(nearest.sum(axis=0) < degrees, nearest, lower))


def _note_ties(
    time: NDArray[np.int64], order: NDArray[np.int64], degrees: NDArray[np.int64], notes: list[str]
) -> None:
    last = (np.cumsum(degrees) - 1)[degrees > 1]
    tied = np.count_nonzero(time[order[last]] == time[order[last - 1]]) / len(degrees)
    if tied >= _HEAVY_TIES:
        notes.append(
            f"{tied:.0%} of users have several pairs at their last timestamp. "
            "split_seed decides the order of such ties."
        )


def _sorted_by(keys: NDArray[Any], order: NDArray[np.int64]) -> NDArray[np.int64]:
    """`order`, stably sorted by `keys` below 2**31. One plain sort is far faster than argsort."""
    packed = keys[order].astype(np.int64) << 32
    packed |= np.arange(len(order))
    packed.sort()
    return order.take(packed & 0xFFFFFFFF)
