"""Turns the top tails for each head and relation into the rows of a table."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from ..core.rankings import id_column, ranked_rows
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


def tails_table(batches: Iterable[LinkPrediction], schema: Schema) -> pa.Table:
    """Build a table with one row for each ranked tail, in the source's ids.

    An id is unique only within its node type. So if the graph has several types, the columns
    head_type and tail_type are added.
    """
    sizes = len(schema.entity_ids), len(schema.relation_ids), len(schema.entity_ids)
    head, relation, tail, rank, score = ranked_rows(batches, LinkPrediction, sizes)
    entities, types = id_column(schema.entity_ids.to_numpy()), pa.array([*schema.node_types])
    stops = [nodes.stop for nodes in schema.node_types.values()]

    def entity_columns(name: str, entity: NDArray[Any]) -> dict[str, pa.Array]:
        type_column = {f"{name}_type": types.take(np.searchsorted(stops, entity, "right"))}
        return (type_column if len(stops) > 1 else {}) | {f"{name}_id": entities.take(entity)}

    middle = {"relation_id": id_column(schema.relation_ids.to_numpy()).take(relation), "rank": rank}
    return pa.table(
        entity_columns("head", head) | middle | entity_columns("tail", tail) | {"score": score}
    )
