"""Pools of negatives that all the rows of a batch share, with their exact masks.

A pool has up to three parts, in this order: positives of the batch itself, entries of its rows'
own lists of hard negatives, and random ids. Every task's shared layout is made here.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops
from ..errors import DataError
from ..limits import Limits
from ..ops.runs import upload
from .epochs import Chunk
from .samplers import NegativeSampler, sample_checked

# A smaller pool is most likely the default of another layout, where it counts for each example.
_USEFUL_SIZE = 16
_ENTRY_BYTES = 8 + 4  # an id and its log_q


class HardLists(Protocol):
    """A list of hard negatives for each example of an epoch."""

    def choose(self, chunk: Chunk, part: slice, count: int) -> Tensor:
        """int64 [n, count]: entries for the examples at `part` of `chunk`, then -1 if too few."""

    def expected_counts(self, per_row: float) -> NDArray[np.float64]:
        """[num_ids]: how often a random example gives each id, if asked for `per_row` entries."""


@dataclass(frozen=True)
class PoolRecipe:
    """What a pool is made of.

    Attributes:
        negatives: "in_batch" takes all the batch's positives, whatever `size` is. "mixed" takes up
            to half of the pool from them. Any other name only draws.
        list_share: The share of the pool that is taken from lists, before the rest is divided.
            With "in_batch" it is counted beside the positives.
    """

    negatives: str | NegativeSampler
    size: int
    distinct: bool = False
    list_share: float = 0.0

    def parts(self, rows: int) -> tuple[int, int, int]:
        """How many entries a batch of `rows` takes from its positives, from lists and at random."""
        if self.negatives == "in_batch":
            return rows, round(self.list_share * rows), 0
        listed = round(self.list_share * self.size)
        own = min(rows, (self.size - listed) // 2) if self.negatives == "mixed" else 0
        return own, listed, self.size - listed - own

    def example_width(self, batch_size: int) -> int:
        """A chunk holds its pools, but only one batch's mask at a time."""
        return 1 + sum(self.parts(batch_size)) // batch_size

    def check(self, rows: int, examples: int, limits: Limits, notes: list[str]) -> None:
        """Refuse pools that are too large for batches of `rows`, and note a very small one."""
        size = sum(self.parts(rows))
        batch = f"A training batch of {rows:,} rows with a pool of {size:,}"
        limits.check_batch(size * (rows + _ENTRY_BYTES), batch, "Lower num_negatives or batch_size")
        if examples * size > ops.MAX_SLOTS:
            raise DataError("An epoch can hold 2**60 draws. Lower num_negatives.")
        if self.size < _USEFUL_SIZE and self.negatives != "in_batch":
            notes.append(
                f"With layout='shared', a whole batch has only num_negatives={self.size} "
                "negatives. A few hundred train far better."
            )


