"""Measures how much of the catalogue the top-k lists reach."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric

from freshbatch import options
from freshbatch.errors import DataError
from freshbatch.ops.top_k import top_unseen

from ..common.metrics import checked_lists, cutoffs

_UNRANKED = 2**31 - 1  # ranks are int32, because MPS has no minimum by index for int64


class Coverage(Metric):
    """The share of all items that is in at least one user's top k, for each `k`.

    Example:
        >>> coverage = Coverage(num_items=4, k=1)
        >>> coverage.update(torch.tensor([[0.9, 0.1, 0.2, 0.3], [0.1, 0.2, 0.9, 0.3]]))
        >>> coverage.compute()
        {'coverage@1': tensor(0.5000)}
    """

    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    best_rank: Tensor

    def __init__(self, num_items: int, k: int | Sequence[int] = (10, 20), prefix: str = "") -> None:
        super().__init__()
        self.k, self.prefix = cutoffs(k), prefix
        # The extra cell at the end takes the index -1, which marks an empty place in a list.
        cells = options.whole_number("num_items", num_items, 1) + 1
        unranked = torch.full((cells,), _UNRANKED, dtype=torch.int32)
        self.add_state("best_rank", unranked, dist_reduce_fx="min")

    def update(
        self,
        scores: Tensor | None = None,
        seen: Tensor | None = None,
        candidates: Tensor | None = None,
        *,
        ids: Tensor | None = None,
    ) -> None:
        """Add `scores` [B, num_items] with `seen` masked, or the scores of `candidates` [B, M].

        Or else add `ids` alone: the int64 [B, k] that `top_k` gives.
        """
        if ids is not None and scores is None and seen is None and candidates is None:
            num_items = len(self.best_rank) - 1
            item = checked_lists(ids, min(self.k[-1], num_items), num_items)
        elif ids is None and scores is not None:
            _, item = top_unseen(scores.detach(), seen, self.k[-1])
        else:
            raise DataError("Give Coverage either scores, or the ids of top-k lists alone.")
        if candidates is not None:
            item = candidates.gather(1, item.clamp(min=0)).masked_fill_(item < 0, -1)
        rank = torch.arange(1, item.shape[1] + 1, device=item.device).repeat(len(item))
        cell = item.flatten() % len(self.best_rank)
        self.best_rank = self.best_rank.scatter_reduce(0, cell, rank.int(), "amin")

    def compute(self) -> dict[str, Tensor]:
        best = self.best_rank[:-1]
        return {
            f"{self.prefix}coverage@{k}": (best <= min(k, _UNRANKED - 1)).float().mean()
            for k in self.k
        }
