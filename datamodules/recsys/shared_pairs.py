"""The epochs of BPR's shared layout: each training pair once, and a pool for each batch."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from .. import ops
from ..core.epochs import Chunk
from ..core.pools import Pools
from ..errors import DataError
from ..limits import Limits
from .pair_epochs import PairEpochs, SampleNegatives


class SharedPairEpochs(PairEpochs):
    """Its pairs and their order are those of the grouped layout."""

    def example_width(self, batch_size: int) -> int:
        return self.options.pool.example_width(batch_size)

    def check_sizes(self, batch_size: int, limits: Limits, notes: list[str]) -> None:
        examples = self.num_examples
        self.options.pool.check(min(batch_size, examples), examples, limits, notes)

    def move_tables(self, train: ops.Ragged) -> None:
        super().move_tables(train)
        counts = np.bincount(self._pairs.items, minlength=train.num_ids)
        self._pools = Pools.of(self.options.pool, counts, self._weights, train.device)

    def columns(
        self, chunk: Chunk, reuse_order: bool, override: SampleNegatives | None
    ) -> Iterator[tuple[Tensor, ...]]:
        if override is not None:
            raise DataError(
                f"{self._owner}.sample_negatives chooses for each pair, and layout='shared' has "
                "one pool for all. Pass a NegativeSampler as negatives instead."
            )
        recipe = self._recipe(chunk.epoch, reuse_order)
        user, pos = ops.take_columns(self._known.pairs, self._slots(recipe, chunk.positions))
        pools = self._pools.draw(chunk, self._known, user, pos).with_masks(chunk, self._known, user)
        pairs = chunk.split(user, pos, *self._weight_column(recipe, chunk.positions))
        return ((*own[:2], *pool, *own[2:]) for own, pool in zip(pairs, pools, strict=True))
