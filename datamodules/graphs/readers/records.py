"""Takes the user's graphs, which are PyG objects or dicts, apart into their attributes."""

import math
import numbers
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import limits
from ...errors import DataError
from ...ops.pad import as_tensor
from ..keys import Key, Position, Store

_GRAPH_KEYS = ("x", "pos", "edge_index", "adj", "num_nodes")


@dataclass
class Records:
    """The attributes of `size` graphs.

    Attributes:
        values: For each attribute, its value by graph number.
        members: For each store, the numbers of the graphs that have it.
        graph_type: The class of the first graph.
    """

    size: int = 0
    values: dict[Key, dict[int, Any]] = field(default_factory=lambda: defaultdict(dict))
    members: dict[Store, list[int]] = field(default_factory=lambda: defaultdict(list))
    graph_type: type = dict
    is_hetero: bool = False


def is_pyg(sample: Any, kind: str = "") -> bool:
    """Whether it is a `Data` or `HeteroData`, or just the named one. This never imports PyG."""
    pyg = sys.modules.get("torch_geometric.data")
    kinds = [kind] if kind else ["Data", "HeteroData"]
    return pyg is not None and isinstance(sample, tuple(getattr(pyg, name) for name in kinds))


def is_graph(sample: Any) -> bool:
    """Whether it is a graph itself, and not a container that may hold some."""
    if not isinstance(sample, Mapping) or is_pyg(sample):
        return is_pyg(sample)
    if _has_edge_types(sample):
        return True
    named = [sample[name] for name in _GRAPH_KEYS if name in sample]
    holds_graphs = any(map(is_pyg, sample.values())) or any(map(is_graph, named))
    return bool(named) and not holds_graphs


def take_apart(graphs: Iterable[Any], is_hetero: bool = False) -> Records:
    graphs = list(graphs)
    for number, graph in enumerate(graphs):
        if not (is_pyg(graph) or isinstance(graph, Mapping)):
            raise DataError(
                f"Graph {number} is of type {type(graph).__name__}. A graph must be a PyG Data or "
                "HeteroData, or a dict of tensors or arrays. DensePaddingDataLoader takes tuples."
            )
    records = Records(len(graphs), graph_type=type(graphs[0]) if is_pyg(graphs[0]) else dict)
    records.is_hetero = is_hetero or any(
        is_pyg(graph, "HeteroData") if is_pyg(graph) else _has_types(graph) for graph in graphs
    )
    for number, graph in enumerate(graphs):
        if records.is_hetero and is_pyg(graph, "Data"):
            raise DataError(
                f"Graph {number} is a Data among heterogeneous graphs. "
                "Convert it with to_heterogeneous()."
            )
        for store, attributes in _stores(graph, records.is_hetero).items():
            records.members[store].append(number)
            for name, value in attributes.items():
                _collect(records.values, Key(store, (name,)), number, value)
    return records


def to_tensors(
    key: Key, values: Mapping[int, Any], known: torch.dtype | None = None
) -> dict[int, Tensor] | None:
    """Convert `values` to dense tensors on the host. Text and other objects give None.

    `known` is the attribute's dtype in other graphs of the data set.
    """
    converted = {number: _to_tensor(key, number, value) for number, value in values.items()}
    tensors = {number: tensor for number, tensor in converted.items() if tensor is not None}
    arrays = [number for number in tensors if hasattr(values[number], "shape")]
    if len(tensors) < len(values):
        if not any(tensors[number].numel() for number in arrays):
            return None
        odd = next(number for number in values if number not in tensors)
        raise DataError(
            f"Graph {odd}: {str(key)!r} is a {type(values[odd]).__name__} that holds no array of "
            f"numbers, as it does in graph {arrays[0]}. Convert it, or add it to exclude_keys."
        )
    # Python's 1 and 1.5 are one kind of number, unlike tensors of two dtypes.
    if len(arrays) < len(tensors):
        floats = [t.dtype for t in tensors.values() if t.is_floating_point() and t.numel()]
        floats = [known] if known and known.is_floating_point and not arrays else floats
        for number in tensors.keys() - arrays if floats else ():
            tensors[number] = torch.as_tensor(values[number], dtype=floats[0])
    return tensors


def _has_edge_types(graph: Mapping[Any, Any]) -> bool:
    return any(isinstance(name, tuple) and len(name) == 3 for name in graph)


def _has_types(graph: Mapping[Any, Any]) -> bool:
    return _has_edge_types(graph) or (not is_graph(graph) and any(map(_is_store, graph.values())))


def _is_store(value: Any) -> bool:
    return not is_pyg(value) and is_graph(value)


def _stores(graph: Any, is_hetero: bool) -> dict[Store, Mapping[Any, Any]]:
    content = graph.to_dict() if is_pyg(graph) else graph
    if not is_hetero:
        return {None: content}
    typed = {name: value for name, value in content.items() if isinstance(value, Mapping)}
    whole = {name: value for name, value in content.items() if name not in typed}
    whole.update(typed.pop("_global_store", {}))  # PyG's name for it
    # Merely reading data["type"] leaves an empty store behind.
    return {None: whole} | {store: value for store, value in typed.items() if value}


def _collect(values: dict[Key, dict[int, Any]], key: Key, number: int, value: Any) -> None:
    parts: Iterable[tuple[Any, Any]]
    if type(value) is Tensor:
        values[key][number] = value
        return
    if key.path == ("edge_index",) and isinstance(value, list | tuple):
        values[key][number] = [row.tolist() if hasattr(row, "tolist") else row for row in value]
        return
    if isinstance(value, Mapping) and value:
        parts = value.items()
    elif isinstance(value, list | tuple) and any(map(_is_nested, value)):
        parts = ((Position(place), item) for place, item in enumerate(value))
    else:
        if value is not None:
            values[key][number] = value
        return
    for step, item in parts:
        _collect(values, Key(key.store, (*key.path, step)), number, item)


def _is_nested(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return bool(item) and _is_nested(item[0])
    return isinstance(item, Mapping) or (isinstance(item, Tensor | np.ndarray) and item.ndim > 0)


def _to_tensor(key: Key, number: int, value: Any) -> Tensor | None:
    if type(value) is Tensor and value.layout == torch.strided:
        return value.detach().cpu() if value.requires_grad or not value.is_cpu else value
    is_sparse = getattr(value, "layout", None) != torch.strided
    if is_sparse and (densify := getattr(value, "to_dense", getattr(value, "toarray", None))):
        if key.name == "edge_index":
            raise DataError(
                f"Graph {number}: {str(key)!r} is a sparse matrix. Give it as [2, edges], or "
                "call the matrix adj."
            )
        shape = list(getattr(value, "shape", ()))
        size = math.prod(shape) * getattr(getattr(value, "dtype", None), "itemsize", 4)
        dense = f"Graph {number}: the sparse {str(key)!r} {shape}, made dense,"
        limits.active().check_batch(size, dense, "Give edges as edge_index, with adj=False")
        value = densify()
    if isinstance(value, Tensor):
        # PyG's EdgeIndex and Index would check and shift their content when joined.
        plain: Tensor = value.as_tensor() if hasattr(value, "as_tensor") else value
        return plain.detach().cpu()
    if isinstance(value, str | bytes) or not isinstance(
        value, np.ndarray | np.generic | numbers.Number | Sequence
    ):
        return None
    try:
        return as_tensor(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None
