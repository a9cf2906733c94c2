"""The best dot products against a corpus that comes in blocks."""

from collections.abc import Iterable

import torch
from torch import Tensor

# The scores held at once: 16 MB of float32.
_CELLS = 1 << 22


def top_matches(queries: Tensor, blocks: Iterable[Tensor], k: int) -> tuple[Tensor, Tensor]:
    """Scores and indices, [n, k] and best first, for `queries` [n, dim] and blocks [m, dim].

    A corpus smaller than k leaves -inf and -1 at the end.
    """
    scores = queries.new_full((len(queries), k), -torch.inf, dtype=torch.float32)
    indices = torch.full_like(scores, -1, dtype=torch.int64)
    seen = 0
    for block in blocks:
        step = max(1, _CELLS // len(block))
        for start in range(0, len(queries), step):
            part = slice(start, start + step)
            found = (queries[part].float() @ block.float().T).topk(min(k, len(block)))
            scores[part], places = torch.cat([scores[part], found.values], dim=1).topk(k)
            indices[part] = torch.cat([indices[part], found.indices + seen], 1).gather(1, places)
        seen += len(block)
    return scores, indices
