"""Chooses the evidence that a training claim is shown with in an epoch.

A claim has K slots. They are filled with its gold evidence first, then with hard negatives from its
candidate list, and then with negatives that are drawn uniformly from the corpus.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .. import ops
from ..ops.offsets import offsets_of, rows_of_entries
from .tables import NO_EVIDENCE, Claims


@dataclass(frozen=True)
class SlotTables(ops.Movable):
    """The tables from which the slots of each claim are filled.

    A claim's gold is divided into groups, and each epoch shows gold from one group.

    Attributes:
        gold: What is never a claim's negative: the evidence of all its sets, and its own document.
        first_group: int64 [claims + 1], the offsets of each claim's groups.
        group_offsets: int64 [groups + 2], the offsets of each group in `members`. An extra, empty
            group comes last, for the claims that have no gold.
        no_ids: A table with one empty row, so that its absent ids are the positions in a list.
    """

    gold: ops.Ragged
    first_group: Tensor
    group_offsets: Tensor
    members: Tensor
    no_ids: ops.Ragged

    @classmethod
    def of(cls, claims: Claims, num_evidence: int, by_set: bool) -> Self:
        """Build the tables.

        With `by_set`, each evidence set is a group. Otherwise all of a claim's gold is one group.
        """
        found = claims.gold_index >= 0
        groups = claims.gold_set if by_set else np.zeros_like(claims.gold_set)
        triples = np.stack(
            [rows_of_entries(claims.gold_offsets), groups, claims.gold_index], axis=1
        )
        triples = np.unique(triples[found], axis=0)
        keys, sizes = np.unique(triples[:, :2], axis=0, return_counts=True)
        return cls(
            ops.Ragged.from_sorted(claims.excluded_pairs(), (len(claims), num_evidence)),
            torch.from_numpy(offsets_of(np.bincount(keys[:, 0], minlength=len(claims)))),
            torch.from_numpy(offsets_of(np.append(sizes, 0))),
            torch.from_numpy(np.append(triples[:, 2], NO_EVIDENCE)),
            ops.Ragged.from_sorted(np.empty((0, 2), np.int32), (1, ops.MAX_IDS)),
        )

    def positives(self, claims: Tensor, epoch: int, limit: int) -> Tensor:
        """Return up to `limit` gold pieces for each claim, padded with -1: [n, limit].

        Successive epochs cycle through a claim's groups, and through the members of a group that
        has more than `limit`.
        """
        first = self.first_group[claims]
        groups = self.first_group[claims + 1] - first
        cycle_length = groups.clamp(min=1)
        group = (first + epoch % cycle_length).where(groups > 0, len(self.group_offsets) - 2)
        start = self.group_offsets[group, None]
        size = self.group_offsets[group + 1, None] - start
        slots = torch.arange(limit, device=claims.device)
        positions = ((epoch // cycle_length)[:, None] * limit + slots) % size.clamp(min=1)
        return self.members[start + positions].masked_fill_(slots >= size, NO_EVIDENCE)

    def shuffled(
        self, lists: Tensor, claims: Tensor, count: int, key: int, backend: ops.Backend
    ) -> Tensor:
        """Draw `count` distinct entries from each row of `lists` [n, L]: [n, count].

        Both `lists` and the result are padded with -1 at the end.
        """
        lengths, draws = torch.count_nonzero(lists >= 0, dim=1), ops.Draws(key, count, True)
        rows = torch.zeros_like(claims)
        positions = backend.draw_distinct(self.no_ids, rows, lengths, claims, draws)
        return lists.gather(1, positions.clamp(min=0)).masked_fill_(positions < 0, NO_EVIDENCE)

    def uniform(self, claims: Tensor, count: int, key: int, backend: ops.Backend) -> Tensor:
        """Draw distinct evidence that is not gold: [n, count], padded with -1 if it runs out."""
        available, draws = self.gold.num_absent(claims), ops.Draws(key, count, True)
        return backend.draw_distinct(self.gold, claims, available, claims, draws)


def fill_slots(positives: Tensor, hard: Tensor, uniform: Tensor, hard_fraction: float) -> Tensor:
    """Fill K slots for each claim, and return them as [n, K].

    The `positives` come first. The first entries of `hard` take up to `hard_fraction` of the
    remaining slots, and `uniform` takes the rest. `uniform` has K distinct entries in a row, so
    enough remain after we drop those that are also among the hard negatives.
    """
    width = uniform.shape[1]
    # Python computes the quotas, so that they cannot depend on how a device rounds.
    quotas = [int(hard_fraction * (width - taken) + 0.5) for taken in range(width + 1)]
    quota = uniform.new_tensor(quotas)[(positives >= 0).sum(1, keepdim=True)]
    hard = hard[:, : quotas[0]]
    hard = hard.masked_fill(torch.arange(hard.shape[1], device=hard.device) >= quota, NO_EVIDENCE)
    if hard.shape[1]:
        taken = hard.sort().values
        places = torch.searchsorted(taken, uniform).clamp_(max=hard.shape[1] - 1)
        uniform = uniform.masked_fill(taken.gather(1, places) == uniform, NO_EVIDENCE)
    return close_gaps(torch.cat([positives, hard, uniform], dim=1), width)


def close_gaps(lists: Tensor, width: int) -> Tensor:
    """Move each row's entries that are not -1 to the front, and cut or pad the row to `width`."""
    is_kept = lists >= 0
    positions = (is_kept.cumsum(1) - 1).clamp_(max=width).masked_fill_(~is_kept, width)
    compacted = lists.new_full((len(lists), width + 1), NO_EVIDENCE).scatter_(1, positions, lists)
    return compacted[:, :width].contiguous()
