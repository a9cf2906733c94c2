"""Filtered ranks, AUC and average precision for link prediction."""

from collections.abc import Sequence
from math import inf

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from freshbatch.errors import DataError

from ..common.curves import area_under
from ..common.metrics import cutoffs


class LinkRankMetrics(Metric):
    """Filtered MRR and Hits@k. Update it once for the tails and once for the heads.

    A target that ties with rivals takes the mean of their ranks. A NaN counts against the model.

    Example:
        >>> metrics = LinkRankMetrics(k=[1, 3])
        >>> scores = torch.tensor([[0.9, 0.8, 0.5, 0.5]])
        >>> known = torch.tensor([[True, False, False, False]])
        >>> metrics.update(scores, torch.tensor([2]), known)  # one rival is ahead, and one ties
        >>> metrics.compute()
        {'mrr': tensor(0.4000), 'hits@1': tensor(0.), 'hits@3': tensor(1.)}
    """

    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    # Doubling makes a tie's mean rank a whole number, which no precision setting rounds.
    doubled_ranks: list[Tensor]

    def __init__(self, k: int | Sequence[int] = (1, 3, 10), prefix: str = "") -> None:
        super().__init__()
        self.k, self.prefix = cutoffs(k), prefix
        self.add_state("doubled_ranks", [], dist_reduce_fx="cat")

    def update(
        self,
        scores: Tensor | None = None,
        target: Tensor | None = None,
        filtered: Tensor | None = None,
        *,
        ranks: Tensor | None = None,
    ) -> None:
        """Add `scores` [B, entities] and the `target` [B] to find. Bool `filtered` hides rivals.

        Or else add `ranks` alone: the [B] that `filtered_rank` gives.
        """
        if ranks is not None and scores is None and target is None and filtered is None:
            self.doubled_ranks.append((2 * ranks.detach().flatten()).long())
            return
        if scores is None or target is None or ranks is not None:
            raise DataError("Give LinkRankMetrics either scores and their target, or ranks alone.")
        filtered = torch.zeros_like(scores, dtype=torch.bool) if filtered is None else filtered
        if scores.ndim != 2 or filtered.shape != scores.shape or target.shape != scores.shape[:1]:
            shapes = [list(tensor.shape) for tensor in (scores, target, filtered)]
            raise DataError(f"scores, target and filtered must be [B, N], [B], [B, N]: {shapes}.")
        own = scores.gather(1, target[:, None])
        is_rival = filtered.logical_not().scatter_(1, target[:, None], False)
        ahead = (is_rival & ~(scores <= own)).sum(1, dtype=torch.int32)
        level = (is_rival & (scores == own)).sum(1, dtype=torch.int32)
        self.doubled_ranks.append(2 + 2 * ahead.long() + level)

    def compute(self) -> dict[str, Tensor]:
        rank = dim_zero_cat(self.doubled_ranks).cpu().sort().values.double() / 2
        values = {"mrr": 1 / rank, **{f"hits@{k}": (rank <= k).double() for k in self.k}}
        return {self.prefix + name: v.mean().float().to(self.device) for name, v in values.items()}


class LinkPairMetrics(Metric):
    """The area under the ROC curve and the average precision, of edges against negatives.

    For each cut-off in `k`, it also gives OGB's Hits@k: the share of the edges that score higher
    than the k-th best of all negatives.

    Example:
        >>> metrics = LinkPairMetrics()
        >>> metrics.update(torch.tensor([90.0, 70.0]), torch.tensor([80.0, 60.0]))
        >>> metrics.compute()
        {'auc': tensor(0.7500), 'ap': tensor(0.8333)}
    """

    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    edges: list[Tensor]
    negatives: list[Tensor]

    def __init__(self, prefix: str = "", k: int | Sequence[int] | None = None) -> None:
        super().__init__()
        self.prefix, self.k = prefix, [] if k is None else list(cutoffs(k))
        self.add_state("edges", [], dist_reduce_fx="cat")
        self.add_state("negatives", [], dist_reduce_fx="cat")

    def update(self, edges: Tensor, negatives: Tensor) -> None:
        """Add the scores of some edges and some negatives, of any shapes."""
        self.edges.append(edges.detach().flatten())
        self.negatives.append(negatives.detach().flatten())

    def compute(self) -> dict[str, Tensor]:
        """The result is empty if there were no edges or no negatives."""
        edges, negatives = (dim_zero_cat(s).cpu().double() for s in (self.edges, self.negatives))
        if not len(edges) or not len(negatives):
            return {}
        curves = {"auc": "roc", "ap": "precision"}
        values = {name: area_under(curve, edges, negatives) for name, curve in curves.items()}
        best = negatives.topk(min(max(self.k, default=0), len(negatives))).values  # NaN is first
        for k in self.k:
            values[f"hits@{k}"] = (
                (edges > (best[k - 1] if k <= len(best) else -inf)).double().mean()
            )
        return {self.prefix + name: value.float().to(self.device) for name, value in values.items()}
