"""Makes a graph of named arrays: those of a PyG graph, of a mapping or of NumPy's files."""

import re
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from ... import limits, ops, options
from ...core.edges.blocks import PLAIN
from ...core.ids import Ids, as_indices
from ...errors import DataError
from ...io.parts import SPLIT_SPELLINGS
from ..attributes import EdgeType
from ..keys import store_name
from .batches import BATCH_NAMES
from .settings import parse_edge_type
from .tables import NODE, EdgeSet, Graph, Indices, NodeSet

Store = dict[str, Any]

_WORDS, _KINDS = "|".join(SPLIT_SPELLINGS), "masks?|index|idx|indices|ids?|nodes"
_SPLIT_NAME = re.compile(rf"({_WORDS})(?:_?(?:{_KINDS}))?|(?:{_KINDS})_({_WORDS})")
_OTHER_NAMES = {
    **dict.fromkeys(("features", "feat", "node_features", "node_feat"), "x"),
    **dict.fromkeys(("label", "labels", "node_label", "node_labels"), "y"),
    **dict.fromkeys(("edge_feat", "edge_features"), "edge_attr"),
    "edges": "edge_index",
}
# Models multiply these with `x`, so as arrays they become float32 as it does.
_EDGE_NUMBERS = ("weight", "weights", "edge_weight", "edge_attr")


@dataclass
class Stores:
    """The arrays of each node type and of each edge type, by name."""

    nodes: dict[str, Store] = field(default_factory=dict)
    edges: dict[EdgeType, Store] = field(default_factory=dict)
    is_typed: bool = True
    is_undirected: bool = False


def is_pyg_graph(source: Any) -> bool:
    # A caller who has a PyG graph has already imported PyG, so there is no need to import it here.
    module = sys.modules.get("torch_geometric.data")
    return module is not None and isinstance(source, module.Data | module.HeteroData)


def stores_of_pyg(graph: Any, origin: str) -> Stores:
    if not hasattr(graph, "node_types"):
        return stores_of_one_type(graph.to_dict(), origin)
    return Stores(
        {name: store.to_dict() for name, store in graph.node_items()},
        {kind: store.to_dict() for kind, store in graph.edge_items()},
    )


def stores_of_one_type(arrays: Mapping[str, Any], origin: str) -> Stores:
    """Tell the nodes' attributes from the edges' by their lengths, or else by their names."""
    given = _renamed(arrays)
    ends = _ends(given, origin)
    num_edges, num_nodes = ends.shape[1], _num_nodes(given, [*ends])
    nodes: Store = {}
    edges: Store = {}
    for name, value in given.items():
        is_as_long = _length(value) == num_edges and name not in ("x", "y")
        is_as_long &= num_edges != num_nodes or name in _EDGE_NUMBERS
        is_mask = not _SPLIT_NAME.fullmatch(name) or "mask" in name
        (edges if name.startswith("edge_") or (is_as_long and is_mask) else nodes)[name] = value
    return Stores({NODE: nodes}, {PLAIN: edges}, is_typed=False)


def stores_of_mapping(arrays: Mapping[Any, Any], origin: str) -> Stores:
    """Read `edge_index`, `x` and so on, or typed names such as `paper_x` and `paper_author`."""
    if "edge_index" in _renamed(arrays):
        return stores_of_one_type(arrays, origin)
    stores, rest = Stores(is_undirected=True), {}
    described = [key[:-2] for key in arrays if isinstance(key, str) and key[-2:] in ("_x", "_y")]
    for key, value in arrays.items():
        if (kind := _edge_type_of(key, value, described)) is None:
            rest[str(key)] = value
            continue
        stores.edges[kind] = dict(value) if isinstance(value, Mapping) else {"edge_index": value}
        stores.nodes |= {end: {} for end in kind[::2] if end not in stores.nodes}
    if not stores.edges:
        raise DataError(
            f"{origin} has no edge_index among {list(map(str, arrays))}. For a graph with types, "
            "name the edges [2, n] like paper_author or author__writes__paper."
        )
    stores.nodes |= {name: {} for name in described if name not in stores.nodes}
    labelled = [name for name in stores.nodes if f"{name}_y" in rest]
    owners = stores.nodes | {store_name(kind): own for kind, own in stores.edges.items()}
    owners |= {"_".join(kind[::2]): own for kind, own in stores.edges.items() if kind[1] == "to"}
    for key, value in rest.items():
        owner = max(
            (name for name in owners if f"{key}_".startswith(f"{name}_")), key=len, default=""
        )
        if key == owner and isinstance(value, Mapping):
            owners[owner].update(value)
        elif owner and key != owner:
            owners[owner][key.removeprefix(f"{owner}_")] = value
        elif _SPLIT_NAME.fullmatch(key) and len(labelled) == 1:
            stores.nodes[labelled[0]][key] = value
        else:
            raise DataError(
                f"{origin}: {key!r} belongs to none of the types {list(stores.nodes)}. Start its "
                "name with its type, as in paper_x, or leave it out."
            )
    return stores


