"""The shared layout of claims: each with one piece of its gold, and a pool for each batch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .. import ops
from ..core.copying import OwnState
from ..core.epochs import Chunk
from ..core.pools import PoolRecipe, Pools, popularity_weights
from ..ops.packed_text import PaddedText
from .batches import SharedFeverBatch
from .settings import SlotOptions
from .slots import SlotTables, close_gaps
from .tables import Claims

# Pads the rows of the table of texts, in batches of the given sizes.
PadTexts = Callable[[Tensor, list[int]], Iterator[PaddedText]]


@dataclass(frozen=True)
class _ClaimLists:
    """The hard negatives [trained claims, depth] that join the pools, padded with -1.

    Attributes:
        from_top: Whether a claim gives the head of its list, and not random entries.
    """

    lists: Tensor
    slots: SlotTables
    from_top: bool

    def choose(self, chunk: Chunk, part: slice, count: int) -> Tensor:
        examples = chunk.index[part]
        lists = self.lists.index_select(0, examples).long()
        if not self.from_top:
            key = chunk.epoch.draw_key("hard")
            return self.slots.shuffled(lists, examples, count, key, chunk.backend)
        return close_gaps(lists, count)

    def expected_counts(self, per_row: float) -> NDArray[np.float64]:
        lists = self.lists.cpu().numpy()
        lengths = np.count_nonzero(lists >= 0, axis=1, keepdims=True)
        chances = np.minimum(per_row / lengths.clip(min=1), 1)
        if self.from_top:
            chances = np.clip(per_row - np.arange(lists.shape[1]), 0, 1)
        chances = np.broadcast_to(chances, lists.shape)[lists >= 0] / len(lists)
        return np.bincount(lists[lists >= 0], chances, self.slots.gold.num_ids).astype(np.float64)


class SharedClaims(OwnState):
    """Makes the batches of one DataModule, on the device of `slots`.

    Args:
        trained: The claims that are examples.
    """

    def __init__(
        self,
        recipe: PoolRecipe,
        settings: SlotOptions,
        claims: Claims,
        trained: NDArray[np.int64],
        slots: SlotTables,
    ) -> None:
        self._slots, self._from_top = slots, settings.negatives == "top"
        claim, gold = claims.gold_pairs().T
        is_trained, count = np.isin(claim, trained), slots.gold.num_ids
        # Each epoch shows one piece of a claim's gold.
        shown = np.bincount(gold, is_trained / np.bincount(claim)[claim], count)
        weights = None
        if settings.negatives == "popularity":
            cited = np.bincount(gold[is_trained], minlength=count)
            weights = popularity_weights(cited, settings.popularity_exponent)
        self._pools = Pools.of(recipe, shown, weights, slots.gold.device)

    def batches(
        self, chunk: Chunk, claims: Tensor, gold: ops.Ragged, lists: Tensor, pad: PadTexts
    ) -> Iterator[SharedFeverBatch]:
        """The batches of the chunk's `claims`. `lists` has the hard negatives of all examples."""
        in_use = self._pools.lists
        if not isinstance(in_use, _ClaimLists) or in_use.lists is not lists:  # mining has run
            in_use = _ClaimLists(lists, self._slots, self._from_top)
            self._pools = replace(self._pools, lists=in_use)
        pos = self._slots.positives(claims, chunk.epoch.number, 1)[:, 0].contiguous()
        drawn = self._pools.draw(chunk, gold, claims, pos)
        texts = (
            pad(claims + gold.num_ids, chunk.sizes),
            pad(pos.clone(), chunk.sizes),
            pad(drawn.ids.clone(), drawn.sizes),
        )
        pools = drawn.with_masks(chunk, gold, claims)
        for (claim, own), pool, padded in zip(
            chunk.split(claims, pos), pools, zip(*texts, strict=True), strict=True
        ):
            yield SharedFeverBatch(claim, own, *pool, *padded)
