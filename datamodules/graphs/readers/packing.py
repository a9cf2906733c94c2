"""Checks the content of a list of graphs, and packs it as `PackedGraphs`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...errors import DataError
from ...ops.offsets import Counts
from ..axes import AxisFinder, declared, describes, is_width, names_nodes, node_rows
from ..columns import Column, Form
from ..keys import FIXED, Axis, Key, edges_key, ends
from ..settings import DenseOptions
from ..tables import PackedGraphs, Schema
from .records import Records, take_apart, to_tensors

Tensors = dict[Key, dict[int, Tensor]]

# A graph without num_nodes takes its size from the first of these that it has.
_PER_NODE = ("x", "pos", "adj", "adj_t", "z")
_EDGE_LISTS = ("edge_index", "edge_label_index", "face")


def pack(
    graphs: Iterable[Any], settings: DenseOptions, notes: list[str], known: Schema | None = None
) -> PackedGraphs:
    """Pack `graphs`. Types and axes carry over from the data set's `known` graphs, if any."""
    records = take_apart(graphs, known is not None and known.is_hetero)
    tensors: Tensors = {}
    objects: dict[Key, list[Any]] = {}
    for key, values in records.values.items():
        # Edges are packed even if excluded, as adj is made of them.
        if key.name == "num_nodes" or (
            key.is_among(settings.excluded) and key.name != "edge_index"
        ):
            continue
        if len(values) < len(records.members[key.store]):
            lacking = next(number for number in records.members[key.store] if number not in values)
            raise DataError(
                f"Graph {lacking} has no {str(key)!r}, which graph {next(iter(values))} has. "
                "Give it to every graph, or add it to exclude_keys."
            )
        earlier = known.forms.get(key) if known else None
        if (converted := to_tensors(key, values, earlier.dtype if earlier else None)) is not None:
            tensors[key] = _edge_lists(key, converted) if key.name == "edge_index" else converted
        elif key.name in ("x", "edge_index"):
            raise DataError(f"Graph {next(iter(values))}: {str(key)!r} is no array of numbers.")
        else:
            objects[key] = [values.get(number) for number in range(records.size)]

    if known:
        _check_same_keys(records, [*tensors, *objects], known)
    counts = _count(records, tensors, settings, notes)
    present = {s: np.isin(np.arange(records.size), m) for s, m in records.members.items()}
    for axis in known.counts if known else ():
        counts.setdefault(axis, np.zeros(records.size, np.int64))
        present.setdefault(axis.store, np.zeros(records.size, bool))
    columns = _columns(records.size, tensors, counts, settings, notes, known)
    if known:  # types that none of these graphs has
        for key, form in known.forms.items():
            if key.store not in records.members:
                empty = _for_all_graphs(form, np.empty(0, np.int64), records.size, counts)
                columns[key] = Column.join(empty, [])
        absent = (key for key in known.object_keys if key.store not in records.members)
        objects |= {key: [None] * records.size for key in absent}
    for key, column in columns.items():
        if key.name.endswith(_EDGE_LISTS) and names_nodes(key, column.form):
            _check_range(key, column, counts)
    forms = {key: column.form for key, column in columns.items()}
    schema = Schema(
        records.size, counts, present, forms, (*objects,), records.graph_type, records.is_hetero
    )
    return PackedGraphs(schema, columns, objects)


def _check_same_keys(records: Records, keys: list[Key], known: Schema) -> None:
    others = [*known.forms, *known.object_keys]
    for key in (*others, *keys):
        is_comparable = key.store in records.members and key.store in known.present
        if is_comparable and (key in keys) != (key in others):
            has, others_do = ("has", "lack") if key in keys else ("has no", "have")
            raise DataError(
                f"Graph {records.members[key.store][0]} {has} {str(key)!r}, which other graphs "
                f"{others_do}. Give it to every graph, or add it to exclude_keys."
            )


