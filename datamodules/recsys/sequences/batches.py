"""The types of batch that `SequenceDataModule` yields. Padding comes first in a row, and is 0."""

from typing import NamedTuple

from torch import Tensor

from ...ops import Ragged


class SequenceBatch(NamedTuple):
    """B windows of users' training events, with the latest event last.

    Attributes:
        user: int64 [B].
        items: int64 [B, L]. With `objective="masked"`, a hidden item is `num_items`.
        target: int64 [B, L], the item after each one, or with `objective="masked"` the true item.
        mask: bool [B, L], true at real positions.
        neg: int64 [P] in the shared layout, [B, L, K] in the grouped one, or None.
        neg_mask: bool [B, P], true where the item is none of the user's training items.
        log_q: float32 [P], the log of each item's expected count. Both are None without a pool.
        time: int64 [B, L], the microseconds since 1970 of `items`, or None if there are no times.
    """

    user: Tensor
    items: Tensor
    target: Tensor
    mask: Tensor
    neg: Tensor | None
    neg_mask: Tensor | None
    log_q: Tensor | None
    time: Tensor | None


class SequenceEvalBatch(NamedTuple):
    """B histories whose next item is to be ranked. The first four fields are as in training.

    Attributes:
        target: int64 [B], the next item. It is None in prediction.
        seen: The items to leave out of the ranking, with a row for each history. It has all the
            earlier items, also those before the window, or none if they are not masked.
        candidates: int64 [B, 1 + N], the target and then its negatives, in sampled evaluation.
    """

    user: Tensor
    items: Tensor
    mask: Tensor
    time: Tensor | None
    target: Tensor | None
    seen: Ragged
    candidates: Tensor | None
