"""Ranks all items for a sparse batch, in one pass over the tiles of its scores."""

import torch
from torch import Tensor

from freshbatch import ops
from freshbatch.ops import host
from freshbatch.ops.tiles import Cells, Scores, Tile
from freshbatch.ops.top_k import TopK, top_candidates


@host.uncompiled
def evaluated_lists(
    scores: Scores, target: ops.Ragged, seen: ops.Ragged, k: int
) -> tuple[Tensor, Tensor]:
    """Give each user's top `k` unseen items twice, as int64 [B, min(k, num_items)].

    In the first lists, which the ranking metrics read, a target comes after the other items of
    equal score, and after a -1 for each item that scores NaN. The second lists are those that
    would be recommended.
    """
    rivals = TopK(scores.shape, k, scores.dtype, scores.device, seen)
    targets = Cells(target, scores.dtype)

    def read(tile: Tile) -> None:
        targets.read(tile, erase=True)
        rivals.add(tile)

    scores.scan(read)
    rival_scores, rival_ids = rivals.result()
    width = rival_ids.shape[1]
    target_scores, target_ids = _best_of_each_row(target, targets.scores, width)
    both = torch.cat([rival_scores, target_scores], dim=1)
    ids = torch.cat([rival_ids, target_ids], dim=1).masked_fill_(both == -torch.inf, -1)

    places = torch.arange(width, device=ids.device) - rivals.nans[:, None]
    judged = top_candidates(both, ids, width).gather(1, places.clamp(min=0))
    ids, by_id = ids.sort()
    return judged.masked_fill_(places < 0, -1), top_candidates(both.gather(1, by_id), ids, width)


def _best_of_each_row(table: ops.Ragged, scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The best `scores` [pairs] of each row and their ids, at most `k`, and padded with -inf."""
    row, ids = table.pairs.long().unbind(1)
    scores, by_score = scores.masked_fill(scores.isnan(), -torch.inf).sort(
        descending=True, stable=True
    )
    by_row = row[by_score].argsort(stable=True)
    rows = torch.arange(len(table), device=table.device)
    cells = ops.Padding.of(table.offsets, rows, min(k, (1 << table.search_steps) - 1))
    return cells.gather(scores[by_row], -torch.inf), cells.gather(ids[by_score[by_row]], -1)
