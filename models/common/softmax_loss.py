"""The softmax loss against a shared pool of negatives, with its mask and its log Q correction."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from freshbatch.errors import DataError
from freshbatch.ops import host
from freshbatch.ops.threads import run_in_parts

from . import cpu_kernels
from .mean import weighted_mean

_CELLS_PER_DRAW = 8  # threads measure their work in draws


def sampled_softmax(
    pos_scores: Tensor,
    neg_scores: Tensor,
    neg_mask: Tensor,
    log_q: Tensor | None = None,
    *,
    row: Tensor | None = None,
    weight: Tensor | None = None,
) -> Tensor:
    """The mean cross-entropy of each positive against the true negatives in its row of a pool.

    A positive competes with `neg_scores - log_q`, whose summed exponentials estimate those of all
    its negatives without bias. Its own score needs no correction, as it is not drawn. A row that
    has no true negative has the loss 0, and no gradient.

    Args:
        pos_scores: [B], or [n] with `row`. Divide both kinds of scores by any temperature first.
        neg_scores: [B, P], the score of each entry of the pool for each row.
        neg_mask: bool [B, P], true where the entry is a true negative.
        log_q: [P], the log of each entry's expected count. None leaves the correction out.
        row: int64 [n], the row of each positive, if a row has several.
        weight: One for each positive, which makes the result a weighted mean.

    Returns:
        A scalar, in at least float32.

    Example:
        >>> from freshbatch import BPRDataModule
        >>> dm = BPRDataModule(layout="shared", num_negatives=256)
        >>> users, items = torch.zeros(dm.num_users, 8), torch.zeros(dm.num_items, 8)
        >>> user, pos, neg, neg_mask, log_q = next(iter(dm.train_dataloader()))
        >>> pos_scores = (users[user] * items[pos]).sum(1)
        >>> sampled_softmax(pos_scores, users[user] @ items[neg].T, neg_mask, log_q).shape
        torch.Size([])
    """
    positives = neg_scores.shape[:1] if row is None else row.shape
    wanted = [positives, neg_scores.shape, neg_scores.shape[1:], positives]
    given = pos_scores, neg_mask, log_q, weight
    fits = all(t is None or t.shape == shape for t, shape in zip(given, wanted, strict=True))
    if not fits or neg_scores.ndim != 2 or neg_mask.dtype != torch.bool:
        shapes = [t if t is None else list(t.shape) for t in (given[0], neg_scores, *given[1:3])]
        raise DataError(
            "sampled_softmax takes pos_scores [B], neg_scores [B, P], a bool neg_mask [B, P] and "
            f"log_q [P], not {shapes}. row and weight have an entry for each positive."
        )
    rivals = log_sum_of_negatives(neg_scores, neg_mask, log_q)
    if row is not None:  # unlike indexing, this sums its gradient in a fixed order
        rivals = functional.embedding(row, rivals[:, None])[:, 0]
    return weighted_mean(functional.softplus(rivals - pos_scores), weight)


def log_sum_of_negatives(scores: Tensor, mask: Tensor, log_q: Tensor | None) -> Tensor:
    """[B]: the log of each row's summed exp(scores - log_q), over the cells that `mask` marks."""
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    log_q = scores.new_zeros(scores.shape[1]) if log_q is None else log_q.to(scores.dtype)
    if host.suits_kernels(scores) and not log_q.requires_grad:
        return _log_sums(scores, mask, log_q)
    # An empty row would have NaN gradients if its cells were minus infinity.
    return (scores - log_q).where(mask, torch.finfo(scores.dtype).min).logsumexp(1)


class _LogSums(torch.autograd.Function):
    """One pass over each row while it is in the cache, where torch takes eight over the batch."""

    @staticmethod
    def forward(context: Any, scores: Tensor, mask: Tensor, log_q: Tensor) -> Tensor:
        shares, sums = scores.new_empty(scores.shape), scores.new_empty(len(scores))
        correction, *arrays = host.arrays(log_q, scores, mask, shares, sums)
        kernel = cpu_kernels.compiled("softmax_kernels").log_sums
        run_in_parts(
            lambda part: kernel(correction, *(array[part] for array in arrays)),
            len(scores),
            scores.shape[1] // _CELLS_PER_DRAW,
        )
        context.save_for_backward(shares)
        return sums

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return context.saved_tensors[0] * gradients[0][:, None], None, None


_log_sums: Callable[[Tensor, Tensor, Tensor], Tensor] = _LogSums.apply
