"""The best scores of each row under masks, which is most of what a validation costs."""

import numpy as np
import torch
from torch import Tensor

from freshbatch.ops.threads import run_in_parts

from . import cpu_kernels


def top_scores(
    scores: Tensor, seen: Tensor, mask: Tensor, wanted: bool, k: int, nan: float = -torch.inf
) -> tuple[Tensor, Tensor]:
    """The highest `scores` [B, N] not `seen` where `mask` is `wanted`, and their columns.

    The masks are bool. Both results are [B, min(k, N)], and end in -inf and -1 where no higher
    score is left. NaN counts as `nan`.
    """
    k = min(k, scores.shape[1])
    if not (cpu_kernels.serves(scores) and 0 < k <= cpu_kernels.LONGEST_LIST):
        scores = scores.nan_to_num(nan, torch.inf, -torch.inf)
        best, columns = scores.masked_fill_(seen | (~mask if wanted else mask), -torch.inf).topk(k)
        return best, columns.masked_fill_(best == -torch.inf, -1)
    best = scores.new_full((len(scores), k), -torch.inf)
    columns = torch.full_like(best, -1, dtype=torch.int64)
    masks = seen.expand_as(scores), mask.expand_as(scores)
    arrays = cpu_kernels.arrays(scores, *masks, best, columns)

    def fill(rows: slice) -> None:
        cpu_kernels.compiled().top_scores(
            wanted, np.float32(nan), *(array[rows] for array in arrays)
        )

    run_in_parts(fill, len(scores), scores.shape[1])
    return best, columns


def top_items(scores: Tensor, seen: Tensor | None, k: int) -> tuple[Tensor, Tensor]:
    """The best scores [B, k] and their columns, or -1 where only masked and NaN ones are left."""
    seen = as_mask(seen, scores)
    return top_scores(scores.float(), seen, seen, False, k)


def count_unseen(mask: Tensor, seen: Tensor) -> Tensor:
    """int32 [B]: the cells of each row that are in `mask` and not in `seen`, both bool [B, N]."""
    if not cpu_kernels.on_host(mask):
        return (mask & ~seen).sum(1, dtype=torch.int32)
    counts = mask.new_empty(len(mask), dtype=torch.int32)
    cpu_kernels.compiled().count_unseen(*cpu_kernels.arrays(mask, seen, counts))
    return counts


def as_mask(seen: Tensor | None, scores: Tensor) -> Tensor:
    return scores.new_zeros(scores.shape, dtype=torch.bool) if seen is None else seen.bool()
