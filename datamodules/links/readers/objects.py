"""Reads edges from item sets, arrays and PyG graphs, and keeps their indices."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...core.edges.blocks import BIPARTITE, PLAIN, Block, EdgeType, split_by_label
from ...core.edges.columns import LABEL_NAMES, ROLES, EdgeColumns
from ...core.ids import as_indices
from ...errors import DataError
from ...io.headers import fold_name
from ...io.parts import SPLIT_NAMES, SPLIT_SPELLINGS
from ...io.table import typed_table
from ...itemsets.conversion import as_tensor
from ...itemsets.tables import ItemSet, ItemSetDict, listed_columns


def is_pyg_graph(source: Any) -> bool:
    # A caller who has a PyG graph has already imported PyG, so there is no need to import it here.
    module = sys.modules.get("torch_geometric.data")
    return module is not None and isinstance(source, module.Data | module.HeteroData)


def read_object(source: Any, part: str, settings: EdgeColumns, notes: list[str]) -> list[Block]:
    if is_pyg_graph(source):
        if settings.bipartite and not hasattr(source, "edge_types"):
            raise DataError("A PyG Data has one node type. For bipartite=True, use a HeteroData.")
        return _read_pyg(source, part, notes)
    if isinstance(source, ItemSetDict):
        return [
            block
            for key, items in source._sets.items()
            for block in _read_items(
                items, f"the {part} set {key!r}", part, _edge_type(key), settings, notes
            )
        ]
    if not isinstance(source, ItemSet | Tensor | np.ndarray | list):
        raise DataError(
            f"The {part} source is a {type(source).__name__}. It must be a path, a data set's "
            "name, a table, an array, an ItemSet, an ItemSetDict or a PyG graph."
        )
    items = source if isinstance(source, ItemSet) else ItemSet(source)
    return _read_items(items, f"the {part} set", part, None, settings, notes)


def pyg_nodes(graph: Any, notes: list[str]) -> tuple[dict[str, int], Tensor | None]:
    """Return the sizes of the node types that edges touch, and a homogeneous graph's features."""
    if not hasattr(graph, "node_types"):
        x = graph.x
        if x is not None:
            x = torch.as_tensor(x)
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
    """Return {kind: number of nodes}, or {} if PyG would have to guess it from edges, and warn."""
    is_known = any(key in store for key in ("num_nodes", "x", "pos", "node_id", "n_id"))
    return {kind: int(store.num_nodes)} if is_known and store.num_nodes is not None else {}


def _read_pyg(graph: Any, part: str, notes: list[str]) -> list[Block]:
    stores = dict(graph.edge_items()) if hasattr(graph, "edge_types") else {PLAIN: graph}
    # In a validation or test graph from RandomLinkSplit, edge_index holds the training edges. The
    # graph's own held-out edges are in attributes such as edge_label_index.
    is_held_out = part != "train" and any(map(_labelled_keys, stores.values()))
    blocks = []
    for edge_type, store in stores.items():
        name = f"the {part} graph" + ("" if edge_type == PLAIN else f"'s {edge_type}")
        if is_held_out:
            for edges, label in _labelled_edges(store, name):
                blocks += _blocks(list(edges), label, name, part, edge_type, notes)
            continue
        if "edge_index" not in store:
            raise DataError(f"There is no edge_index in {name}.")
        messages = _ends(store.edge_index, name)
        # A training graph's labelled edges either repeat edge_index, or were held out of it and are
        # listed in one direction only. Add those that edge_index lacks.
        for edges, label in _labelled_edges(store, name):
            own = edges if label is None else edges[:, label != 0]
            if edge_type[0] == edge_type[2] and _is_symmetric(messages):
                own = np.concatenate([own, own[::-1]], axis=1)
            blocks += _blocks(list(_beyond(own, messages)), None, name, part, edge_type, notes)
        columns = list(messages)
        if "edge_type" in store:
            columns.insert(1, as_array(store.edge_type))
            if columns[1].shape != columns[0].shape:
                raise DataError(f"The edge_type of {name} must have one entry for each edge.")
        masks: dict[str, Any] = _edge_masks(store, len(columns[0]), notes) or {part: slice(None)}
        for split, mask in masks.items():
            blocks += _blocks([c[mask] for c in columns], None, name, split, edge_type, notes)
    return blocks


def _labelled_keys(store: Any) -> list[str]:
    """Find the attributes in which RandomLinkSplit put a split's own edges, such as edge_label.

    Their names depend on the transform's `key` and `split_labels`.
    """
    stems = [key.removesuffix("_index") for key in store.to_dict() if key.endswith("_index")]
    return [
        stem
        for stem in stems
        if stem.endswith("edge_label")
        or (stem in store and np.shape(store[f"{stem}_index"]) == (2, *np.shape(store[stem])))
    ]


def _labelled_edges(store: Any, name: str) -> Iterator[tuple[NDArray[Any], NDArray[Any] | None]]:
    for key in _labelled_keys(store):
        edges = _ends(store[f"{key}_index"], name)
        if key.startswith(("pos_", "neg_")):
            yield edges, np.full(edges.shape[1], key.startswith("pos_"))
        elif key in store:
            # Labels may be ratings or classes. The transform gives 0 to the negatives that it adds.
            label = as_array(store[key])
            yield edges, np.where(label > 0, 1, label)
        else:
            yield edges, None


