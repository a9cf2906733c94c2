"""Holds all the negatives of an epoch, for the one case in which a chunk cannot draw them fast.

A pair's distinct negatives are drawn fastest together, but a shuffle spreads them over the epoch.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from .. import ops
from ..core.storage import Placement

# This many take 1 GiB. A larger epoch draws each negative on its own, which needs no memory.
MOST_HELD = 1 << 28


@dataclass(frozen=True, eq=False)
class HeldNegatives:
    """The distinct negatives that `draws` and `winners` select.

    Attributes:
        winners: For each mined negative, the number of its candidate. None if they are not mined.
        items: int32 [pairs, num_negatives].
    """

    draws: ops.Draws
    winners: Tensor | None
    items: Tensor

    @classmethod
    def draw(
        cls,
        known: ops.Ragged,
        draws: ops.Draws,
        winners: Tensor | None,
        num_negatives: int,
        placement: Placement,
    ) -> Self:
        users, candidates = known.pairs[:, 0], draws.per_pair // num_negatives
        items = users.new_empty(len(users), num_negatives)
        backend, block_size = placement.backend, placement.chunk_size
        for part, drawn in ops.distinct.blocks(backend, known, users, draws, block_size):
            if winners is not None:
                chosen = winners.view(*items.shape, 1)[part].long()
                drawn = drawn.view(-1, num_negatives, candidates).gather(2, chosen).squeeze(2)
            ops.serial(items[part])[...] = ops.serial(drawn)
        return cls(draws, winners, items)

    def is_for(self, draws: ops.Draws, winners: Tensor | None) -> bool:
        return self.draws == draws and self.winners is winners

    def take(self, index: Tensor) -> Tensor:
        """int64 [n]: the negatives with these numbers, `pair * num_negatives + k`."""
        return ops.take_rows(self.items.view(-1), index).to(torch.int64)
