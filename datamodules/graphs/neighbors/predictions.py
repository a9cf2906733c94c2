"""Turns predictions for nodes or links into the rows of a table, in the source's ids."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from ...core.predictions import Prediction, predictions_table
from ...core.rankings import id_column
from ..attributes import EdgeType
from .seeds import SeedSet
from .tables import Graph


def seed_predictions(
    batches: Iterable[Prediction | Tensor], graph: Graph, seeds: SeedSet, link_type: EdgeType | None
) -> pa.Table:
    """The columns are any `type` and `node`, or `head` and `tail`, and then the prediction's."""
    table = predictions_table(batches, {"row": np.arange(len(seeds))})
    rows, nodes = table["row"].to_numpy(), seeds.nodes.cpu().numpy()
    keys: dict[str, Any] = {}
    if link_type is not None:
        for name, kind, own in zip(("head", "tail"), link_type[::2], nodes[rows].T, strict=True):
            keys[name] = id_column(graph.nodes[kind].ids.to_numpy()[own])
    else:
        types = seeds.type_numbers().cpu().numpy()[rows]
        ids = [
            own.ids.to_numpy()[nodes[rows[types == at]]]
            for at, own in enumerate(graph.nodes.values())
        ]
        keys = {"type": pa.array(list(graph.nodes)).take(types)} if graph.is_typed else {}
        keys["node"] = id_column(np.concatenate([own for own in ids if len(own)]))
    columns = {name: table[name] for name in table.column_names[1:]}
    if graph.classes and link_type is None and pa.types.is_integer(table["prediction"].type):
        classes = table["prediction"].to_numpy()
        known = pa.array(classes, mask=(classes < 0) | (classes >= len(graph.classes)))
        columns["prediction"] = id_column(graph.classes.to_numpy()).take(known)
    return pa.table(keys | columns)
