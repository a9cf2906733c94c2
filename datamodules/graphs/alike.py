"""Packs a batch of graphs that have just the attributes, types and widths that are known already.

Nothing about such graphs has to be found out, so they are joined with a few calls for each
attribute. Any other batch, and so every faulty one, is left to `pack`, whose result this matches.
"""

from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ops.offsets import Counts
from .axes import declared, names_nodes
from .columns import Column, Form
from .keys import FIXED, Axis, Key, edges_key
from .readers.records import is_pyg, to_tensors
from .settings import DenseOptions
from .tables import PackedGraphs, Schema

_NODES, _EDGES = Axis("node"), Axis("edge")
_X, _NUM_NODES, _EDGE_INDEX = Key(None, ("x",)), Key(None, ("num_nodes",)), edges_key(None)
# A tensor that is dense, on the host and outside autograd needs no conversion.
_kind = attrgetter("dtype", "layout", "is_cpu", "requires_grad")
_PLAIN = (torch.strided, True, False)


def pack_alike(graphs: list[Any], settings: DenseOptions, known: Schema) -> PackedGraphs | None:
    """Pack homogeneous `graphs` that are like the `known` ones, or else return None."""
    if known.is_hetero or (attributes := _attributes(graphs, settings)) is None:
        return None
    stated = attributes.pop(_NUM_NODES, None)
    objects = {key: values for key, values in attributes.items() if key in known.object_keys}
    if len(objects) < len(known.object_keys) or attributes.keys() - objects != known.forms.keys():
        return None
    if not all(_are_all(values, str) for values in objects.values()):
        return None
    columns = {}
    for key in (key for key in attributes if key not in objects):
        if (column := _column(key, attributes[key], known.forms[key])) is None:
            return None
        columns[key] = column
    if (counts := _counts(columns, stated, settings)) is None:
        return None
    schema = replace(
        known,
        size=len(graphs),
        counts=counts,
        present={None: np.ones(len(graphs), bool)},
        forms={key: column.form for key, column in columns.items()},
        object_keys=(*objects,),
        graph_type=type(graphs[0]),
    )
    return PackedGraphs(schema, columns, objects)


def _are_all(values: list[Any], *types: type) -> bool:
    return set(map(type, values)) <= set(types)


def _attributes(graphs: list[Any], settings: DenseOptions) -> dict[Key, list[Any]] | None:
    """Each attribute's values, if all graphs are of one class and have the same attributes."""
    kind = type(graphs[0])
    if not _are_all(graphs, kind) or not (kind is dict or is_pyg(graphs[0], "Data")):
        return None
    contents = graphs if kind is dict else [graph.to_dict() for graph in graphs]
    names = contents[0].keys()
    if not all(content.keys() == names for content in contents) or not _are_all([*names], str):
        return None
    keys = {name: Key(None, (name,)) for name in names}
    return {
        key: [content[name] for content in contents]
        for name, key in keys.items()
        if key in (_NUM_NODES, _EDGE_INDEX) or not key.is_among(settings.excluded)
    }


def _column(key: Key, values: list[Any], known: Form) -> Column | None:
    """Join `values`, if they have the dtype, the rank and the fixed sizes of `known`."""
    if key != _EDGE_INDEX and names_nodes(key, known):  # it can change the axes of others
        return None
    if not _are_all(values, Tensor, np.ndarray, int, float):
        return None
    if not _are_all(values, Tensor) or set(map(_kind, values)) != {(known.dtype, *_PLAIN)}:
        values = [*(to_tensors(key, dict(enumerate(values)), known.dtype) or {}).values()]
        if {value.dtype for value in values} != {known.dtype}:
            return None
    shapes, rank = [value.shape for value in values], len(known.axes)
    if set(map(len, shapes)) != {rank}:
        return None
    sizes = np.fromiter(chain.from_iterable(shapes), np.int64).reshape(len(values), rank)
    is_fixed = [axis == FIXED for axis in known.axes]
    if (sizes[:, is_fixed] != known.shapes[0, is_fixed]).any() or not sizes.all(1).any():
        return None
    return Column.join(known._replace(shapes=sizes), values)


def _counts(
    columns: dict[Key, Column], stated: list[Any] | None, settings: DenseOptions
) -> dict[Axis, Counts] | None:
    """Each graph's nodes and edges, if every attribute agrees and every edge joins two nodes."""
    if stated is not None and _are_all(stated, int) and min(stated) >= 0:
        counts = {_NODES: np.array(stated, np.int64)}
    elif stated is None and _X in columns and declared(_X, settings.axes) is None:
        counts = {_NODES: columns[_X].form.shapes[:, 0].copy()}
    else:
        return None
    if (edges := columns.get(_EDGE_INDEX)) is not None:
        counts[_EDGES] = edges.form.shapes[:, 1].copy()
        # A negative number is too large when it is read as unsigned.
        ends, nodes = edges.values.numpy().view(np.uint64), counts[_NODES].view(np.uint64)
        if (ends >= nodes.repeat(counts[_EDGES])).any():
            return None
    for column in columns.values():
        for axis, sizes in zip(column.form.axes, column.form.shapes.T, strict=True):
            if axis in counts and (sizes != counts[axis]).any():
                return None
    return counts
