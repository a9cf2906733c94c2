"""Makes graphs of TU files: it encodes labels, merges repeated edges and renumbers nodes."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...errors import DataError
from ...ops.offsets import offsets_of, starts_of
from .tu_files import Table, TUFiles

_WIDEST_ONE_HOT = 1024


def tu_graphs(
    parts: list[TUFiles], use_attributes: bool, notes: list[str]
) -> tuple[list[dict[str, Any]], list[NDArray[np.int64]]]:
    """Return the graphs of all parts, encoded alike, and the class labels of each `y` column."""
    whole = _join(parts)
    tables, graph_of_node = whole.tables, whole.graph_of_node
    for role in ("node_attributes", "edge_attributes") if use_attributes else ():
        if odd := np.count_nonzero(~np.isfinite(tables.get(role, 0))):
            notes.append(f"Values in {role} that are NaN or infinite, kept as they are: {odd:,}.")
    order = np.argsort(graph_of_node, kind="stable")
    number = np.argsort(order)
    sizes = np.bincount(graph_of_node, minlength=whole.num_graphs)
    if empty := np.count_nonzero(sizes == 0):
        notes.append(
            f"Graphs with no nodes, kept: {empty:,} (the first is graph {sizes.argmin()}). If "
            "there should be none, check the graph indicator against the labels."
        )

    # Sorted by source and target, as PyG has them.
    cells = number[whole.edges[:, 0]] * len(number) + number[whole.edges[:, 1]]
    kept = np.unique(cells, return_index=True)[1]
    if len(kept) < len(cells):
        notes.append(f"Repeated edge lines merged into their first: {len(cells) - len(kept):,}.")
    edges = whole.edges[kept]
    graph_of_edge = graph_of_node[edges[:, 0]]
    local = number[edges] - starts_of(sizes)[graph_of_edge, None]
    degrees = np.bincount(graph_of_edge, minlength=whole.num_graphs).tolist()

    columns: dict[str, Any] = {"num_nodes": sizes.tolist()}
    if (x := _features(tables, "node", use_attributes)) is not None:
        columns["x"] = torch.from_numpy(x[order]).split(sizes.tolist())
    columns["edge_index"] = torch.from_numpy(local.T).split(degrees, 1)
    if (edge_attr := _features(tables, "edge", use_attributes)) is not None:
        columns["edge_attr"] = torch.from_numpy(edge_attr[kept]).split(degrees)
    targets, labels = _targets(tables)
    columns |= {name: torch.from_numpy(t).squeeze(1).unbind() for name, t in targets.items()}
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows], labels


def _join(parts: list[TUFiles]) -> TUFiles:
    widths = [{role: t.shape[1] for role, t in part.tables.items()} for part in parts]
    if odd := [width for width in widths if width != widths[0]]:
        raise DataError(
            f"The parts of the source need the same files and columns, but one has {widths[0]} "
            f"and another {odd[0]}."
        )
    nodes = offsets_of([len(part.graph_of_node) for part in parts])
    graphs = offsets_of([part.num_graphs for part in parts])
    return TUFiles(
        np.concatenate([part.edges + nodes[at] for at, part in enumerate(parts)]),
        np.concatenate([part.graph_of_node + graphs[at] for at, part in enumerate(parts)]),
        int(graphs[-1]),
        {role: np.concatenate([part.tables[role] for part in parts]) for role in widths[0]},
    )


def _features(tables: dict[str, Table], of: str, use_attributes: bool) -> NDArray[Any] | None:
    """Join the attributes with a one-hot encoding of each column of labels."""
    attributes = tables.get(f"{of}_attributes") if use_attributes else None
    blocks = [] if attributes is None else [attributes]
    blocks += [_one_hot(column) for column in tables.get(f"{of}_labels", np.empty((0, 0))).T]
    return np.concatenate(blocks, axis=1, dtype=np.float32) if blocks else None


def _one_hot(labels: Table) -> NDArray[Any]:
    choices = np.unique(labels)
    # As in PyG, an unused label keeps its column, unless the labels are codes that lie far apart.
    if len(choices) and choices[-1] - choices[0] < _WIDEST_ONE_HOT:
        choices = np.arange(choices[0], choices[-1] + 1)
    one_hot: NDArray[Any] = labels[:, None] == choices
    return one_hot


def _targets(tables: dict[str, Table]) -> tuple[dict[str, NDArray[Any]], list[NDArray[np.int64]]]:
    labels, values = tables.get("graph_labels"), tables.get("graph_attributes")
    if labels is None:
        return {} if values is None else {"y": values.astype(np.float32)}, []
    others = {} if values is None else {"graph_attr": values.astype(np.float32)}
    is_known = np.isfinite(labels)
    if (labels[is_known] % 1).any():
        return {"y": labels.astype(np.float32)} | others, []
    y, classes = np.full(labels.shape, -1), []
    for place, known in enumerate(is_known.T):
        names, y[known, place] = np.unique(labels[known, place], return_inverse=True)
        classes.append(names.astype(np.int64))
    return {"y": y} | others, classes
