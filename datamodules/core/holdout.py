"""Holding out a random part of things that have no owner, such as items or edges."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from .. import ops, options
from ..errors import DataError

HoldoutMethod = Literal["random", "none"]


@dataclass(frozen=True)
class Holdout:
    split: HoldoutMethod
    val_size: float
    test_size: float
    split_seed: int

    def __post_init__(self) -> None:
        options.one_of("split", self.split, HoldoutMethod)
        options.whole_number("split_seed", self.split_seed)
        sizes = (options.fraction(name, getattr(self, name)) for name in ("val_size", "test_size"))
        if sum(sizes) >= 1:
            raise DataError("val_size and test_size leave nothing to train on. Lower one of them.")

    def deal(self, count: int, things: str, notes: list[str]) -> NDArray[np.int8]:
        """[count]: 0 for training, 1 for validation and 2 for test."""
        split = np.zeros(count, np.int8)
        if self.split == "none" or count == 0:
            return split
        val, test = (max(round(count * size), size > 0) for size in (self.val_size, self.test_size))
        if val + test >= count:
            notes.append(f"Too few {things} to split, kept in training: {count:,}.")
            return split
        held_out = self.shuffled(count, "split", range(val + test))
        split[held_out[:val]], split[held_out[val:]] = 1, 2
        return split

    def shuffled(self, size: int, purpose: str, positions: range) -> NDArray[np.int64]:
        """What stands at `positions` in a shuffle of range(size) that `split_seed` fixes."""
        cpu = torch.device("cpu")
        permutation = ops.Permutation.keyed(size, ops.derive_key(self.split_seed, purpose))
        return ops.get_backend("auto", cpu).permute(permutation, positions, cpu).numpy()
