"""Makes graphs of TU files: it encodes labels, merges repeated edges and renumbers nodes."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ... import limits
from ...errors import DataError
from ...ops.offsets import offsets_of, starts_of
from .tu_files import Table, TUFiles, are_classes

_WIDEST_ONE_HOT = 1024


def tu_graphs(
    parts: list[TUFiles], use_attributes: bool, excluded: Collection[str], notes: list[str]
) -> tuple[list[dict[str, Any]], list[NDArray[np.int64]]]:
    """Return the graphs of all parts, encoded alike, and the class labels of each `y` column."""
    whole = _join(parts)
    tables, graph_of_node = whole.tables, whole.graph_of_node
    for role in ("node_attributes", "edge_attributes") if use_attributes else ():
        if odd := np.count_nonzero(~np.isfinite(tables.get(role, 0))):
            notes.append(f"Values in {role} that are NaN or infinite, kept as they are: {odd:,}.")
    for role, count in whole.later_pairs.items():
        notes.append(
            f"The lines of {role} are pairs of a time and a label, and each line's first label is "
            f"used. Later pairs, left out: {count:,}."
        )
    order = np.argsort(graph_of_node, kind="stable")
    number = np.argsort(order)
    sizes = np.bincount(graph_of_node, minlength=whole.num_graphs)
    if empty := np.count_nonzero(sizes == 0):
        notes.append(
            f"Graphs with no nodes, kept: {empty:,} (the first is graph {sizes.argmin()}). If "
            "there should be none, check the graph indicator against the labels."
        )

    if len(whole.edges) == 0:
        notes.append("No graph has an edge. If some should, check that the A file is whole.")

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
    x = None if "x" in excluded else _features(tables, "node", order, use_attributes)
    if x is not None:
        columns["x"] = x.split(sizes.tolist())
    columns["edge_index"] = torch.from_numpy(local.T).split(degrees, 1)
    edge_attr = None if "edge_attr" in excluded else _features(tables, "edge", kept, use_attributes)
    if edge_attr is not None:
        columns["edge_attr"] = edge_attr.split(degrees)
    targets, labels = _targets(tables)
    columns |= {name: torch.from_numpy(t).squeeze(1).unbind() for name, t in targets.items()}
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows], labels


def _join(parts: list[TUFiles]) -> TUFiles:
    temporal = [*dict.fromkeys(role for part in parts for role in part.later_pairs)]
    parts = [_with_first_labels(part, temporal) for part in parts]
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
        {role: sum(part.later_pairs[role] for part in parts) for role in temporal},
    )


def _with_first_labels(part: TUFiles, temporal: list[str]) -> TUFiles:
    """Lines of equally many pairs look like columns, until another part shows what they are."""
    tables, later_pairs = dict(part.tables), dict.fromkeys(temporal, 0) | part.later_pairs
    for role in temporal:
        if role in tables and (table := tables[role]).shape[1] % 2 == 0:
            tables[role], later_pairs[role] = table[:, 1:2], table.size // 2 - len(table)
    return replace(part, tables=tables, later_pairs=later_pairs)


def _features(
    tables: dict[str, Table], of: str, rows: NDArray[np.int64], use_attributes: bool
) -> torch.Tensor | None:
    """Join the attributes of `rows` with a one-hot encoding of each column of their labels."""
    attributes = tables.get(f"{of}_attributes") if use_attributes else None
    encoded = [_codes(column) for column in tables.get(f"{of}_labels", np.empty((0, 0))).T]
    if attributes is None and not encoded:
        return None
    widths = [0 if attributes is None else attributes.shape[1], *(width for _, width in encoded)]
    if encoded:
        _check_one_hot(of, len(rows), sum(widths))
    features = np.zeros((len(rows), sum(widths)), np.float32)
    if attributes is not None:
        features[:, : widths[0]] = attributes[rows]
    for (codes, _), start in zip(encoded, starts_of(np.array(widths))[1:], strict=True):
        features[np.arange(len(rows)), start + codes[rows]] = 1
    return torch.from_numpy(features)


def _codes(labels: Table) -> tuple[NDArray[np.int64], int]:
    """Return each label's column in a one-hot encoding, and the number of columns."""
    choices, codes = np.unique(labels, return_inverse=True)
    # As in PyG, an unused label keeps its column, unless the labels are codes that lie far apart.
    if len(choices) and int(choices[-1]) - int(choices[0]) < _WIDEST_ONE_HOT:
        places = np.array([int(choice) - int(choices[0]) for choice in choices])
        return places[codes], int(places[-1]) + 1
    return codes, len(choices)


def _check_one_hot(of: str, count: int, width: int) -> None:
    """Refuse an encoding that is too large, as it is when each node has a label of its own."""
    size = 4 * count * width
    what = f"The {of} labels of {count:,} {of}s, one-hot encoded as {width:,} features,"
    way_out = f"If they are ids, remove the {of}_labels file"
    limits.active().check_batch(size, what, way_out)
    try:
        np.empty(2 * size, np.uint8)  # packing makes a copy; untouched memory costs nothing
    except MemoryError as error:
        raise DataError(
            f"{what} would take {size:,} bytes, and there is too little memory. {way_out}."
        ) from error


def _targets(tables: dict[str, Table]) -> tuple[dict[str, NDArray[Any]], list[NDArray[np.int64]]]:
    labels, values = tables.get("graph_labels"), tables.get("graph_attributes")
    if labels is None:
        return {} if values is None else {"y": values.astype(np.float32)}, []
    others = {} if values is None else {"graph_attr": values.astype(np.float32)}
    if not are_classes(labels):
        return {"y": labels.astype(np.float32)} | others, []
    y, classes = np.full(labels.shape, -1), []
    for place, known in enumerate(np.isfinite(labels.astype(np.float64)).T):
        names, y[known, place] = np.unique(labels[known, place], return_inverse=True)
        classes.append(names.astype(np.int64))
    return {"y": y} | others, classes
