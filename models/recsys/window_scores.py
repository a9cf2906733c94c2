"""Lets a model that knows no order score the held-out sessions of a `SequenceDataModule`."""

import torch
from torch import Tensor

from freshbatch.ops.row_sets import distinct_pairs
from freshbatch.ops.runs import upload
from freshbatch.ops.tiles import Tile
from freshbatch.recsys.sequences.batches import SequenceEvalBatch
from freshbatch.recsys.tables import Interactions

from .scoring import ItemScorer


def window_scores(model: ItemScorer, batch: SequenceEvalBatch, rows: Tensor) -> Tensor:
    """[b, num_items] for `rows` [b]. A user with no training pairs is scored from their input."""
    user = batch.user[rows]
    scores = model.score_all(user).to(torch.float32, copy=True)
    is_cold = upload(~model._has_own_scores(), user.device)[user, None]
    if not is_cold.any():
        return scores
    row, place = batch.mask[rows].nonzero().unbind(1)
    pairs = distinct_pairs(row.cpu().numpy(), batch.items[rows[row], place].cpu().numpy())

    def mend(tile: Tile) -> None:
        own = scores[tile.rows, tile.first : tile.first + tile.scores.shape[1]]
        own.copy_(tile.scores.where(is_cold[tile.rows], own))

    model._scores_from(Interactions(pairs, None, (len(rows), model.num_items))).scan(mend)
    return scores
