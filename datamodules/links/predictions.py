"""The best tails for each head and relation, and their rows in a file."""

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
        tail: int64 [B, top_k], best first; -1 where no candidate is left.
        score: float32 [B, top_k].
    """

    head: Tensor
    relation: Tensor
    tail: Tensor
    score: Tensor


def tails_table(batches: Iterable[LinkPrediction], schema: Schema) -> pa.Table:
    """Ids count within a node type, so with several types each end gets a column for its own."""
    sizes = len(schema.entity_ids), len(schema.relation_ids), len(schema.entity_ids)
    head, relation, tail, rank, score = ranked_rows(batches, LinkPrediction, sizes)
    entities, types = id_column(schema.entity_ids.to_numpy()), pa.array([*schema.node_types])
    stops = [nodes.stop for nodes in schema.node_types.values()]

    def end(name: str, entity: NDArray[Any]) -> dict[str, pa.Array]:
        kind = {f"{name}_type": types.take(np.searchsorted(stops, entity, "right"))}
        return (kind if len(stops) > 1 else {}) | {f"{name}_id": entities.take(entity)}

    middle = {"relation_id": id_column(schema.relation_ids.to_numpy()).take(relation), "rank": rank}
    return pa.table(end("head", head) | middle | end("tail", tail) | {"score": score})