class DrawnPools(NamedTuple):
    """The pools of a chunk, one after another: int64 `ids` and float32 `log_q`, cut by `sizes`."""

    ids: Tensor
    log_q: Tensor
    sizes: list[int]

    def with_masks(
        self, chunk: Chunk, known: ops.Ragged, rows: Tensor
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Each batch's `neg`, `neg_mask` and `log_q`. A mask is made just before its step."""
        pools = ops.cut((self.ids, self.log_q), self.sizes)
        for (own_rows,), (neg, log_q) in zip(chunk.split(rows), pools, strict=True):
            yield neg, chunk.backend.absent_mask(known, own_rows, neg), log_q


@dataclass(frozen=True, eq=False)
class Pools:
    """Draws the pools of one DataModule, on the device of `everything`.

    Attributes:
        everything: One empty row, whose absent ids are all the ids, with any weights.
        drawn_shares: [num_ids], the probability of each id in a random draw.
        positive_shares: [num_ids], the probability that it is a random example's positive.
    """

    recipe: PoolRecipe
    everything: ops.Ragged
    drawn_shares: NDArray[np.float64]
    positive_shares: NDArray[np.float64]
    lists: HardLists | None = None
    _log_q: dict[int, Tensor] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        recipe: PoolRecipe,
        positive_counts: NDArray[np.number],
        weights: NDArray[np.float64] | None,
        device: torch.device,
    ) -> "Pools":
        """`positive_counts` and `weights` are [num_ids], and only their ratios matter."""
        count = len(positive_counts)
        if recipe.distinct and recipe.size > count:
            raise DataError(
                f"A pool of num_negatives={recipe.size} distinct ids cannot be drawn from "
                f"{count:,}. Lower it, or set distinct=False."
            )
        everything = ops.Ragged.from_sorted(np.zeros((0, 2), np.int32), (1, count))
        if weights is not None:
            everything = everything.weighted(weights)
        drawn = np.ones(count) if weights is None else weights / weights.max()
        positives = positive_counts.astype(np.float64) / max(positive_counts.sum(), 1)
        return cls(recipe, everything.to(device), drawn / drawn.sum(), positives)

    def draw(
        self,
        chunk: Chunk,
        known: ops.Ragged,
        rows: Tensor,
        positives: Tensor,
        purpose: str = "pools",
        steps: range | None = None,
    ) -> DrawnPools:
        """The pools of the chunk's examples, which have these `rows` of `known` and `positives`.

        Args:
            steps: A number for each batch that sets it apart from all others, in any chunk and on
                any rank. By default it is the position of the batch's first example.
        """
        ids, log_q, start = [], [], 0
        sizes: list[int] = []
        for batch_size, alike in groupby(chunk.sizes):  # nearly all batches have one size
            batches = len(list(alike))
            part = slice(start, start := start + batches * batch_size)
            own, listed, drawn = self.recipe.parts(batch_size)
            row, positive = (column[part].view(batches, -1) for column in (rows, positives))
            numbers = steps[len(sizes) :] if steps else chunk.positions[part][::batch_size]
            number = torch.arange(batches, device=chunk.device) * numbers.step + numbers.start
            key = chunk.epoch.key(number, purpose)
            pool = self._random_ids(chunk.backend, key, listed + drawn, known, row, positive)
            if listed and self.lists is not None:
                hard = self.lists.choose(chunk, part, -(-listed // batch_size))
                # Each row gives its first entry before any gives a second.
                hard = hard.view(batches, batch_size, -1).transpose(1, 2).flatten(1)[:, :listed]
                pool[:, :listed] = hard.where(hard >= 0, pool[:, :listed])
            ids.append(torch.cat([positive[:, :own], pool], 1).view(-1))
            log_q.append(ops.take_rows(self._log_q_of_ids(batch_size), ids[-1]))
            sizes += [own + listed + drawn] * batches
        return DrawnPools(torch.cat(ids), torch.cat(log_q), sizes)

    def _random_ids(
        self,
        backend: ops.Backend,
        key: ops.Key,
        count: int,
        known: ops.Ragged,
        rows: Tensor,
        positives: Tensor,
    ) -> Tensor:
        """int64 [batches, count]. `key` numbers the batches, whose `rows` are [batches, B]."""
        number, table = key.examples, self.everything
        if self.recipe.distinct:
            row, available = torch.zeros_like(number), torch.full_like(number, table.num_ids)
            draws = ops.Draws(key.value, count, distinct=True)
            return backend.draw_distinct(table, row, available, number, draws)
        places = torch.arange(count, device=number.device)
        counters = (number[:, None] * count + places).view(-1)
        if isinstance(sampler := self.recipe.negatives, NegativeSampler):
            rows, positives = (c[:, places % c.shape[1]].reshape(-1) for c in (rows, positives))
            key = ops.Key(key.value, counters, key.epoch)
            ids = sample_checked(sampler, known, rows, positives, key)
        else:
            ids = backend.draw(table, torch.zeros_like(counters), counters, ops.Draws(key.value, 1))
        return ids.view(len(number), count)

    def _log_q_of_ids(self, rows: int) -> Tensor:
        """float32 [num_ids]. The host takes the logarithm, which each device rounds its own way."""
        parts = own, listed, drawn = self.recipe.parts(rows)
        rows = rows if own or listed else 0  # all batches then share one table
        if rows not in self._log_q:
            counts = own * self.positive_shares
            if listed and self.lists is not None:
                counts = counts + rows * self.lists.expected_counts(listed / rows)
            # Random ids also stand in for the entries that short lists lack.
            random = max(drawn, sum(parts) - counts.sum()) if listed else drawn
            with np.errstate(divide="ignore"):  # no pool has an id whose count is 0
                logs = np.log(counts + random * self.drawn_shares).astype(np.float32)
            self._log_q[rows] = upload(logs, self.everything.device)
        return self._log_q[rows]


def popularity_weights(counts: NDArray[np.number], exponent: float) -> NDArray[np.float64]:
    """Each count to the power of `exponent`, relative to the heaviest so that none overflows."""
    heaviest = counts.max() if exponent > 0 else counts[counts > 0].min()
    unseen = np.full(len(counts), float(exponent == 0))
    return np.asarray(np.power(counts / heaviest, exponent, out=unseen, where=counts > 0))
