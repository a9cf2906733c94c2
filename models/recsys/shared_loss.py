"""The sampled softmax on shared batches, for models that score by a dot product."""

import torch
from torch import Tensor

from freshbatch.recsys.batches import SharedBatch, SharedUserBatch, WeightedSharedBatch

from ..common.embedding import lookup
from ..common.softmax_loss import sampled_softmax

PoolBatch = SharedBatch | WeightedSharedBatch | SharedUserBatch


def rows_of(batch: PoolBatch) -> Tensor | None:
    """The row of each positive, if the batch has several in a row."""
    return batch.row if isinstance(batch, SharedUserBatch) else None


def weights_of(batch: PoolBatch) -> Tensor | None:
    return batch.weight if isinstance(batch, WeightedSharedBatch) else None


def pool_loss(users: Tensor, items: Tensor, batch: PoolBatch, sparse: bool = False) -> Tensor:
    """The loss, given the vectors of the batch's users [B, D] and of all items."""
    row, index = rows_of(batch), torch.cat([batch.pos, batch.neg])
    pos, neg = lookup(items, index, sparse).split([len(batch.pos), len(batch.neg)])
    scores = ((users if row is None else lookup(users, row)) * pos).sum(1), users @ neg.T
    return sampled_softmax(*scores, batch.neg_mask, batch.log_q, row=row, weight=weights_of(batch))


def pair_norms(users: Tensor, items: Tensor, batch: PoolBatch, sparse: bool = False) -> Tensor:
    """The mean summed squared norms of a pair's two rows, in the tables of all users and items."""
    own, row = lookup(users, batch.user, sparse).square().sum(1, keepdim=True), rows_of(batch)
    of_users = (own if row is None else lookup(own, row)).mean()
    return of_users + lookup(items, batch.pos, sparse).square().sum(1).mean()
