"""Refuses, skips or cuts the graphs that exceed `max_nodes` or `max_edges`."""

from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import DataError
from ..ops.offsets import Counts, places_in_rows, starts_of
from .axes import describes, names_nodes, node_rows
from .columns import Column
from .keys import RAGGED, Axis, Key, edges_key, ends, store_name
from .settings import DenseOptions
from .tables import PackedGraphs

Flags = NDArray[np.bool_]


class Limited(NamedTuple):
    """The graphs within the limits. Skipped ones stay, to keep the numbers: do not pad them."""

    graphs: PackedGraphs
    is_skipped: Flags
    is_cut: Flags


def apply_limits(graphs: PackedGraphs, settings: DenseOptions, notes: list[str]) -> Limited:
    counts, nothing = graphs.schema.counts, np.zeros(len(graphs), bool)
    limits = {axis: limit for axis in counts if (limit := settings.limit(axis)) is not None}
    above = {axis: counts[axis] > limit for axis, limit in limits.items()}
    is_oversize = np.any([nothing, *above.values()], axis=0)
    if not is_oversize.any():
        return Limited(graphs, nothing, nothing)
    first, number = int(is_oversize.argmax()), int(is_oversize.sum())
    if settings.oversize == "skip":
        notes.append(f"Oversize graphs skipped: {number:,} (the first is graph {first}).")
        return Limited(graphs, is_oversize, nothing)
    if settings.oversize == "cut":
        cut = _induced_subgraphs(graphs, _nodes_that_fit(graphs, limits))
        nodes, edges = (
            (graphs.schema.total(k) - cut.schema.total(k)).sum() for k in ("node", "edge")
        )
        notes.append(
            f"Oversize graphs cut to their first nodes: {number:,}, which lose {nodes:,} nodes "
            f"and {edges:,} edges (the first is graph {first})."
        )
        return Limited(cut, nothing, is_oversize)
    axis = next(axis for axis, flags in above.items() if flags[first])
    of_type = "" if axis.store is None else f" of type {store_name(axis.store)}"
    option = "max_nodes (a loader's max_size)" if axis.kind == "node" else "max_edges"
    raise DataError(
        f"Graph {first} has {counts[axis][first]:,} {axis.kind}s{of_type}, but {option} is "
        f"{limits[axis]:,} (oversize graphs: {number:,}). Raise it to {counts[axis].max()}, or "
        "set oversize='skip' or 'cut'."
    )


def _nodes_that_fit(graphs: PackedGraphs, limits: dict[Axis, int]) -> dict[Axis, Counts]:
    """How many of its first nodes each graph can keep, with all the edges among them."""
    counts = graphs.schema.counts
    sizes = {
        axis: np.minimum(counts[axis], limits.get(axis, counts[axis]))
        for axis in graphs.schema.axes_of("node")
    }
    for axis in (axis for axis in limits if axis.kind == "edge"):
        edges = graphs.columns[edges_key(axis.store)]
        stays = _survives_cut(edges, edges_key(axis.store), sizes, counts)
        owner, last_node = edges.owners()[stays], edges.values.numpy().max(0)[stays]
        last_node = last_node[np.lexsort((last_node, owner))]
        left = np.bincount(owner, minlength=len(graphs))
        crowded = np.flatnonzero(left > limits[axis])
        # The edges are sorted by their later node. Cut at the node of the first edge too many.
        end = last_node[starts_of(left)[crowded] + limits[axis]]
        for nodes in ends(axis.store):
            sizes[nodes][crowded] = np.minimum(sizes[nodes][crowded], end)
    return sizes


def _survives_cut(
    column: Column, key: Key, sizes: dict[Axis, Counts], counts: dict[Axis, Counts]
) -> Flags:
    """For each column of node numbers, whether it loses no node when `counts` become `sizes`."""
    owner, stays = column.owners(), np.ones(column.values.shape[1], bool)
    for side, nodes in enumerate(node_rows(key, column)):
        end = ends(key.store)[min(side, 1)]
        # A number beyond the graph's size is not a node, whatever the attribute is called.
        stays &= (nodes < sizes[end][owner]) | (nodes >= counts[end][owner])
    return stays


def _induced_subgraphs(graphs: PackedGraphs, sizes: dict[Axis, Counts]) -> PackedGraphs:
    """Cut each graph to the subgraph that its first `sizes` nodes induce."""
    counts = graphs.schema.counts
    kept: dict[Axis, Flags] = {
        axis: places_in_rows(counts[axis]) < size.repeat(counts[axis])
        for axis, size in sizes.items()
    }
    lists = {
        key: _survives_cut(column, key, sizes, counts)
        for key, column in graphs.columns.items()
        if names_nodes(key, column.form)
        and column.form.span == slice(1, 2)
        and ends(key.store)[0] in sizes
    }
    kept |= {axis: lists[edges_key(axis.store)] for axis in graphs.schema.axes_of("edge")}

    columns = {}
    for key, column in graphs.columns.items():
        axes, shapes = column.form.axes, column.form.shapes
        flags = {place: kept[axis] for place, axis in enumerate(axes) if axis in kept}
        if key in lists and axes[1] == RAGGED:
            flags[1] = lists[key]
        for index in (index for index in lists if axes[:1] == (RAGGED,) and describes(key, index)):
            if np.array_equal(shapes[:, 0], graphs.columns[index].form.cells):
                flags[0] = lists[index]
        columns[key] = column.keep(flags) if flags else column
    edges = {a: columns[edges_key(a.store)].form.cells for a in graphs.schema.axes_of("edge")}
    objects = {key: _cut_lists(key, values, kept, counts) for key, values in graphs.objects.items()}
    return replace(graphs, objects=objects).with_columns(columns, counts=counts | sizes | edges)


def _cut_lists(
    key: Key, values: list[Any], kept: dict[Axis, Flags], counts: dict[Axis, Counts]
) -> list[Any]:
    """Cut lists of text or other objects too, if they have an item for each node or edge."""
    lists: list[Any] = [[] if value is None else value for value in values]
    if not all(isinstance(one, list | tuple) or getattr(one, "ndim", 0) for one in lists):
        return values
    for kind in ("edge", "node") if "edge" in key.name else ("node", "edge"):
        axis = Axis(kind, key.store)
        if axis in kept and np.array_equal([*map(len, lists)], counts[axis]):
            flags = np.split(kept[axis], counts[axis].cumsum()[:-1])
            return [
                value if stays.all() else list(compress(value, stays))
                for value, stays in zip(values, flags, strict=True)
            ]
    return values
