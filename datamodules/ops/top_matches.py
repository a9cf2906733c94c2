"""Finds each query's highest dot products with a corpus that arrives in blocks."""

from collections.abc import Iterable

import torch
from torch import Tensor

from .top_k import top_columns

# The number of scores that are held at once, which take 16 MB as float32.
_SCORES_AT_ONCE = 1 << 22


def top_matches(queries: Tensor, blocks: Iterable[Tensor], k: int) -> tuple[Tensor, Tensor]:
    """The best scores and corpus indices, both [n, k], for `queries` [n, dim] and blocks [m, dim].

    If the corpus has fewer than `k` rows, the lists end in scores of -inf and indices of -1.
    """
    scores = queries.new_full((len(queries), k), -torch.inf, dtype=torch.float32)
    indices = torch.full_like(scores, -1, dtype=torch.int64)
    block_start = 0
    for block in blocks:
        step = max(1, _SCORES_AT_ONCE // len(block))
        for start in range(0, len(queries), step):
            part = slice(start, start + step)
            # Equal texts tie, and the Numba kernel would order them differently from torch. That
            # would change the mined negatives, so this uses the reference on the CPU too.
            best, columns = top_columns(queries[part].float() @ block.float().T, k)
            scores[part], kept = top_columns(torch.cat([scores[part], best], dim=1), k)
            indices[part] = torch.cat([indices[part], columns + block_start], dim=1).gather(1, kept)
        block_start += len(block)
    return scores, indices
