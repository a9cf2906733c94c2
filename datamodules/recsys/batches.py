"""The types of batch that the user-item DataModules yield."""

from typing import NamedTuple

from torch import Tensor

from ..ops import Ragged


class BPRBatch(NamedTuple):
    """Users, each with an item that they have and with sampled negative items.

    Attributes:
        user: int64 [B].
        pos: int64 [B], the positive item.
        neg: int64 [B], or [B, num_negatives] in the grouped layout.
    """

    user: Tensor
    pos: Tensor
    neg: Tensor


class ObservationBatch(NamedTuple):
    """Labelled user-item pairs: int64 `user` [B], int64 `item` [B] and float32 `label` [B]."""

    user: Tensor
    item: Tensor
    label: Tensor


class WeightedBPRBatch(NamedTuple):
    """A `BPRBatch` with the float32 `weight` [B] of each (user, pos) pair, from `weight_column`."""

    user: Tensor
    pos: Tensor
    neg: Tensor
    weight: Tensor


class WeightedObservationBatch(NamedTuple):
    """An `ObservationBatch` with each pair's float32 `weight` [B]. A drawn negative's is 1."""

    user: Tensor
    item: Tensor
    label: Tensor
    weight: Tensor


class SharedBatch(NamedTuple):
    """B user-item pairs, and one pool of P negatives for all of them.

    Attributes:
        user, pos: int64 [B].
        neg: int64 [P]. An item can be in it more than once.
        neg_mask: bool [B, P], true where the item is not among the user's training items.
        log_q: float32 [P], the log of how often each item is expected to be in a pool.
    """

    user: Tensor
    pos: Tensor
    neg: Tensor
    neg_mask: Tensor
    log_q: Tensor


class WeightedSharedBatch(NamedTuple):
    """A `SharedBatch` with the float32 `weight` [B] of each pair, from `weight_column`."""

    user: Tensor
    pos: Tensor
    neg: Tensor
    neg_mask: Tensor
    log_q: Tensor
    weight: Tensor


class SharedUserBatch(NamedTuple):
    """Like a `SharedBatch`, but each of the B users comes once, with all their training items.

    Attributes:
        pos: int64 [n], the items of the users in turn.
        row: int64 [n], which of the B users each one belongs to.
    """

    user: Tensor
    pos: Tensor
    neg: Tensor
    neg_mask: Tensor
    log_q: Tensor
    row: Tensor


class UserBatch(NamedTuple):
    """Users, each with all of their training items.

    Attributes:
        user: int64 [B].
        items: float32 [B, num_items], dense or sparse, in which row i belongs to `user[i]`. In the
            flat layout it is `(user, item, label)` instead, each [pairs], in the order of `user`.
    """

    user: Tensor
    items: Tensor | ObservationBatch


class RankingBatch(NamedTuple):
    """Users for whom the model ranks all items, in validation or test.

    Attributes:
        user: int64 [B].
        target: bool [B, num_items], the held-out items to find. Every row has at least one.
        seen: bool [B, num_items], the items to leave out of the ranking. These are the user's
            training items, and in the test their validation items too.
    """

    user: Tensor
    target: Tensor
    seen: Tensor


class SparseRankingBatch(NamedTuple):
    """A `RankingBatch` whose `target` and `seen` are `Ragged` tables, with a row for each user."""

    user: Tensor
    target: Ragged
    seen: Ragged


class CandidateBatch(NamedTuple):
    """Held-out pairs, each of which the model ranks among N negatives.

    Attributes:
        user: int64 [B]. A user appears once for each held-out item.
        candidates: int64 [B, 1 + N], the held-out item followed by the negatives.
        label: float32 [B, 1 + N], 1 in the first column and 0 in the others.
    """

    user: Tensor
    candidates: Tensor
    label: Tensor


class PredictBatch(NamedTuple):
    """Users to recommend items to.

    Attributes:
        user: int64 [B].
        seen: bool [B, num_items], the items that each user is already known to have.
    """

    user: Tensor
    seen: Tensor


class SparsePredictBatch(NamedTuple):
    """A `PredictBatch` whose `seen` is a `Ragged` table, with a row for each user."""

    user: Tensor
    seen: Ragged
