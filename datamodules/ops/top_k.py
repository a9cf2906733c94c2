"""Selects the highest scores of each row, for evaluation, prediction and mining.

`top_columns` is the reference in plain torch. `top_k_kernels.admit` is its counterpart in Numba.
"""

import numpy as np
import torch
from torch import Tensor

from . import host
from .threads import run_in_parts

# The kernel keeps its list sorted by insertion. For longer lists, torch's heap is faster.
_LONGEST_KERNEL_LIST = 128


def top_columns(scores: Tensor, k: int, *, stable: bool = False) -> tuple[Tensor, Tensor]:
    """The highest `scores` [B, N] and their columns, both [B, min(k, N)] and best first.

    NaN counts as the highest score. With `stable`, the lower column wins a tie, which costs a sort
    of the whole row. Without it, torch decides the order of ties.
    """
    if stable:
        best, columns = scores.sort(descending=True, stable=True)
        return best[:, :k], columns[:, :k]
    best, columns = scores.topk(min(k, scores.shape[1]))
    return best, columns


def top_scores(
    scores: Tensor, seen: Tensor, mask: Tensor, wanted: bool, k: int, nan: float = -torch.inf
) -> tuple[Tensor, Tensor]:
    """Like `top_columns`, among the cells that are not `seen` and where `mask` equals `wanted`.

    Both masks are bool [B, N]. A row with too few such cells above -inf ends in scores of -inf and
    columns of -1. A NaN counts as the score `nan`.
    """
    k = min(k, scores.shape[1])
    if not (host.suits_kernels(scores) and 0 < k <= _LONGEST_KERNEL_LIST):
        scores = scores.nan_to_num(nan, torch.inf, -torch.inf)
        scores.masked_fill_(seen | (~mask if wanted else mask), -torch.inf)
        best, columns = top_columns(scores, k)
        return best, columns.masked_fill_(best == -torch.inf, -1)

    from .top_k_kernels import select_masked  # Numba is slow to import, and a GPU does not need it

    best = scores.new_full((len(scores), k), -torch.inf)
    columns = torch.full_like(best, -1, dtype=torch.int64)
    arrays = host.arrays(scores, seen.expand_as(scores), mask.expand_as(scores), best, columns)

    def fill(rows: slice) -> None:
        select_masked(wanted, np.float32(nan), *(array[rows] for array in arrays))

    run_in_parts(fill, len(scores), scores.shape[1])
    return best, columns


def top_unseen(scores: Tensor, seen: Tensor | None, k: int) -> tuple[Tensor, Tensor]:
    """The highest `scores` [B, N] that are neither `seen` nor NaN, and their columns or -1."""
    seen = as_mask(seen, scores)
    return top_scores(scores.float(), seen, seen, False, k)


def top_candidates(scores: Tensor, candidates: Tensor, k: int) -> Tensor:
    """The best `k` of each row's `candidates` [B, M], in which -1 is padding and comes last.

    Candidates with equal `scores` [B, M] keep their order.
    """
    _, columns = top_columns(scores.masked_fill(candidates < 0, -torch.inf), k, stable=True)
    return candidates.gather(1, columns)


def as_mask(seen: Tensor | None, scores: Tensor) -> Tensor:
    """`seen` as a bool mask for `scores`. None masks nothing."""
    return scores.new_zeros(scores.shape, dtype=torch.bool) if seen is None else seen.bool()
