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
    """The table has one row for each ranked tail, in the source's ids."""
    entities, relations = EntityColumns(schema), id_column(schema.relation_ids.to_numpy())

    def table(head: Any, relation: Any, tail: Any, rank: Any, score: Any) -> pa.Table:
        middle = {"relation_id": relations.take(relation), "rank": rank}
        return pa.table(
            entities.of("head", head) | middle | entities.of("tail", tail) | {"score": score}
        )

    sizes = len(entities.ids), len(relations), len(entities.ids)
    return RankedLists(LinkPrediction, sizes, [entities.ids, relations, entities.types], table)


class EntityColumns:
    """Names entities in a table. An id is unique only within its node type."""

    def __init__(self, schema: Schema) -> None:
        self.ids, self.types = (
            id_column(schema.entity_ids.to_numpy()),
            pa.array([*schema.node_types]),
        )
        self._stops = [nodes.stop for nodes in schema.node_types.values()]

    def of(self, name: str, entity: NDArray[Any]) -> dict[str, pa.Array]:
        """The column `<name>_id`, and before it `<name>_type` if the graph has several types."""
        types = {f"{name}_type": self.types.take(np.searchsorted(self._stops, entity, "right"))}
        return (types if len(self._stops) > 1 else {}) | {f"{name}_id": self.ids.take(entity)}
