"""Synthetic graphs and comparisons for the graph tests."""

from collections.abc import Mapping

import torch
from torch_geometric.data import Data, HeteroData

from freshbatch import DenseGraphBatch, DenseGraphDataModule, DensePaddingDataLoader

WRITES = ("author", "writes", "paper")
CITES = ("paper", "cites", "paper")


def graph(nodes, edges=(), **attributes):
    edge_index = torch.tensor(edges, dtype=torch.int64).view(-1, 2).T
    x = torch.arange(1.0, 2 * nodes + 1).view(nodes, 2)
    return Data(**{"x": x, "edge_index": edge_index} | attributes)


def random_graphs(count=12, seed=0, largest=9):
    """With repeated edges, loops, isolated and missing nodes, and an attribute of every kind."""
    random = torch.Generator().manual_seed(seed)

    def below(limit, *shape):
        return torch.randint(max(limit, 1), shape, generator=random)

    graphs = []
    for number in range(count):
        nodes = int(below(largest + 1))
        edges, labelled = (int(below(2 * nodes)) for _ in range(2))
        graphs.append(
            Data(
                x=torch.randn(nodes, 3, generator=random),
                edge_index=below(nodes, 2, edges),
                edge_attr=below(9, edges, 2).float(),
                y=torch.tensor([number % 3]),
                charge=below(3, nodes) - 1,
                distance=below(9, nodes, nodes, 2).half(),
                edge_label_index=below(nodes, 2, labelled),
                edge_label=below(2, labelled).bool(),
                tokens=below(256, int(below(5))).to(torch.uint8),
                name=f"graph {number}",
            )
        )
    return graphs


def hetero(papers, authors=None):
    data = HeteroData(y=torch.tensor(papers % 2))
    data["paper"].x = torch.arange(1.0, 1 + papers * 2).view(papers, 2)
    data[CITES].edge_index = torch.tensor([[0], [papers - 1]])
    if authors is not None:
        data["author"].x = torch.ones(authors, 5)
        data[WRITES].edge_index = torch.tensor([[*range(authors)], [papers - 1] * authors])
        data[WRITES].edge_attr = torch.arange(1.0, authors + 1)
    return data


def module(graphs, **options):
    return DenseGraphDataModule(graphs, **{"split": "none", "shuffle": False} | options)


def batches(datamodule, epoch=0):
    loader = datamodule.train_dataloader()
    loader.set_epoch(epoch)
    return list(loader)


def packed(graphs, batch_size=64, **options):
    return batches(module(graphs, batch_size=batch_size, **options))


def packed_by_torch(graphs, batch_size=64, **options):
    return packed(graphs, batch_size, backend="torch", **options)


def loaded(graphs, batch_size=64, max_nodes=None, **options):
    return list(DensePaddingDataLoader(graphs, batch_size, max_size=max_nodes, **options))


def assert_same(left, right):
    """Equal to the bit, in dtype and shape too, through batches, graphs, dicts and lists."""
    if isinstance(left, DenseGraphBatch):
        left, right = ([b.num_nodes, b.attributes, b.mask_dict] for b in (left, right))
    if isinstance(left, Data | HeteroData):
        assert type(left) is type(right)
        left, right = left.to_dict(), right.to_dict()
    if isinstance(left, Mapping):
        assert left.keys() == right.keys()
        left, right = list(left.values()), [right[key] for key in left]
    if isinstance(left, list | tuple):
        for one, other in zip(left, right, strict=True):
            assert_same(one, other)
    elif isinstance(left, torch.Tensor):
        torch.testing.assert_close(left.cpu(), right.cpu(), rtol=0, atol=0, equal_nan=True)
    else:
        assert left == right
