"""The key that fixes the random draws of some examples."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from .spec import MAX_SLOTS, derive_key
from .torch_random import random_bits, shift_right

# 2**60 divided by the golden ratio, whose multiples stay far apart modulo 2**60. So the draws of
# two examples never share a counter, however many each of them takes.
STRIDE = 0x9E3779B97F4A7C1


@dataclass(frozen=True, eq=False)
class Key:
    """Stands for a seed, an epoch and some examples. Pass it to the draws of a `Ragged` table.

    The same key always gives the same draws, and an example's draws do not depend on which other
    examples the key holds.

    Attributes:
        value: The 63 bits that the seed, the epoch and the stream's name come to.
        examples: int64 [B], a number for each example, which is the same in every epoch.
        epoch: The epoch in which these draws were new. It follows `resample_every`.
    """

    value: int
    examples: Tensor
    epoch: int = 0

    def child(self, name: str) -> Self:
        """A key for the same examples, whose draws are independent of this key's."""
        return replace(self, value=derive_key(self.value, name))

    def __getitem__(self, chosen: Any) -> Self:
        """The key of some of the examples, chosen by a mask, a slice or indices."""
        return replace(self, examples=self.examples[chosen])

    def counters(self, *sizes: int) -> Tensor:
        """int64 [B, *sizes]: a counter for each draw, which a larger size leaves as it is."""
        counters = self.examples
        for size in sizes:
            steps = torch.arange(size, device=counters.device)
            counters = steps.add(counters.unsqueeze(-1), alpha=STRIDE)
        return counters & (MAX_SLOTS - 1)

    def uniform(self, *sizes: int) -> Tensor:
        """float32 [B, *sizes]: random numbers from 0 to below 1, the same on every device."""
        return fractions(self.value, self.counters(*sizes))


def fractions(key: int, counters: Tensor) -> Tensor:
    return shift_right(random_bits(key, counters), 40).float() * 2.0**-24
