"""Turns the top tails for each head and relation into the rows of a table."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from ..core.rankings import RankedLists, id_column
from .tables import Schema


class LinkPrediction(NamedTuple):
    """What a `predict_step` returns for `LinkDataModule.write_predictions`.

    Attributes:
        head: int64 [B].
        relation: int64 [B].
        tail: int64 [B, top_k], best first. It is -1 where no candidate is left.
        score: float32 [B, top_k].
    """

    head: Tensor
    relation: Tensor
    tail: Tensor
    score: Tensor


def tail_lists(schema: Schema) -> RankedLists:
    """The table has one row for each ranked tail, in the source's ids.

    An id is unique only within its node type. So if the graph has several types, the columns
    head_type and tail_type are added.
    """
    entities, relations = (
        id_column(i.to_numpy()) for i in (schema.entity_ids, schema.relation_ids)
    )
    types = pa.array([*schema.node_types])
    stops = [nodes.stop for nodes in schema.node_types.values()]

    def entity_columns(name: str, entity: NDArray[Any]) -> dict[str, pa.Array]:
        type_column = {f"{name}_type": types.take(np.searchsorted(stops, entity, "right"))}
        return (type_column if len(stops) > 1 else {}) | {f"{name}_id": entities.take(entity)}

    def table(head: Any, relation: Any, tail: Any, rank: Any, score: Any) -> pa.Table:
        middle = {"relation_id": relations.take(relation), "rank": rank}
        return pa.table(
            entity_columns("head", head) | middle | entity_columns("tail", tail) | {"score": score}
        )

    sizes = len(entities), len(relations), len(entities)
    return RankedLists(LinkPrediction, sizes, [entities, relations, types], table)