def _check_same_form(key: Key, form: Form, graph: int, earlier: Form) -> None:
    """Refuse a batch that is consistent in itself, but differs from the rest of its data set."""
    if not earlier.shapes.prod(1).any():
        return
    shape, other = form.shapes[0], earlier.shapes[earlier.shapes.prod(1).argmax()]
    if len(shape) != len(other):
        differs = key.store is None  # in a type that some graphs lack, a number gains an axis
    else:
        # One graph cannot show that an unknown attribute is, say, nodes by edges.
        is_proven = len(earlier.shapes) > 1 or key.name in ("x", "pos", "edge_attr", "y")
        differs = is_proven and any(
            axis == earlier.axes[at] == FIXED
            and is_width(key, form.axes[:at])
            and shape[at] != other[at]
            for at, axis in enumerate(form.axes)
        )
    if differs or form.dtype != earlier.dtype:
        raise DataError(
            f"Graph {graph}: {str(key)!r} is {form.dtype} {shape.tolist()}, but {earlier.dtype} "
            f"{other.tolist()} in another batch. Give it one dtype and width, or call an axis "
            "that may differ 'ragged' in axes."
        )


def _edge_lists(key: Key, tensors: dict[int, Tensor]) -> dict[int, Tensor]:
    for number, edges in tensors.items():
        if edges.numel() == 0:
            tensors[number] = torch.empty(2, 0, dtype=torch.int64)
        elif edges.shape[:-1] != (2,) or edges.is_floating_point() or edges.dtype == torch.bool:
            raise DataError(
                f"Graph {number}: {str(key)!r} is {edges.dtype} {list(edges.shape)}. "
                "It must be integers of shape [2, edges]."
            )
        elif edges.dtype != torch.int64:
            tensors[number] = edges.long()
    return tensors


def _count(
    records: Records, tensors: Tensors, settings: DenseOptions, notes: list[str]
) -> dict[Axis, Counts]:
    """Count the nodes and edges of each type in each graph."""
    edge_stores = [store for store in records.members if edges_key(store) in tensors]
    node_stores = [s for s in records.members if isinstance(s, str) or not records.is_hetero]
    node_stores += [end.store for s in records.members if isinstance(s, tuple) for end in ends(s)]
    counts = {}
    for store in dict.fromkeys(node_stores):
        axis, told = Axis("node", store), _stated_sizes(records, store, settings)
        counts[axis] = sizes = np.zeros(records.size, np.int64)
        sizes[list(told)] = list(told.values())
        untold = set(records.members.get(store, range(records.size))) - told.keys()
        for edge_store in edge_stores:
            for side in (side for side, end in enumerate(ends(edge_store)) if end == axis):
                for number in untold & tensors[edges_key(edge_store)].keys():
                    if len(named := tensors[edges_key(edge_store)][number][side]):
                        sizes[number] = max(sizes[number], int(named.max()) + 1)
        if untold:
            notes.append(
                f"Graphs whose {store or 'node'} count is taken from their edges: {len(untold):,}. "
                "Set num_nodes if their last nodes may be isolated."
            )
    for store in edge_stores:
        edges = tensors[edges_key(store)]
        counts[Axis("edge", store)] = sizes = np.zeros(records.size, np.int64)
        sizes[list(edges)] = [tensor.shape[1] for tensor in edges.values()]
    return counts


def _stated_sizes(records: Records, store: Any, settings: DenseOptions) -> dict[int, int]:
    """The node counts that graphs state or that an attribute shows, even an excluded one."""
    keys = [key for key in records.values if key.store == store]
    said = {key: declared(key, settings.axes) for key in keys}
    unsaid = [key for key in keys if said[key] is None]
    per_node = [key for name in _PER_NODE for key in unsaid if key.name == name]
    per_node += [
        key for key, kinds in said.items() if kinds and (kinds == "node" or kinds[0] == "node")
    ]
    per_node += [key for key in unsaid if key.name.startswith("node_")]
    told: dict[int, int] = {}
    for number, size in records.values.get(Key(store, ("num_nodes",)), {}).items():
        if isinstance(size, bool) or not _is_count(size):
            raise DataError(f"Graph {number}: 'num_nodes' must be a count, not {size!r}.")
        told[number] = int(size.item() if hasattr(size, "item") else size)
    for key in per_node:
        for number in records.values[key].keys() - told.keys():
            value = records.values[key][number]
            is_list = isinstance(value, list | tuple)
            shape: Any = [len(value)] if is_list else getattr(value, "shape", ())
            if len(shape):
                told[number] = shape[0]
    return told


def _is_count(size: Any) -> bool:
    is_single = math.prod(getattr(size, "shape", ())) == 1
    return is_single and hasattr(size, "__index__") and bool(size >= 0 and size % 1 == 0)


