"""Turns the top items for each user into the rows of a table."""

from typing import Any, NamedTuple

import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from ..core.rankings import RankedLists, id_column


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


def recommendation_lists(user_ids: NDArray[Any], item_ids: NDArray[Any]) -> RankedLists:
    """The table has the columns user_id, rank, item_id and score, in the source's ids."""
    users, items = id_column(user_ids), id_column(item_ids)

    def table(user: Any, item: Any, rank: Any, score: Any) -> pa.Table:
        ids = users.take(user), items.take(item)
        return pa.table({"user_id": ids[0], "rank": rank, "item_id": ids[1], "score": score})

    return RankedLists(Recommendations, (len(users), len(items)), [users, items], table)
