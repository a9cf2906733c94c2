"""A shuffled epoch of dense graph batches, beside PyG's DataLoader and `to_dense_*`.

Run: python benchmarks/graphs.py [--device cuda] [--source data/MUTAG.zip]
"""

import argparse
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from timing import median_seconds
from torch_geometric.loader import DataLoader
from torch_geometric.utils import to_dense_adj, to_dense_batch

from freshbatch import DenseGraphDataModule, DensePaddingDataLoader
from freshbatch.sources.synthetic_graphs import synthetic_graphs

BATCH_SIZE = 128
BASELINE = "PyG's DataLoader and to_dense_*"


def pyg_epoch(loader: Iterable[Any], device: str) -> None:
    for batch in loader:
        batch = batch.to(device)
        to_dense_batch(batch.x, batch.batch, batch_size=batch.num_graphs)
        to_dense_adj(batch.edge_index, batch.batch, batch_size=batch.num_graphs)


def epoch(loader: Iterable[Any], device: str | None = None) -> None:
    for batch in loader:
        if device:
            batch.to(device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--source", help="a TU data set, in place of 4,000 synthetic graphs")
    arguments = parser.parse_args()
    source, device = arguments.source or synthetic_graphs(4000), arguments.device

    packed = partial(DenseGraphDataModule, source, batch_size=BATCH_SIZE, split="none")
    graphs = [
        g for batch in packed().train_dataloader() for g in batch.to_sparse_batch().to_data_list()
    ]
    graphs = [graph.clone() for graph in graphs]
    ours = packed(device=device)
    contenders: dict[str, Callable[[], object]] = {
        BASELINE: partial(pyg_epoch, DataLoader(graphs, BATCH_SIZE, shuffle=True), device),
        "DenseGraphDataModule": partial(epoch, ours.train_dataloader()),
        "  bucket=True": partial(epoch, packed(device=device, bucket=True).train_dataloader()),
        "  backend='torch'": partial(
            epoch, packed(device=device, backend="torch").train_dataloader()
        ),
        "DensePaddingDataLoader": partial(
            epoch, DensePaddingDataLoader(graphs, BATCH_SIZE, True), device
        ),
    }
    print(arguments.source or "Synthetic graphs", *ours.summary().splitlines()[1:], sep="\n")
    print(f"Batch {BATCH_SIZE}, {device}, {torch.get_num_threads()} threads")
    seconds = median_seconds(contenders)
    for name, taken in seconds.items():
        print(f"{name:34}{taken * 1e3:8.1f} ms{seconds[BASELINE] / taken:7.1f}x")

    held = sum(c.values.nbytes + c.offsets.nbytes for c in ours._graphs.columns.values())
    real = sum(value.nbytes for graph in graphs for _, value in graph)
    print(f"Tensors held: {held / 1e6:.2f} MB, {held / real:.2f}x the graphs' own")


if __name__ == "__main__":
    main()
