"""What all rules of splitting share: their options, their shuffle and the form of their result.

Splits are computed again in every run, and enter the fingerprints in checkpoints. The rules round
the held-out counts in different ways, and each must go on rounding as it does.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from ... import ops, options
from ...errors import DataError

TRAIN, VAL, TEST = range(3)
# TRAIN, VAL or TEST for each example.
Parts = NDArray[np.int8]
# The values of `split` where a task has no rules of its own to add.
SplitMethod = Literal["random", "none"]


@dataclass(frozen=True)
class SplitOptions(options.Options):
    """A task with more rules or more options extends this class."""

    split: Any
    val_size: float
    test_size: float
    split_seed: int

    def check(self) -> None:
        self.check_method()
        options.whole_number("split_seed", self.split_seed)
        held_out = options.fraction("val_size", self.val_size)
        if held_out + options.fraction("test_size", self.test_size) >= 1:
            raise DataError("val_size and test_size leave nothing to train on. Lower one of them.")

    def check_method(self) -> None:
        options.one_of("split", self.split, SplitMethod)

    def shuffled(
        self, size: int, positions: range | None = None, purpose: str = "split"
    ) -> NDArray[np.int64]:
        """The shuffle of range(size) that `split_seed` fixes, or its entries at `positions`."""
        cpu, positions = torch.device("cpu"), range(size) if positions is None else positions
        permutation = ops.Permutation.keyed(size, ops.derive_key(self.split_seed, purpose))
        # A short shuffle takes less time than importing Numba does.
        backend = ops.get_backend("torch" if len(positions) <= 1 << 14 else "auto", cpu)
        return backend.permute(permutation, positions, cpu).numpy()


@dataclass(frozen=True)
class Splitter(ABC):
    """A rule, together with what it needs to know about the examples."""

    settings: SplitOptions

    @abstractmethod
    def assign(self, notes: list[str]) -> Parts:
        """Give each example its part, and add to `notes` what could not be split."""
