"""Weights on a table's ids, in integers, so that weighted draws are exact and agree everywhere."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True)
class Weights:
    """Weights scaled to sum to `num_ids << coin_bits`, which is above 2**61.

    Attributes:
        alias: int64 [num_ids, 2], Walker's table for guesses. A uniform id stays if a coin of
            `coin_bits` bits is below its first column, and else becomes its second.
        below: int64 [num_ids + 1], the weight of the ids below each.
        held: int64 [pairs + 1], the weight of the pairs before each. It wraps; differences do not.
    """

    alias: Tensor
    below: Tensor
    held: Tensor
    coin_bits: int

    @classmethod
    def of(cls, weights: NDArray[np.float64], members: NDArray[np.int32]) -> Self:
        """`weights` are finite, not negative and not all 0. `members` is each pair's id."""
        coin_bits = 62 - (len(weights) - 1).bit_length()
        units = _to_integers(weights, len(weights) << coin_bits)
        arrays = _alias_table(units, 1 << coin_bits), _sums(units), _sums(units[members])
        alias, below, held = map(torch.from_numpy, arrays)
        return cls(alias, below, held, coin_bits)

    def to(self, device: torch.device | str) -> Self:
        alias, below, held = (t.to(device) for t in (self.alias, self.below, self.held))
        return type(self)(alias, below, held, self.coin_bits)


def _sums(units: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.cumsum(np.concatenate([np.zeros(1, np.int64), units]))


def _to_integers(weights: NDArray[np.float64], total: int) -> NDArray[np.int64]:
    shares = weights / weights.max()
    # Rounded up, so that no positive weight vanishes. The largest absorbs the rounding.
    units: NDArray[np.int64] = np.ceil(shares * (total / shares.sum())).astype(np.int64)
    units[(weights > 0) & (units == 0)] = 1
    units[units.argmax()] += total - units.sum()
    return units


def _alias_table(units: NDArray[np.int64], full: int) -> NDArray[np.int64]:
    """Lay the light ids' deficits end to end beside the heavy ids' surpluses, and match them up."""
    keep, other = np.minimum(units, full), np.arange(len(units))
    light, heavy = np.flatnonzero(units < full), np.flatnonzero(units > full)
    deficits, surpluses = _sums(full - units[light]), _sums(units[heavy] - full)[1:]
    other[light] = heavy[np.searchsorted(surpluses, deficits[:-1], side="right")]
    # A heavy id that gave more than its surplus is topped up by the next.
    keep[heavy] -= deficits[np.searchsorted(deficits, surpluses)] - surpluses
    other[heavy[:-1]] = heavy[1:]
    return np.stack([keep, other], axis=1)
