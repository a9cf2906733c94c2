"""Makes graphs of an OGB folder, such as ogbg-molhiv."""

from typing import Any

import numpy as np
import torch

from ...errors import DataError
from ...io.ogb import OgbFolder
from ...ops.offsets import Counts, starts_of

_NAMES = {"node-feat": "x", "edge-feat": "edge_attr"}


def ogb_graphs(
    folder: OgbFolder, notes: list[str]
) -> tuple[list[dict[str, Any]], dict[str, Counts] | None]:
    """Return the graphs, and the folder's own split if it has one."""
    sizes, counts = (folder.indices(f"raw/num-{of}-list", 1)[:, 0] for of in ("node", "edge"))
    if len(sizes) != len(counts):
        raise DataError(
            f"{folder.origin} has nodes for {len(sizes):,} graphs, and edges for {len(counts):,}."
        )
    if "raw/node-label" in folder.files and len(sizes) == 1:
        raise DataError(
            f"{folder.origin} holds one graph. Use NeighborDataModule (datamodule=neighbor)."
        )
    graph_of_edge = np.arange(len(sizes)).repeat(counts)
    edges = folder.indices("raw/edge", 2, sizes[graph_of_edge, None])
    rows = np.arange(len(edges))
    ends = edges + starts_of(sizes)[graph_of_edge, None]
    forward, backward = (np.sort(own[:, 0] << 32 | own[:, 1]) for own in (ends, ends[:, ::-1]))
    if not np.array_equal(
        forward, backward
    ):  # as in OGB's own loader, each reverse follows its edge
        edges, rows, counts = (
            np.hstack([edges, edges[:, ::-1]]).reshape(-1, 2),
            rows.repeat(2),
            2 * counts,
        )

    columns: dict[str, Any] = {"num_nodes": sizes.tolist()}
    columns["edge_index"] = torch.from_numpy(edges.T).split(counts.tolist(), 1)
    for name, values in folder.attributes("raw", "node", int(sizes.sum())).items():
        columns[_NAMES.get(name, name)] = torch.from_numpy(values).split(sizes.tolist())
    for name, values in folder.attributes("raw", "edge", len(graph_of_edge)).items():
        columns[_NAMES.get(name, name)] = torch.from_numpy(values[rows]).split(counts.tolist())
    if "raw/graph-label" in folder.files:
        y = folder.values("raw/graph-label", len(sizes), "graphs")
        has_classes = y.dtype.kind == "i" and y.min(initial=0) >= 0 and y.max(initial=0) > 1
        columns["y"] = torch.from_numpy(y if has_classes else y.astype(np.float32)).unbind()
    graphs = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    split = {
        name: folder.indices(files[""], 1, len(sizes))[:, 0]
        for name, files in folder.split_files(notes).items()
        if "" in files
    }
    return graphs, split or None
