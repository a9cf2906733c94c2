"""Sampling weights as integers, so that weighted draws are exact and equal on every back end."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .movable import Movable
from .offsets import offsets_of


@dataclass(frozen=True)
class Weights(Movable):
    """The ids' weights, scaled to integers that sum to `num_ids << coin_bits`, above 2**61.

    Attributes:
        alias: int64 [num_ids, 2], Walker's alias table for weighted guesses. A uniformly drawn id
            is kept if a random number of `coin_bits` bits (the coin) is below its first column.
            Otherwise the id in its second column replaces it.
        below: int64 [num_ids + 1], the total weight of the ids below each id.
        held: int64 [pairs + 1], the total weight of the ids of the pairs before each pair. The sum
            may overflow and wrap around, but differences within a row are still right.
    """

    alias: Tensor
    below: Tensor
    held: Tensor
    coin_bits: int

    @classmethod
    def of(cls, weights: NDArray[np.float64], members: NDArray[np.int32]) -> Self:
        """Build the tables from `weights` [num_ids] and `members` [pairs], the id of each pair.

        The weights must be finite, not negative and not all 0.
        """
        coin_bits = 62 - (len(weights) - 1).bit_length()
        units = _to_integers(weights, len(weights) << coin_bits)
        arrays = _alias_table(units, 1 << coin_bits), offsets_of(units), offsets_of(units[members])
        alias, below, held = map(torch.from_numpy, arrays)
        return cls(alias, below, held, coin_bits)


def _to_integers(weights: NDArray[np.float64], total: int) -> NDArray[np.int64]:
    shares = weights / weights.max()
    # Round up, so that no positive weight becomes 0. The largest weight absorbs the rounding error.
    units: NDArray[np.int64] = np.ceil(shares * (total / shares.sum())).astype(np.int64)
    units[(weights > 0) & (units == 0)] = 1
    units[units.argmax()] += total - units.sum()
    return units


def _alias_table(units: NDArray[np.int64], full: int) -> NDArray[np.int64]:
    """Build the alias table without a loop. `full` is the mean weight, which each row must hold.

    A light id is below `full`, and a heavy id above it. Matching the cumulative deficits of the
    light ids with the cumulative surpluses of the heavy ids gives each light id its alias.
    """
    keep, other = np.minimum(units, full), np.arange(len(units))
    light, heavy = np.flatnonzero(units < full), np.flatnonzero(units > full)
    deficits, surpluses = offsets_of(full - units[light]), offsets_of(units[heavy] - full)[1:]
    other[light] = heavy[np.searchsorted(surpluses, deficits[:-1], side="right")]
    # A heavy id that gave away more than its surplus takes the next heavy id as its own alias.
    keep[heavy] -= deficits[np.searchsorted(deficits, surpluses)] - surpluses
    other[heavy[:-1]] = heavy[1:]
    return np.stack([keep, other], axis=1)
