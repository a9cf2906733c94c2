"""The BPR loss (Rendle et al. 2009), for models that score by a dot product."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from freshbatch.errors import DataError
from freshbatch.ops import host
from freshbatch.recsys.batches import WeightedBPRBatch

from ..common import cpu_kernels
from ..common.mean import weighted_mean

Triples = tuple[Tensor, Tensor, Tensor]


def as_triples(batch: Sequence[Tensor], model: object) -> tuple[Triples, Tensor | None]:
    """Check a batch of either layout. Return its user [B], pos [B] and neg [B, K], and weights."""
    weight = batch.weight if isinstance(batch, WeightedBPRBatch) else None
    if len(batch) != 3 + (weight is not None) or batch[2].is_floating_point():
        raise DataError(
            f"{type(model).__name__} trains on (user, pos, neg) triples. "
            "Use BPRDataModule (datamodule=bpr)."
        )
    user, pos, neg = batch[:3]
    if user.ndim != 1 or pos.shape != user.shape or neg.shape[:1] != user.shape:
        shapes = [list(column.shape) for column in batch]
        raise DataError(f"user, pos and neg must be [B], [B] and [B] or [B, K], not {shapes}.")
    return (user, pos, neg.reshape(len(user), -1)), weight


def bpr_terms(
    users: Tensor,
    items: Tensor,
    triples: Triples,
    sparse: bool = False,
    weight: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Compute the BPR loss and the summed squared norms of a triple's embeddings, both as means.

    Args:
        users: The table [num_users, D].
        items: The table [num_items, D].
        sparse: Whether the tables get sparse gradients.
        weight: [B], which makes the loss a weighted mean.
    """
    user, pos, neg = triples
    if host.suits_kernels(users, items):
        margins, norms = _fused_terms(users, items, user, pos, neg, sparse)
    else:
        own = functional.embedding(user[:, None], users, sparse=sparse)
        # Positives and negatives share a lookup, as each lookup costs a sort and a gradient table.
        both = functional.embedding(torch.cat([pos[:, None], neg], 1), items, sparse=sparse)
        positives, negatives = both.split([1, neg.shape[1]], 1)
        margins = (own * (negatives - positives)).sum(-1)
        norms = (own.square().sum() + positives.square().sum()) * neg.shape[1]
        norms = norms + negatives.square().sum()
    return weighted_mean(functional.softplus(margins), weight), norms / neg.numel()


def bpr_loss_of_vectors(
    users: Tensor, items: Tensor, triples: Triples, weight: Tensor | None
) -> Tensor:
    """The mean BPR loss, given the vectors of the batch's users [B, D] and of all items."""
    user, pos, neg = triples
    rows = torch.arange(len(user), device=user.device)
    return bpr_terms(users, items, (rows, pos, neg), weight=weight)[0]


class _FusedTerms(torch.autograd.Function):
    """Computes the margins [B, K] and the summed norms without gathering the embeddings first."""

    @staticmethod
    def forward(context: Any, *inputs: Any) -> tuple[Tensor, Tensor]:
        *tensors, context.sparse = inputs
        context.save_for_backward(*tensors)
        users, neg = tensors[0], tensors[-1]
        margins = users.new_empty(neg.shape)
        norms = cpu_kernels.compiled().triple_terms(*host.arrays(*tensors, margins))
        return margins, users.new_full((), norms)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        users, items, user, pos, neg = context.saved_tensors
        tables, width = (users, items), users.shape[1]
        rows = (len(user), len(pos) + neg.numel()) if context.sparse else map(len, tables)
        sums = [cpu_kernels.zeros(count, width) for count in rows]
        slopes, norm_slope = gradients
        arrays = host.arrays(*tables, user, pos, neg, slopes, *sums)
        cpu_kernels.compiled().triple_gradients(
            np.float32(2 * norm_slope.item()), context.sparse, *arrays
        )
        if context.sparse:
            looked_up = user, torch.cat([pos, neg.flatten()])
            sums = [
                torch.sparse_coo_tensor(index[None], values, table.shape, check_invariants=False)
                for index, values, table in zip(looked_up, sums, tables, strict=True)
            ]
        return *sums, None, None, None, None


_fused_terms: Callable[..., tuple[Tensor, Tensor]] = _FusedTerms.apply