def graph_of_stores(stores: Stores, origin: str, notes: list[str]) -> Graph:
    graph = Graph(origin, {}, {}, stores.is_typed, is_undirected=stores.is_undirected)
    unread: list[str] = []

    def values_of(store: Store, kind: Any, count: int) -> dict[str, Tensor]:
        values, where = {}, f" of {store_name(kind)}" * stores.is_typed
        for name, value in store.items():
            if match := _SPLIT_NAME.fullmatch(name):
                part = _split_part(value, count, "mask" in name, f"{origin}: {name}{where}")
                graph.splits.setdefault(SPLIT_SPELLINGS[match[1] or match[2]], {})[kind] = part
                if not (isinstance(value, Tensor) and value.dtype == torch.bool):
                    continue  # PyG's batches have its masks too
            tensor = None if name in BATCH_NAMES else _as_tensor(value, f"{origin}: {name}{where}")
            if tensor is not None and tensor.ndim and len(tensor) == count:
                values[name] = _as_features(tensor, value) if name == "x" else tensor
                if name in _EDGE_NUMBERS and tensor.dtype == torch.float64:
                    values[name] = (
                        tensor if isinstance(value, Tensor) or is_mapped(value) else tensor.float()
                    )
                if name == "x" and not is_mapped(value) and (gaps := int(tensor.isnan().sum())):
                    notes.append(
                        f"Cells of x{where} that are NaN, which spoil any model: {gaps:,}."
                    )
            elif name in ("x", "y"):
                found = "no numbers" if tensor is None else f"the shape {list(tensor.shape)}"
                raise DataError(f"{origin}: {name}{where} has {found}, for {count:,} nodes.")
            elif name not in ("edge_index", "num_nodes"):
                unread.append(name + where)
        return values

    edge_stores = {kind: _renamed(store) for kind, store in stores.edges.items()}
    ends = {kind: _ends(store, origin) for kind, store in edge_stores.items()}
    for name in dict.fromkeys([*stores.nodes, *(end for kind in ends for end in kind[::2])]):
        used = [own[at] for kind, own in ends.items() for at in (0, 1) if kind[2 * at] == name]
        store = _renamed(stores.nodes.get(name, {}))
        count = _num_nodes(store, used)
        if (largest := max((int(own.max(initial=-1)) for own in used), default=-1)) >= count:
            raise DataError(
                f"{origin}: an edge has the {name} index {largest:,}, but there are only "
                f"{count:,} such nodes. Indices start at 0."
            )
        limits.active().check_table(16 * count, f"{count:,} nodes", "Check num_nodes")
        casts_x = not isinstance(store.get("x"), Tensor | None)
        graph.nodes[name] = NodeSet(Ids(count), values_of(store, name, count), None, casts_x)
    for kind, store in edge_stores.items():
        graph.edges[kind] = EdgeSet(ends[kind], values_of(store, kind, ends[kind].shape[1]))
    if unread:
        notes.append(f"Entries of {origin} that are not read: {', '.join(unread)}.")
    return graph


def _renamed(arrays: Mapping[Any, Any]) -> Store:
    """Give the usual names to the arrays. "edges" is a list of pairs, unlike `edge_index`."""
    renamed = {}
    for name, value in arrays.items():
        usual = _OTHER_NAMES.get(str(name).lower(), "x" if name == "X" else name)
        if name == "edges" and np.shape(value)[1:] == (2,):
            value = np.asarray(value).T
        if value is not None:
            renamed[str(name if usual != name and usual in arrays else usual)] = value
    return renamed


def _edge_type_of(key: Any, value: Any, described: list[str]) -> EdgeType | None:
    shape = getattr(value, "shape", None) or (np.shape(value) if isinstance(value, list) else ())
    has_edges = "edge_index" in value if isinstance(value, Mapping) else shape[:-1] == (2,)
    name = key.removesuffix("_edge_index") if isinstance(key, str) else key
    if not has_edges or (kind := parse_edge_type(name)) is not None:
        return kind if has_edges else None
    if name[-2:] in ("_x", "_y") or _SPLIT_NAME.search(name.rpartition("_")[2]):
        return None
    words = name.split("_")
    halves = [("_".join(words[:at]), "_".join(words[at:])) for at in range(1, len(words))]
    fitting = halves if len(halves) == 1 else [two for two in halves if {*two} <= {*described}]
    if len(fitting) != 1:
        raise DataError(
            f"It is not clear which node types the edges {key!r} join. Name them like "
            "author__writes__paper."
        )
    return fitting[0][0], "to", fitting[0][1]


