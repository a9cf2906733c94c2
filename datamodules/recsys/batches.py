"""The batches that the user-item DataModules hand out."""

from typing import NamedTuple

from torch import Tensor


class BPRBatch(NamedTuple):
    """int64 `user` [B], `pos` [B] and `neg`: [B], or [B, num_negatives] when grouped."""

    user: Tensor
    pos: Tensor
    neg: Tensor


class ObservationBatch(NamedTuple):
    """int64 `user` [B] and `item` [B], and float32 `label` [B]."""

    user: Tensor
    item: Tensor
    label: Tensor


class UserBatch(NamedTuple):
    """int64 `user` [B], and their `items`.

    `items` is float32 [B, num_items], dense or sparse, with row i belonging to `user[i]`. In the
    flat layout it is `(user, item, label)`, each [pairs], in the order of `user`.
    """

    user: Tensor
    items: Tensor | ObservationBatch


class RankingBatch(NamedTuple):
    """Users to rank the whole catalogue for.

    Attributes:
        user: int64 [B].
        target: bool [B, num_items], the items to find. Every row has at least one.
        seen: bool [B, num_items], the items to mask: training ones, and at test validation ones.
    """

    user: Tensor
    target: Tensor
    seen: Tensor


class CandidateBatch(NamedTuple):
    """Held-out pairs to rank among N negatives each.

    Attributes:
        user: int64 [B]. A user appears once for each held-out item.
        candidates: int64 [B, 1 + N], the held-out item and then the negatives.
        label: float32 [B, 1 + N], 1 in the first column and 0 in the others.
    """

    user: Tensor
    candidates: Tensor
    label: Tensor


class PredictBatch(NamedTuple):
    """int64 `user` [B] to recommend to, and bool `seen` [B, num_items]: their known items."""

    user: Tensor
    seen: Tensor
