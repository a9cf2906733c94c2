"""Top-k ranking metrics, computed on the device for a batch of users at a time."""

import numbers
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from freshbatch import options
from freshbatch.errors import DataError
from freshbatch.ops import Ragged, host
from freshbatch.ops.top_k import as_mask, top_scores

from . import cpu_kernels

_NAMES = ("recall", "precision", "ndcg", "mrr", "map", "hit")
# The sums are fixed-point integers. They give the same total in any order and on any number of
# ranks, and no precision setting casts them. float64 is not an option, because MPS lacks it.
_FIXED_POINT_ONE = 2**30


class RankingMetrics(Metric):
    """Recall, Precision, NDCG, MRR, MAP and Hit at each `k`, as means over users.

    For a user with R targets, Recall divides by R and Precision by k; MAP and the ideal DCG use
    min(k, R); the discount is 1 / log2(rank + 1). Users with no target are not counted.

    Ties count against the model, so that constant scores do not look good. A target ranks below
    every other item whose score is equal or NaN. A target that scores NaN or -inf is never found.

    Args:
        k: One cut-off or several. They may exceed the number of items.
        names: Which of "recall", "precision", "ndcg", "mrr", "map" and "hit" to report.
        prefix: The start of each key, as in "val/ndcg@10".

    Example:
        >>> metrics = RankingMetrics(k=2, names=["recall", "mrr"])
        >>> scores = torch.tensor([[0.9, 0.8, 0.7, 0.1]])
        >>> target = torch.tensor([[False, False, True, True]])
        >>> seen = torch.tensor([[True, False, False, False]])
        >>> metrics.update(scores, target, seen)
        >>> metrics.compute()
        {'recall@2': tensor(0.5000), 'mrr@2': tensor(0.5000)}
    """

    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    totals: Tensor
    users: Tensor

    def __init__(
        self, k: int | Sequence[int] = (10, 20), names: Sequence[str] = _NAMES, prefix: str = ""
    ) -> None:
        super().__init__()
        self.k = cutoffs(k)
        self.names = [names] if isinstance(names, str) else list(names)
        if not self.names or not set(self.names) <= set(_NAMES):
            raise DataError(f"names must be among {list(_NAMES)}, not {self.names}.")
        self.prefix = prefix
        # If this is a list, each update adds its users' figures and which of them are counted.
        self._per_user_log: list[tuple[Tensor, Tensor]] | None = None
        shape = len(self.names), len(self.k)
        self.add_state("totals", torch.zeros(shape, dtype=torch.int64), dist_reduce_fx="sum")
        self.add_state("users", torch.zeros((), dtype=torch.int64), dist_reduce_fx="sum")

    def update(
        self, scores: Tensor, target: Tensor | Ragged, seen: Tensor | Ragged | None = None
    ) -> None:
        """Add users: `scores` [B, items], their `target` items, and the `seen` items to mask.

        `target` and `seen` are bool [B, items], or `Ragged` tables of B rows. With a `Ragged`
        target, `scores` may instead be the int64 ids [B, k] that `top_k` gives: best first, without
        the seen items, and with -1 in an empty place. Those lists have already settled any ties.
        """
        if isinstance(target, Ragged) and not scores.is_floating_point():
            rank, relevant = self._listed_ranks(scores, target, seen), target.offsets.diff()
        else:
            masks = [_dense(mask) for mask in (target, seen) if mask is not None]
            if scores.ndim != 2 or any(mask.shape != scores.shape for mask in masks):
                shapes = [list(tensor.shape) for tensor in (scores, *masks)]
                raise DataError(
                    f"scores, target and seen must all be [users, items], not {shapes}."
                )
            target, seen = masks[0].bool(), as_mask(None if seen is None else masks[1], scores)
            rank = _target_ranks(scores.detach(), target, seen, max(self.k))
            relevant = _count_unseen(target, seen)
        per_user = torch.stack(
            [self._per_user(k, rank, relevant.clamp(min=1)) for k in self.k], dim=1
        )
        if self._per_user_log is not None:
            self._per_user_log.append((per_user, relevant > 0))
        # A reset in inference mode leaves states that cannot be changed in place outside that mode.
        self.totals = self.totals + (per_user * _FIXED_POINT_ONE).round().long().sum(-1)
        self.users = self.users + (relevant > 0).sum()

    def compute(self) -> dict[str, Tensor]:
        means = (
            (self.totals.cpu().double() / _FIXED_POINT_ONE / self.users.cpu())
            .float()
            .to(self.device)
        )
        return {
            f"{self.prefix}{name}@{k}": means[row, column]
            for row, name in enumerate(self.names)
            for column, k in enumerate(self.k)
        }

    def _listed_ranks(self, ids: Tensor, target: Ragged, seen: object) -> Tensor:
        """Like `_target_ranks`, for top-k lists."""
        if seen is not None:
            raise DataError("Lists of ids cannot be masked. Give seen to top_k, as its exclude.")
        depth = min(max(self.k), target.num_ids)
        ids = checked_lists(ids, depth, target.num_ids)
        if len(ids) != len(target):
            raise DataError(f"There are {len(ids):,} lists for {len(target):,} rows of targets.")
        is_found = target.contains(torch.arange(len(ids), device=ids.device)[:, None], ids)
        rank = torch.arange(1, depth + 1, dtype=torch.float32, device=ids.device)
        return rank.where(is_found, torch.inf).sort().values

    def _per_user(self, k: int, rank: Tensor, relevant: Tensor) -> Tensor:
        """Compute each user's metrics at one cut-off, as [names, B]."""
        is_found = rank <= k
        nth = torch.arange(1, rank.shape[1] + 1, dtype=torch.float32, device=rank.device)
        reachable = relevant.clamp(max=k)
        hits = is_found.sum(1).float()
        ideal = ((nth <= reachable[:, None]) / torch.log2(nth + 1)).sum(1)
        values = {
            "recall": hits / relevant,
            "precision": hits / k,
            "ndcg": (is_found / torch.log2(rank + 1)).sum(1) / ideal,
            "mrr": is_found[:, 0] / rank[:, 0],
            "map": (is_found * nth / rank).sum(1) / reachable,
            "hit": is_found[:, 0].float(),
        }
        return torch.stack([values[name] for name in self.names])


