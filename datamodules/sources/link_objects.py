"""Edges from item sets, arrays and PyG graphs, whose indices are kept as they are."""

import sys
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from freshbatch.errors import DataError
from freshbatch.sources.arrays import as_indices
from freshbatch.sources.link_blocks import BIPARTITE, PLAIN, Block, EdgeType
from freshbatch.tables.interactions import SPLIT_NAMES
from freshbatch.tables.itemset import ItemSet, ItemSetDict

_LABEL_NAMES = ("label", "labels")
_ROLES = ("head", "relation", "tail")


def is_pyg_graph(source: Any) -> bool:
    # Whoever holds such a graph has imported the package, so nobody else pays for that.
    module = sys.modules.get("torch_geometric.data")
    return module is not None and isinstance(source, module.Data | module.HeteroData)


def read_object(source: Any, part: str, bipartite: bool, notes: list[str]) -> list[Block]:
    if is_pyg_graph(source):
        return _read_pyg(source, part, notes)
    if isinstance(source, ItemSetDict):
        return [
            block
            for key, items in source._sets.items()
            for block in _read_items(items, f"the {part} set {key!r}", part, _edge_type(key), notes)
        ]
    if not isinstance(source, ItemSet | Tensor | np.ndarray | list):
        raise DataError(
            f"The {part} source is a {type(source).__name__}. It must be a path, a data set's "
            "name, an array, an ItemSet, an ItemSetDict or a PyG graph."
        )
    items = source if isinstance(source, ItemSet) else ItemSet(source)
    return _read_items(items, f"the {part} set", part, BIPARTITE if bipartite else PLAIN, notes)


def pyg_nodes(graph: Any, notes: list[str]) -> tuple[dict[str, int], Tensor | None]:
    """The sizes of the node types that edges touch, and the features of a graph with one type."""
    if not hasattr(graph, "node_types"):
        x = graph.x
        if x is not None:
            x = (x if x.layout == torch.strided else x.to_dense()).detach().float()
            x = x.reshape(len(x), -1)
        return _size_of(graph, PLAIN[0]), x
    linked = {kind for head, _, tail in graph.edge_types for kind in (head, tail)}
    if unlinked := [kind for kind in graph.node_types if kind not in linked]:
        notes.append(f"Node types that no edge type touches, left out: {unlinked}.")
    if any("x" in store for store in graph.node_stores):
        notes.append("The node features of a graph with types are not read.")
    sizes = (_size_of(graph[kind], kind) for kind in graph.node_types if kind in linked)
    return {kind: size for one in sizes for kind, size in one.items()}, None


def _size_of(store: Any, kind: str) -> dict[str, int]:
    """Empty where PyG would guess from the edges, and warn."""
    is_known = any(key in store for key in ("num_nodes", "x", "pos", "node_id", "n_id"))
    return {kind: int(store.num_nodes)} if is_known and store.num_nodes is not None else {}


def _read_pyg(graph: Any, part: str, notes: list[str]) -> list[Block]:
    stores = dict(graph.edge_items()) if hasattr(graph, "edge_types") else {PLAIN: graph}
    # RandomLinkSplit leaves a held-out graph the training edges, and its own beside them.
    is_held_out = part != "train" and any("edge_label_index" in s for s in stores.values())
    blocks = []
    for edge_type, store in stores.items():
        name = f"the {part} graph" + ("" if edge_type == PLAIN else f"'s {edge_type}")
        if "edge_label_index" in store:
            edges = _ends(store.edge_label_index, name)
            label = store.edge_label.numpy(force=True) if "edge_label" in store else None
            if not is_held_out:  # it repeats training edges, or holds some back from messages
                edges = edges if label is None else [end[label != 0] for end in edges]
                blocks += _blocks(edges, None, name, part, edge_type, notes)
            else:
                blocks += _blocks(edges, label, name, part, edge_type, notes)
        if is_held_out:
            continue
        if "edge_index" not in store:
            raise DataError(f"{name.capitalize()} has no edge_index.")
        columns = _ends(store.edge_index, name)
        masks: dict[str, Any] = {part: slice(None)}
        if "edge_type" in store:
            columns.insert(1, store.edge_type.numpy(force=True))
            masks = _edge_masks(store, len(columns[0]), notes) or masks
        for own, mask in masks.items():
            blocks += _blocks([c[mask] for c in columns], None, name, own, edge_type, notes)
    return blocks


