"""PyG's loader and sampler, used as its examples use them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from epochs import time_epochs
from graph_files import load_graphs
from leaks import joined
from plan import BATCH_SIZE, NEGATIVES, SEED_BATCH
from synthetic import Pairs
from timing import Turns
from torch import Tensor


def link_negatives(turns: Turns, pairs: Pairs) -> None:
    """One call for the whole epoch: each call goes over all edges, so one a batch is far slower."""
    from torch_geometric.utils import negative_sampling

    with turns.setting_up():
        edge_index = torch.stack(pairs.columns(turns.device))
    # The dense method is the faster, where a mask of all cells fits.
    method = "dense" if pairs.rows**2 <= 1 << 28 else "sparse"
    turns.result.facts["method"] = method

    def epoch() -> Iterator[tuple[Tensor, ...]]:
        neg = negative_sampling(edge_index, pairs.rows, NEGATIVES * pairs.count, method)
        edges = edge_index[:, torch.randperm(pairs.count, device=turns.device)]
        return zip(edges.T.split(BATCH_SIZE), neg.T.split(NEGATIVES * BATCH_SIZE), strict=False)

    def negatives(batches: Sequence[Any]) -> tuple[Tensor, Tensor]:
        head, tail = joined(batches, 1)[0].T
        return head, tail

    time_epochs(turns, epoch, (negatives, pairs))


def random_graph(nodes: int, features: int) -> dict[str, Tensor]:
    """A synthetic graph with 20 edges for each node, between uniformly drawn ends."""
    ends = np.random.default_rng(0).integers(nodes, size=(2, 20 * nodes), dtype=np.int32)
    x = {"x": torch.ones(nodes, features)} if features else {}
    return {"edge_index": torch.from_numpy(ends)} | x


def neighbourhoods(
    turns: Turns, nodes: int, features: int, fanouts: Sequence[int], seeds: int, scale: float
) -> None:
    """`NeighborLoader`, which samples with pyg-lib."""
    import pyg_lib  # noqa: F401 - without it, the row is missing and has not failed
    from torch_geometric.data import Data
    from torch_geometric.loader import NeighborLoader

    torch.set_num_threads(1)
    graph = random_graph(nodes, features)
    data = Data(graph.get("x"), graph["edge_index"].long(), num_nodes=nodes)
    with turns.setting_up():
        own = torch.arange(round(seeds / scale))
        loader = NeighborLoader(data, list(fanouts), own, batch_size=SEED_BATCH, shuffle=True)
    time_epochs(turns, lambda: (batch.to(turns.device) for batch in loader), scale=scale)


def dense_batches(
    turns: Turns, path: Path, batch_size: int, workers: int, scale: float, transform: str = ""
) -> None:
    """Collate on the host, copy, and pad on the device.

    "drop" drops the edges of the whole batch at once, which is faster than a data set's transform.
    "walk" encodes each graph, which is faster than one matrix for the whole batch.
    """
    from torch_geometric.data import Data
    from torch_geometric.loader import DataLoader
    from torch_geometric.transforms import AddRandomWalkPE
    from torch_geometric.utils import dropout_edge, to_dense_adj, to_dense_batch

    class Encoded(list[Any]):
        def __getitem__(self, at: Any) -> Any:
            return encode(super().__getitem__(at))

    stored, encode = load_graphs(path), AddRandomWalkPE(16)
    with turns.setting_up():
        # A list, from which PyG collates faster than from an InMemoryDataset.
        loader = DataLoader(
            (Encoded if transform == "walk" else list)(Data(**graph) for graph in stored),
            batch_size,
            shuffle=True,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=turns.device.type == "cuda",
            multiprocessing_context="fork" if workers else None,
        )

    def epoch() -> Iterator[Any]:
        for batch in loader:
            batch = batch.to(turns.device, non_blocking=True)
            if transform == "drop":
                batch.edge_index, _ = dropout_edge(batch.edge_index, 0.1, force_undirected=True)
            if transform == "walk":
                to_dense_batch(batch.random_walk_pe, batch.batch, batch_size=batch.num_graphs)
            x, mask = to_dense_batch(batch.x, batch.batch, batch_size=batch.num_graphs)
            adj = to_dense_adj(batch.edge_index, batch.batch, None, x.shape[1], batch.num_graphs)
            yield x, mask, adj, batch.y

    time_epochs(turns, epoch, scale=scale)