def _ends(store: Store, origin: str) -> Indices:
    if "edge_index" not in store:
        raise DataError(f"{origin} has no edge_index, only {list(store)}.")
    given = _as_tensor(store["edge_index"], f"{origin}: edge_index")
    if given is None or given.ndim != 2 or len(given) != 2:
        found = "text" if given is None else list(given.shape)
        raise DataError(
            f"{origin}: edge_index must be indices [2, n], not {found}. Transpose a list of "
            "pairs, and give ids as a table."
        )
    if given.shape[1] > ops.MAX_IDS // 2:
        raise DataError(f"An edge type can have {ops.MAX_IDS // 2:,} edges, and no more.")
    rows = zip(ops.to_numpy(given), ("source", "target"), strict=True)
    store["edge_index"] = np.stack([as_indices(r, of, f"{origin}: edge_index") for r, of in rows])
    return store["edge_index"]  # type: ignore[no-any-return]


def _length(value: Any) -> int | None:
    shape = getattr(value, "shape", (len(value),) if isinstance(value, list) else ())
    return shape[0] if shape else None


def _num_nodes(store: Store, used: list[Indices]) -> int:
    if "num_nodes" in store:
        return options.whole_number("num_nodes", np.asarray(store["num_nodes"]).item(), 0)
    masks = [name for name in store if name.endswith("mask") and not name.startswith("edge_")]
    for name in ("x", "pos", "y", "node_id", *(masks if used else ())):
        if (length := _length(store.get(name))) is not None:
            return length
    return 1 + max((int(own.max(initial=-1)) for own in used), default=-1)


def _as_tensor(value: Any, name: str) -> Tensor | None:
    """A dense tensor on the host that shares the value's memory if it can, or None for text."""
    is_sparse: bool = scipy.sparse.issparse(value)
    if is_sparse or getattr(value, "layout", torch.strided) != torch.strided:
        size = 4 * int(np.prod(value.shape, dtype=float))
        limits.active().check_table(size, f"{name}, made dense,", "Reduce its columns")
        value = value.to_dense() if isinstance(value, Tensor) else value.astype("f4").toarray()
    if isinstance(value, Tensor):
        return value.detach().cpu().as_subclass(Tensor)
    try:
        array = np.asarray(value)
    except ValueError:  # uneven lists
        return None
    if array.dtype.kind == "M":
        array = array.astype("datetime64[us]").astype(np.int64)
    if array.dtype.kind not in "biuf":
        return None
    if not array.dtype.isnative or any(step < 0 for step in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if array.dtype.kind == "u" and array.itemsize > 1:  # torch can do little with these
        array = array.astype(np.int64)
    with warnings.catch_warnings(action="ignore"):  # it may be read-only, and is never written to
        return torch.from_numpy(array)


def _as_features(x: Tensor, given: Any) -> Tensor:
    """A tensor stays as it is. An array becomes [n, F], in no more than float32's bytes."""
    if isinstance(given, Tensor):
        return x
    x = x[:, None] if x.ndim == 1 else x
    return x if is_mapped(given) else (x if x.itemsize <= 4 else x.float()).contiguous()


def is_mapped(array: Any) -> bool:
    """Whether an array's memory is a file's."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return type(array).__name__ == "mmap"


def _split_part(value: Any, count: int, is_mask: bool, name: str) -> Indices:
    """Indices [n], or bool [count, splits] if the source has several splits."""
    tensor = _as_tensor(value, name)
    part = np.array([""]) if tensor is None else ops.to_numpy(tensor)
    if part.dtype == bool or (is_mask and np.isin(part, (0, 1)).all()):
        part = part.T if part.ndim == 2 and len(part) != count else part
        if part.ndim not in (1, 2) or len(part) != count:
            raise DataError(f"{name} is a mask of shape {list(part.shape)}, for {count:,} rows.")
        return np.flatnonzero(part) if part.size == count else part.astype(bool)
    if part.size and (is_mask or part.squeeze().ndim > 1 or part.dtype.kind not in "iu"):
        raise DataError(f"{name} must be a mask or indices, not {part.dtype} {list(part.shape)}.")
    if len(outside := part[(part < 0) | (part >= count)]):
        raise DataError(f"{name} holds {outside[0]}, outside 0 to {count - 1:,}.")
    return part.reshape(-1).astype(np.int64)
