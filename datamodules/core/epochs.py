"""What fixes an epoch's order and draws, and the chunks in which its batches are made."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from .. import ops


@dataclass(frozen=True)
class Epoch:
    """Epoch `number` of a DataModule that has these settings."""

    number: int
    seed: int
    shuffle: bool
    resample_every: int

    @property
    def drawn_in(self) -> int:
        """The number of the epoch in which this epoch's negatives were new."""
        return self.number - self.number % self.resample_every if self.resample_every else 0

    def order(self, size: int) -> ops.Permutation:
        """The order in which `size` examples come."""
        key = ops.derive_key(self.seed, "order", self.number) if self.shuffle else None
        return ops.Permutation.keyed(size, key)

    def draw_key(self, purpose: str = "negatives") -> int:
        """The bits behind the draws for `purpose`. They change when the negatives do."""
        return ops.derive_key(self.seed, purpose, self.drawn_in)

    def key(self, examples: Tensor, purpose: str = "negatives") -> ops.Key:
        """`draw_key` in the form that `Ragged` tables and samplers take."""
        return ops.Key(self.draw_key(purpose), examples, self.drawn_in)


@dataclass(frozen=True)
class Chunk:
    """Consecutive training batches of one rank, which `make_batches` makes in one go.

    Attributes:
        sizes: The number of examples in each batch.
        positions: The examples' places in the epoch's order.
        num_examples: The length of the whole epoch, over all ranks.
        device: Where the tables are, and so where the batches are to be made.
    """

    epoch: Epoch
    sizes: list[int]
    positions: range
    num_examples: int
    backend: ops.Backend
    device: torch.device

    @cached_property
    def index(self) -> Tensor:
        """int64 [n]: the number of each example, batch after batch."""
        order = self.epoch.order(self.num_examples)
        return self.backend.permute(order, self.positions, self.device)

    @cached_property
    def key(self) -> ops.Key:
        """The key of the n examples. Each gets the draws that `make_batch` would give it."""
        return self.epoch.key(self.index.clone())

    def split(self, *columns: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """Cut `columns`, each [n, ...], into one tuple of views for each batch."""
        return ops.cut(columns, self.sizes)