def _beyond(edges: NDArray[Any], known: NDArray[Any]) -> NDArray[Any]:
    """Return those of `edges` [2, n] that are not in `known` [2, m]."""
    width = 1 + max(int(ends.max(initial=0)) for ends in (edges, known))
    own, taken = (ends[0].astype(np.int64) * width + ends[1] for ends in (edges, known))
    return edges[:, ~np.isin(own, taken)]


def _is_symmetric(edges: NDArray[Any]) -> bool:
    forward, backward = (ends[:, np.lexsort(ends)] for ends in (edges, edges[::-1]))
    return edges.size > 0 and np.array_equal(forward, backward)


def _edge_masks(store: Any, edges: int, notes: list[str]) -> dict[str, NDArray[np.bool_]]:
    """Return each split's mask over the edges. PyG uses the same names for masks over the nodes."""
    if "edge_type" not in store and edges in _size_of(store, "").values():
        return {}
    # Of several spellings, the first in the list is the one that is kept.
    spelled = [(f"{word}_mask", name) for word, name in reversed(SPLIT_SPELLINGS.items())]
    found = {name: as_array(store[key]) for key, name in spelled if key in store}
    given = {name: found[name] for name in SPLIT_NAMES if name in found}
    masks: dict[str, NDArray[np.bool_]] = {
        name: mask.astype(bool) for name, mask in given.items() if mask.shape == (edges,)
    }
    if masks and (outside := edges - np.logical_or.reduce([*masks.values()]).sum()):
        notes.append(f"Edges that no split's mask marks, left out: {outside:,}.")
    return masks


def as_array(values: Any) -> NDArray[Any]:
    tensor = as_tensor(values)
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _ends(edge_index: Any, name: str) -> NDArray[Any]:
    edges = as_array(edge_index)
    if edges.ndim != 2 or len(edges) != 2:
        raise DataError(f"The edges of {name} must be [2, n], not {list(edges.shape)}.")
    return edges


def _read_items(
    items: ItemSet,
    name: str,
    part: str,
    edge_type: EdgeType | None,
    settings: EdgeColumns,
    notes: list[str],
) -> list[Block]:
    if items._length is None:
        raise DataError(f"Edges cannot be a stream, as {name} is. Collect them in a tensor.")
    if len(items) == 0:  # an empty typed set still declares its relation
        nothing = np.empty(0, np.int32)
        return [Block(name, part, edge_type, nothing, nothing)] if edge_type else []
    if listed_columns(items):
        raise DataError(
            f"Edges in an item set must be indices, but {name} is {items!r}. For ids, give a table."
        )
    arrays = [as_array(column) for column in items._take(range(len(items)))]
    named = dict(zip(items.names or map(str, range(len(arrays))), arrays, strict=True))
    spec = settings.spec()
    chosen = [role.choice for role in spec.roles]
    label = next((named.pop(k) for k in LABEL_NAMES if k in named and k not in chosen), None)
    named.pop("indexes", None)  # GraphBolt's column that ties a negative to its edge; not a node
    columns, has_names = list(named.values()), items.names is not None
    if len(columns) == 1 and columns[0].ndim == 2:
        columns, has_names = list(columns[0].T), False
    is_wide = len(columns) > 3 and not has_names and None in (chosen[0], chosen[2])
    if (
        len(columns) < 2
        or is_wide
        or any(c.ndim != 1 or c.dtype.kind not in "iuf" for c in columns)
    ):
        raise DataError(
            f"Edges must be [n, 2] pairs, [n, 3] triples of head, relation and tail, or those as "
            f"columns, with perhaps a column 'labels'. But {name} is {items!r}. "
            "Transpose an edge_index."
        )
    names = list(named) if has_names else [str(at) for at in range(len(columns))]
    if edge_type and edge_type[0] != edge_type[2]:  # in "item:rev_like:user", the user is the tail
        roles = {fold_name(edge_type[0]): "head", fold_name(edge_type[2]): "tail"}
        names = [roles.get(fold_name(own).removesuffix("id"), own) for own in names]
    # Arrays hold indices, so no guess needs to look at their cells.
    table = typed_table(f"T{name[1:]}", names, lambda _: pa.chunked_array([], pa.int64()))
    positions = spec.positions(table)
    if unread := [own for at, own in enumerate(names) if at not in positions.values()]:
        notes.append(f"Columns of {name} that are not read: {unread}.")
    if edge_type is None:
        edge_type = BIPARTITE if settings.is_bipartite(table, positions) else PLAIN
    columns = [columns[positions[role]] for role in ROLES if role in positions]
    return _blocks(columns, label, name, part, edge_type, notes)


def _blocks(
    columns: list[NDArray[Any]],
    label: NDArray[Any] | None,
    name: str,
    part: str,
    edge_type: EdgeType,
    notes: list[str],
) -> list[Block]:
    if len(columns) == 3 and edge_type not in (PLAIN, BIPARTITE):
        raise DataError(f"The type of {name} names its relation, so it takes pairs, not triples.")
    roles = ROLES if len(columns) == 3 else ("head", "tail")
    indices: dict[str, Any] = {
        r: as_indices(c, r, f"T{name[1:]}") for r, c in zip(roles, columns, strict=True)
    }
    return split_by_label(Block(name, part, edge_type, **indices), label, notes)


def _edge_type(key: Any) -> EdgeType:
    words = key.split(":") if isinstance(key, str) else key
    if not isinstance(words, list | tuple) or len(words) != 3 or not all(words):
        raise DataError(f"An edge type must be like 'user:like:item', not {key!r}.")
    head, relation, tail = map(str, words)
    return head, relation, tail
