"""Turns the top items for each user into the rows of a table."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from ..core.rankings import id_column, ranked_rows


class Recommendations(NamedTuple):
    """One batch of the result of `trainer.predict`: each user's top items, best first.

    Attributes:
        user: int64 [B].
        item: int64 [B, top_k]. It is -1 where the user has no unseen item left.
        score: float32 [B, top_k].
        user_id: [B], the source's own ids, if the Trainer was given the DataModule.
        item_id: object [B, top_k], the source's own ids. It is None where `item` is -1.
    """

    user: Tensor
    item: Tensor
    score: Tensor
    user_id: NDArray[Any]
    item_id: NDArray[Any]


def recommendations_table(
    batches: Iterable[Recommendations], user_ids: NDArray[Any], item_ids: NDArray[Any]
) -> pa.Table:
    """Build a table with the columns user_id, rank, item_id and score, in the source's ids."""
    sizes = len(user_ids), len(item_ids)
    user, item, rank, score = ranked_rows(batches, Recommendations, sizes)
    users, items = id_column(user_ids).take(user), id_column(item_ids).take(item)
    return pa.table({"user_id": users, "rank": rank, "item_id": items, "score": score})