def cutoffs(k: int | Sequence[int]) -> list[int]:
    """Check `k`, and return it as a sorted list of plain ints."""
    many = [k] if isinstance(k, numbers.Number | str | None) else list(k)  # type: ignore[arg-type]
    if not many:
        raise DataError("k must hold at least one cut-off, such as [10].")
    return sorted({options.whole_number("k", one, 1) for one in many})


def checked_lists(ids: Tensor, depth: int, num_ids: int) -> Tensor:
    """The first `depth` places of top-k lists. Their ids are checked where that needs no wait."""
    if ids.ndim != 2 or ids.shape[1] < depth or ids.dtype not in (torch.int64, torch.int32):
        raise DataError(
            f"Top-k lists must be int64 [users, k] with k of at least {depth}, not {ids.dtype} "
            f"{list(ids.shape)}."
        )
    ids = ids[:, :depth].long()
    if host.is_readable(ids):
        ordered = np.sort(ids.numpy())
        repeats = (np.diff(ordered) == 0) & (ordered[:, 1:] >= 0)
        if repeats.any() or ordered.min(initial=0) < -1 or ordered.max(initial=0) >= num_ids:
            raise DataError(f"A top-k list must hold distinct ids below {num_ids:,}, or -1.")
    return ids


def _dense(items: Tensor | Ragged) -> Tensor:
    if isinstance(items, Tensor):
        return items
    mask = torch.zeros(len(items), items.num_ids, dtype=torch.bool, device=items.device)
    items.mark(mask, torch.arange(len(items), device=items.device), len(items.pairs))
    return mask


def _count_unseen(target: Tensor, seen: Tensor) -> Tensor:
    """Count each user's targets that are not `seen`. Both masks are bool [B, N]."""
    if not host.is_readable(target):
        return (target & ~seen).sum(1, dtype=torch.int32)
    counts = target.new_empty(len(target), dtype=torch.int32)
    cpu_kernels.compiled().count_unseen(*host.arrays(target, seen, counts))
    return counts


def _target_ranks(scores: Tensor, target: Tensor, seen: Tensor, depth: int) -> Tensor:
    """Find the ranks, from 1, of each user's best targets, as float32 [B, depth].

    Ranks up to `depth` are exact, and a worse rank is given as some number above `depth`. The rank
    is inf where the user has no further target.
    """
    depth = min(depth, scores.shape[1])
    scores = scores if scores.dtype == torch.float64 else scores.float()
    inf = float("inf")
    best, _ = top_scores(scores, seen, target, True, depth)
    rivals, _ = top_scores(scores, seen, target, False, depth, nan=inf)
    ahead = torch.searchsorted(-rivals, -best, right=True)
    rank = ahead + torch.arange(1, depth + 1, device=scores.device)
    return rank.float().masked_fill_(best == -inf, inf)