def _edge_masks(store: Any, edges: int, notes: list[str]) -> dict[str, NDArray[np.bool_]]:
    """PyG's knowledge graphs mark their splits with one mask over the edges for each."""
    given: dict[str, Tensor] = {
        name: store[f"{name}_mask"] for name in SPLIT_NAMES if f"{name}_mask" in store
    }
    masks = {n: m.bool().numpy(force=True) for n, m in given.items() if m.shape == (edges,)}
    if masks and (outside := edges - np.logical_or.reduce([*masks.values()]).sum()):
        notes.append(f"Edges that no split's mask marks, left out: {outside:,}.")
    return masks


def _ends(edge_index: Tensor, name: str) -> list[NDArray[Any]]:
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise DataError(f"The edges of {name} must be [2, n], not {list(edge_index.shape)}.")
    return list(edge_index.numpy(force=True))


def _read_items(
    items: ItemSet, name: str, part: str, edge_type: EdgeType, notes: list[str]
) -> list[Block]:
    if items._length is None:
        raise DataError(f"Edges cannot be a stream, as {name} is. Collect them in a tensor.")
    if len(items) == 0:
        nothing = np.empty(0, np.int32)
        is_typed = edge_type not in (PLAIN, BIPARTITE)  # its relation exists all the same
        return [Block(name, part, edge_type, nothing, nothing)] if is_typed else []
    arrays = [column.numpy(force=True) for column in items._take(range(len(items)))]
    named = dict(zip(items.names or map(str, range(len(arrays))), arrays, strict=True))
    label = next((named.pop(key) for key in _LABEL_NAMES if key in named), None)
    columns = [named[r] for r in _ROLES if r in named] if set(named) <= set(_ROLES) else []
    columns = columns or list(named.values())
    if len(columns) == 1 and columns[0].ndim == 2:
        columns = list(columns[0].T)
    if len(columns) not in (2, 3) or any(c.ndim != 1 or c.dtype.kind not in "iuf" for c in columns):
        raise DataError(
            f"Edges must be [n, 2] pairs, [n, 3] triples of head, relation and tail, or those as "
            f"columns, with perhaps a column 'labels'. But {name} is {items!r}. "
            "Transpose an edge_index."
        )
    return _blocks(columns, label, name, part, edge_type, notes)


def _blocks(
    columns: list[NDArray[Any]],
    label: NDArray[Any] | None,
    name: str,
    part: str,
    edge_type: EdgeType,
    notes: list[str],
) -> list[Block]:
    """The edges, and where `label` is 0 the split's negatives."""
    if len(columns) == 3 and edge_type not in (PLAIN, BIPARTITE):
        raise DataError(f"The type of {name} names its relation, so it takes pairs, not triples.")
    roles = _ROLES if len(columns) == 3 else ("head", "tail")
    indices = {r: as_indices(c, r, f"In {name}") for r, c in zip(roles, columns, strict=True)}
    if label is None or part not in SPLIT_NAMES:
        return [Block(name, part, edge_type, **indices)]
    if label.shape != columns[0].shape or not np.isin(label, (0, 1)).all():
        raise DataError(f"The labels of {name} must be 1 for each edge and 0 for each negative.")
    rows: dict[str, Any] = {part: label == 1}
    if part != "train":
        rows[f"{part}_negatives"] = label == 0
    elif zeros := np.count_nonzero(label == 0):
        notes.append(f"Rows of {name} with label 0, left out for fresh negatives: {zeros:,}.")
    return [
        Block(name, own, edge_type, **{role: index[mask] for role, index in indices.items()})
        for own, mask in rows.items()
    ]


def _edge_type(key: Any) -> EdgeType:
    words = key.split(":") if isinstance(key, str) else key
    if not isinstance(words, list | tuple) or len(words) != 3 or not all(words):
        raise DataError(f"An edge type must be like 'user:like:item', not {key!r}.")
    head, relation, tail = map(str, words)
    return head, relation, tail
