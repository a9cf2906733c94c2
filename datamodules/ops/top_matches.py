"""Finds each query's highest dot products with a corpus that arrives in blocks, for mining."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ..limits import EVAL_CELLS
from .tiles import Tile
from .top_k import TopK


def top_matches(queries: Tensor, blocks: Iterable[Tensor], k: int) -> tuple[Tensor, Tensor]:
    """The best scores and corpus indices, both [n, k], for `queries` [n, dim] and blocks [m, dim].

    If the corpus has fewer than `k` rows, the lists end in scores of -inf and indices of -1.
    """
    # Equal texts tie, and mined negatives are training batches, which must never change. So the
    # tiles have a size of their own, and torch orders the ties on the CPU too.
    best = TopK((len(queries), k), k, torch.float32, queries.device, nan=torch.inf, by_torch=True)
    first = 0
    for block in blocks:
        step = max(1, EVAL_CELLS // len(block))
        for start in range(0, len(queries), step):
            rows = slice(start, start + step)
            best.add(Tile(rows, first, (queries[rows].float() @ block.float().T).float()))
        first += len(block)
    return best.result()
