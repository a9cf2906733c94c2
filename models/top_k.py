"""The best scores of each row under a mask, which is most of what a validation costs."""

import numpy as np
import torch
from torch import Tensor

from freshbatch.models import cpu_kernels
from freshbatch.ops.threads import run_in_parts


def top_scores(
    scores: Tensor, mask: Tensor, wanted: bool, k: int, nan: float = -torch.inf
) -> tuple[Tensor, Tensor]:
    """The highest `scores` [B, N] where the bool `mask` is `wanted`, and their columns.

    Both are [B, min(k, N)], and end in -inf and -1 where no higher score is left. NaN counts as
    `nan`.
    """
    k = min(k, scores.shape[1])
    if not (cpu_kernels.serves(scores) and 0 < k <= cpu_kernels.LONGEST_LIST):
        scores = scores.nan_to_num(nan, torch.inf, -torch.inf)
        best, columns = scores.masked_fill_(~mask if wanted else mask, -torch.inf).topk(k)
        return best, columns.masked_fill_(best == -torch.inf, -1)
    best = scores.new_full((len(scores), k), -torch.inf)
    columns = torch.full_like(best, -1, dtype=torch.int64)
    values, cells, *lists = cpu_kernels.arrays(scores, mask.expand_as(scores), best, columns)

    def fill(rows: slice) -> None:
        outputs = (array[rows] for array in lists)
        cpu_kernels.top_scores(values[rows], cells[rows], wanted, np.float32(nan), *outputs)

    run_in_parts(fill, len(scores), scores.shape[1])
    return best, columns


def count_true(mask: Tensor) -> Tensor:
    """int32 [B]: the true cells in each row of `mask` [B, N]."""
    if cpu_kernels.on_host(mask):  # torch would first make an int32 copy of the mask
        return torch.from_numpy(mask.numpy().sum(1, dtype=np.int32))
    return mask.sum(1, dtype=torch.int32)


def top_items(scores: Tensor, seen: Tensor | None, k: int) -> tuple[Tensor, Tensor]:
    """The best scores [B, k] and their columns, or -1 where only masked and NaN ones are left."""
    seen = torch.zeros_like(scores, dtype=torch.bool) if seen is None else seen.bool()
    return top_scores(scores.float(), seen, False, k)
