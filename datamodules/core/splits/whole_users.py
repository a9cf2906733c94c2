"""Holds out whole users, with a part of each one's examples as input (Liang et al. 2018)."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .base import TEST, TRAIN, Parts, Splitter
from .per_user import PerUserSplitter
from .random import RandomSplitter

# The part of a held-out user's examples that a model scores them from, but does not train on.
INPUT = TEST + 1


@dataclass(frozen=True)
class WholeUsersSplitter(Splitter):
    """The shares count users. A held-out user has at least one input and one target.

    Attributes:
        user: Each example's user.
        can_be_target: For each example. A held-out user's other examples are all input.
        input_size: The share of a held-out user's possible targets that is input instead.
    """

    user: NDArray[np.int32]
    can_be_target: NDArray[np.bool_]
    input_size: float

    def assign(self, notes: list[str]) -> Parts:
        degrees = np.bincount(self.user[self.can_be_target], minlength=self.user.max() + 1)
        if too_small := np.count_nonzero(degrees == 1):
            notes.append(f"Users too small to split, kept in training: {too_small:,}.")
        part_of_user, splittable = np.zeros(len(degrees), np.int8), np.flatnonzero(degrees > 1)
        part_of_user[splittable] = RandomSplitter(self.settings, len(splittable), "users").assign(
            notes
        )
        parts: Parts = part_of_user[self.user]
        is_input = parts != TRAIN
        if (chosen := is_input & self.can_be_target).any():
            shares = replace(self.settings, val_size=0, test_size=1 - self.input_size)
            within = PerUserSplitter(shares, self.user[chosen], None, False).assign([])
            is_input[chosen] = within == TRAIN
        parts[is_input] = INPUT
        return parts
