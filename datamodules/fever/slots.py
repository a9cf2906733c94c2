"""Which evidence fills a training claim's slots in an epoch: gold, listed negatives, the rest."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .. import ops
from ..ops.offsets import offsets_of, rows_of_entries
from .tables import NO_EVIDENCE, Claims


@dataclass(frozen=True)
class SlotTables:
    """The tables that slots are drawn from. Their rows are claims.

    Attributes:
        gold: All of a claim's gold, from any set.
        first_group: int64 [claims + 1], into the groups. An epoch shows gold from one group.
        group_offsets: int64 [groups + 2], into `members`. The last group is empty.
        places: Row c lacks the numbers below c, so a draw from it is a place in a list of c.
    """

    gold: ops.Ragged
    first_group: Tensor
    group_offsets: Tensor
    members: Tensor
    places: ops.Ragged

    @classmethod
    def of(cls, claims: Claims, num_evidence: int, longest_list: int, by_set: bool) -> Self:
        """With `by_set` each evidence set is a group, and without, all of a claim's gold is one."""
        found = claims.gold_index >= 0
        groups = claims.gold_set if by_set else np.zeros_like(claims.gold_set)
        triples = np.stack(
            [rows_of_entries(claims.gold_offsets), groups, claims.gold_index], axis=1
        )
        triples = np.unique(triples[found], axis=0)
        keys, sizes = np.unique(triples[:, :2], axis=0, return_counts=True)
        places = np.stack(np.triu_indices(longest_list), axis=1).astype(np.int32)
        return cls(
            ops.Ragged.from_sorted(claims.gold_pairs(), (len(claims), num_evidence)),
            torch.from_numpy(offsets_of(np.bincount(keys[:, 0], minlength=len(claims)))),
            torch.from_numpy(offsets_of(np.append(sizes, 0))),
            torch.from_numpy(np.append(triples[:, 2], NO_EVIDENCE)),
            ops.Ragged.from_sorted(places, (longest_list + 1, longest_list), indexed=False),
        )

    def to(self, device: torch.device) -> Self:
        return replace(self, **{name: table.to(device) for name, table in vars(self).items()})

    def positives(self, claims: Tensor, epoch: int, limit: int) -> Tensor:
        """[n, limit], ending in -1. Groups take turns, and so do the members of a larger one."""
        first = self.first_group[claims]
        groups = self.first_group[claims + 1] - first
        turns = groups.clamp(min=1)
        group = (first + epoch % turns).where(groups > 0, len(self.group_offsets) - 2)
        start = self.group_offsets[group, None]
        size = self.group_offsets[group + 1, None] - start
        slots = torch.arange(limit, device=claims.device)
        places = ((epoch // turns)[:, None] * limit + slots) % size.clamp(min=1)
        return self.members.take(start + places).masked_fill_(slots >= size, NO_EVIDENCE)

    def shuffled(
        self, lists: Tensor, claims: Tensor, count: int, key: int, backend: ops.Backend
    ) -> Tensor:
        """[n, count]: distinct random entries of `lists` [n, L], which end in -1 as these do."""
        lengths = torch.count_nonzero(lists >= 0, dim=1)[:, None]
        places = _distinct(self.places, lengths.clamp(min=1), lengths, claims, count, key, backend)
        return lists.gather(1, places.clamp(min=0)).masked_fill_(places < 0, NO_EVIDENCE)

    def uniform(self, claims: Tensor, count: int, key: int, backend: ops.Backend) -> Tensor:
        """[n, count]: distinct evidence that is not gold, and -1 once there is no more."""
        rows = claims[:, None]
        available = self.gold.num_ids - (self.gold.offsets[rows + 1] - self.gold.offsets[rows])
        return _distinct(self.gold, rows, available, claims, count, key, backend)


def fill_slots(positives: Tensor, hard: Tensor, uniform: Tensor, hard_fraction: float) -> Tensor:
    """[n, K]: the positives, the first `hard_fraction` of the rest from `hard`, then `uniform`.

    `uniform` is [n, K] and distinct, so enough are left once those among the hard ones are gone.
    """
    width = uniform.shape[1]
    # A table, so that no device's floating point has a say.
    quotas = [int(hard_fraction * (width - taken) + 0.5) for taken in range(width + 1)]
    quota = uniform.new_tensor(quotas)[(positives >= 0).sum(1, keepdim=True)]
    hard = hard[:, : quotas[0]]
    hard = hard.masked_fill(torch.arange(hard.shape[1], device=hard.device) >= quota, NO_EVIDENCE)
    is_taken = torch.zeros_like(uniform, dtype=torch.bool)
    for taken in hard.unsqueeze(2).unbind(1):
        is_taken |= uniform == taken
    uniform = uniform.masked_fill(is_taken, NO_EVIDENCE)
    return close_gaps(torch.cat([positives, hard, uniform], dim=1), width)


def close_gaps(lists: Tensor, width: int) -> Tensor:
    """[n, width]: each row's first entries that are not -1, and then -1."""
    is_kept = lists >= 0
    places = (is_kept.cumsum(1) - 1).clamp_(max=width).masked_fill_(~is_kept, width)
    closed = lists.new_full((len(lists), width + 1), NO_EVIDENCE).scatter_(1, places, lists)
    return closed[:, :width].contiguous()


def _distinct(
    table: ops.Ragged,
    rows: Tensor,
    available: Tensor,
    claims: Tensor,
    count: int,
    key: int,
    backend: ops.Backend,
) -> Tensor:
    """[n, count] distinct draws for `rows` [n, 1], of which each has only `available` to give."""
    slots = torch.arange(count, device=claims.device)
    is_spare = slots >= available
    counters = claims[:, None] * count + slots.masked_fill(is_spare, 0)
    flat = rows.expand_as(counters).contiguous().view(-1), counters.reshape(-1)
    drawn = backend.draw(table, *flat, ops.Draws(key, count, distinct=True))
    return drawn.view_as(counters).masked_fill_(is_spare, NO_EVIDENCE)
