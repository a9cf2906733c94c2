"""Holds out whole groups of examples, such as all the claims that have the same text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .base import TEST, TRAIN, VAL, Parts, Splitter


@dataclass(frozen=True)
class GroupSplitter(Splitter):
    """`groups` names each example's group. The shares count groups, and are rounded down."""

    groups: Sequence[str]

    def assign(self, notes: list[str]) -> Parts:
        names, settings = sorted(set(self.groups)), self.settings
        test, val = (int(len(names) * share) for share in (settings.test_size, settings.val_size))
        by_place = np.repeat([TEST, VAL, TRAIN], [test, val, len(names) - test - val])
        part_of = dict(zip(names, by_place[settings.shuffled(len(names))].tolist(), strict=True))
        return np.array([part_of[group] for group in self.groups], np.int8)
