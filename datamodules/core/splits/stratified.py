"""Splits so that each part has every class in its proportion: by shares, or into folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import DataError
from .base import TEST, VAL, Parts, Splitter


@dataclass(frozen=True)
class StratifiedSplitter(Splitter):
    """Splits `count` examples, which a note would call `things`. Halves round up.

    Attributes:
        strata: Each example's class, or None if there are no classes.
    """

    count: int
    things: str
    strata: NDArray[Any] | None

    def assign(self, notes: list[str]) -> Parts:
        parts, order = np.zeros(self.count, np.int8), self._order()
        for part, name, share in (
            (TEST, "test", self.settings.test_size),
            (VAL, "val", self.settings.val_size),
        ):
            size = min(max(int(self.count * share + 0.5), share > 0), len(order) - 1)
            if share > 0 and size == 0:
                notes.append(f"There are too few {self.things} for a {name} split.")
            places = (2 * np.arange(size) + 1) * len(order) // max(2 * size, 1)
            parts[order[places]], order = part, np.delete(order, places)
        return parts

    def _order(self) -> NDArray[np.int64]:
        """Shuffled within each class, so any evenly spaced sample keeps the classes' shares."""
        order = self.settings.shuffled(self.count)
        if self.strata is None:
            return order
        return order[np.argsort(self.strata[order], kind="stable")]


@dataclass(frozen=True)
class FoldSplitter(StratifiedSplitter):
    """Tests on fold number `fold`, validates on the next one, and trains on the others."""

    fold: int
    num_folds: int

    def assign(self, notes: list[str]) -> Parts:
        if self.count < self.num_folds:
            raise DataError(
                f"{self.count} {self.things} cannot fill {self.num_folds} folds. Lower num_folds."
            )
        parts, order = np.zeros(self.count, np.int8), self._order()
        parts[order[self.fold :: self.num_folds]] = TEST
        parts[order[(self.fold + 1) % self.num_folds :: self.num_folds]] = VAL
        return parts
