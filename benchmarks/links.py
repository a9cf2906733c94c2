"""One epoch of link prediction, against PyG's negative_sampling with a shuffle. Synthetic graphs.

python benchmarks/links.py [device]
"""

import sys
from functools import partial

import numpy as np
import torch
from timing import median_seconds
from torch import Tensor
from torch_geometric.utils import negative_sampling

from freshbatch import ItemSet, LinkDataModule

PAIRS, NEGATIVES, BATCH_SIZE = 1_000_000, 4, 4096
NODES = (100_000, 3_000)  # sparse, and 11% dense
TARGET = 10


def synthetic_pairs(nodes: int) -> Tensor:
    cells = np.random.default_rng(0).choice(nodes * nodes, PAIRS, replace=False)
    return torch.from_numpy(np.stack(np.divmod(cells, nodes), axis=1))


def our_epoch(datamodule: LinkDataModule) -> int:
    return sum(batch.neg.numel() for batch in datamodule.train_dataloader())


def pyg_epoch(edge_index: Tensor, nodes: int) -> int:
    negatives = negative_sampling(edge_index, nodes, NEGATIVES * PAIRS)
    shuffled = edge_index[:, torch.randperm(PAIRS, device=edge_index.device)]
    batches = zip(
        shuffled.split(BATCH_SIZE, 1), negatives.split(NEGATIVES * BATCH_SIZE, 1), strict=False
    )
    return sum(neg.shape[1] for _, neg in batches)


def main(device: str = "cpu") -> None:
    print(f"{PAIRS:,} synthetic pairs, {NEGATIVES} negatives, {torch.get_num_threads()} threads")
    for nodes in NODES:
        pairs = synthetic_pairs(nodes)
        datamodule = LinkDataModule(
            ItemSet(pairs),
            num_nodes=nodes,
            num_negatives=NEGATIVES,
            batch_size=BATCH_SIZE,
            split="none",
            device=device,
        )
        contenders = {
            "freshbatch": partial(our_epoch, datamodule),
            "PyG": partial(pyg_epoch, pairs.T.contiguous().to(device), nodes),
        }
        seconds = median_seconds(contenders, repeats=3)
        print(f"{nodes:,} nodes on {device}")
        for name, work in contenders.items():
            print(f"  {name:<10} {seconds[name] * 1000:8.1f} ms, {work():,} negatives")
        print(f"  {seconds['PyG'] / seconds['freshbatch']:.0f} times as fast (target: {TARGET})")


if __name__ == "__main__":
    main(*sys.argv[1:])