def _columns(
    size: int,
    tensors: Tensors,
    counts: Mapping[Axis, Counts],
    settings: DenseOptions,
    notes: list[str],
    known: Schema | None,
) -> dict[Key, Column]:
    measured = {key: _measure(key, values) for key, values in tensors.items()}
    lists = [key for key, (form, _) in measured.items() if names_nodes(key, form)]
    columns = {}
    for key, (form, graphs) in measured.items():
        rank = form.shapes.shape[1]
        is_listed = rank > 0 and any(describes(key, index) for index in lists)
        earlier = known.forms.get(key) if known else None
        is_empty = not form.shapes.prod(1).any()
        # Empty tensors say little, unless they show that a size which seemed fixed is not.
        if earlier and is_empty and (earlier.span.stop or key.name == "y"):
            form, graphs = earlier, graphs[:0]
        else:
            same_rank = earlier.axes if earlier and len(earlier.axes) == rank else None
            finder = AxisFinder(key, form, graphs, counts, same_rank, is_listed, notes)
            form = form._replace(axes=finder.find(settings.axes))
            if earlier and not is_empty:
                _check_same_form(key, form, int(graphs[0]), earlier)
        form = _for_all_graphs(form, graphs, size, counts)
        for number in np.setdiff1d(list(tensors[key]), graphs):
            if form.shapes[number].prod():
                raise DataError(
                    f"Graph {number}: {str(key)!r} is empty, but should be "
                    f"{form.shapes[number].tolist()}. Fill it, or add it to exclude_keys."
                )
        is_lacked = len(graphs) < size or (key.store and earlier and len(earlier.axes) > rank)
        if form.span.stop == 0 and is_lacked and form.shapes.all():
            # The shape is fixed, but some graphs lack the type. Those get a masked row.
            form, tensors[key] = _made_ragged(form, graphs, tensors[key])
        columns[key] = Column.join(form, [t for t in tensors[key].values() if t.numel()])
    return columns


def _measure(key: Key, tensors: dict[int, Tensor]) -> tuple[Form, Counts]:
    """Return the shapes and their graphs' numbers. Empty tensors may have any dtype and rank."""
    first, model = next(
        ((n, t) for n, t in tensors.items() if t.numel()), next(iter(tensors.items()))
    )
    shapes = {}
    for number, tensor in tensors.items():
        if (tensor.dtype != model.dtype or tensor.ndim != model.ndim) and tensor.numel():
            raise DataError(
                f"Graph {number}: {str(key)!r} is {tensor.dtype} {list(tensor.shape)}, but "
                f"{model.dtype} {list(model.shape)} in graph {first}. Give it one dtype and rank."
            )
        if tensor.ndim == model.ndim:
            shapes[number] = tuple(tensor.shape)
    return Form((), np.array([*shapes.values()], np.int64), model.dtype), np.array([*shapes])


def _for_all_graphs(form: Form, graphs: Counts, size: int, counts: Mapping[Axis, Counts]) -> Form:
    """Extend `form`, which has the shapes of `graphs` only, to all `size` graphs."""
    shapes = np.zeros((size, len(form.axes)), np.int64)
    shapes[graphs] = form.shapes[: len(graphs)]
    for place, axis in enumerate(form.axes):
        if axis == FIXED or axis in counts:
            shapes[:, place] = counts.get(axis, form.shapes[0, place])
    return form._replace(shapes=shapes)


def _made_ragged(
    form: Form, graphs: Counts, tensors: dict[int, Tensor]
) -> tuple[Form, dict[int, Tensor]]:
    if not form.axes:
        form = Form((FIXED,), np.ones((len(form.shapes), 1), np.int64), form.dtype)
        tensors = {number: tensor[None] for number, tensor in tensors.items()}
    shapes = form.shapes.copy()
    shapes[np.setdiff1d(np.arange(len(shapes)), graphs), 0] = 0
    return Form((Axis("ragged"), *form.axes[1:]), shapes, form.dtype), tensors


def _check_range(key: Key, column: Column, counts: Mapping[Axis, Counts]) -> None:
    if column.form.span != slice(1, 2):
        return
    owner = column.owners()
    for side, nodes in enumerate(node_rows(key, column)):
        if (sizes := counts.get(ends(key.store)[min(side, 1)])) is None:
            return
        if len(outside := np.flatnonzero((nodes < 0) | (nodes >= sizes[owner]))):
            graph = owner[outside[0]]
            raise DataError(
                f"Graph {graph}: {str(key)!r} names node {nodes[outside[0]]}, but there are "
                f"{sizes[graph]:,} nodes. Number each graph's own from 0, or set num_nodes."
            )
