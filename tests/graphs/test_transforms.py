"""Transforms are fresh in each epoch, depend on nothing but the key, and keep a batch whole."""

import pytest
import torch
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.transforms import AddRandomWalkPE, RandomJitter
from torch_geometric.utils import to_undirected

from freshbatch import DataError, DenseGraphDataModule, DropEdges, MaskFeatures, RandomWalkEncoding
from tests.contract.cases import equal


def molecules(count=40):
    random, graphs = torch.Generator().manual_seed(0), []
    for number in range(count):
        nodes = 2 + number % 9
        edges = to_undirected(torch.randint(nodes, (2, 2 * nodes), generator=random))
        x, bonds = torch.rand(nodes, 6, generator=random) + 1, torch.ones(edges.shape[1], 2)
        graphs.append(Data(x, edges, bonds, torch.tensor([number % 2]), x[:, :3]))
    return graphs


def by_graph(loader):
    return {
        int(number): [graph.x, graph.edge_index, graph.edge_attr]
        for batch in loader
        for number, graph in zip(batch.source_index, batch.to_data_list(), strict=True)
    }


def augmented(**options):
    steps = [DropEdges(0.3), MaskFeatures(0.3, "cell")]
    return DenseGraphDataModule(molecules(), transform=steps, **options)


def test_draws_are_fresh_each_epoch_and_do_not_depend_on_the_batches():
    one, other = (
        augmented(batch_size=7).train_dataloader(),
        augmented(bucket=True).train_dataloader(),
    )
    epochs = [by_graph(one) for _ in range(2)]
    assert not equal(*([epoch[n] for n in sorted(epoch)] for epoch in epochs))
    for epoch in epochs:
        again = by_graph(other)
        assert all(equal(epoch[number], again[number]) for number in epoch)


def test_held_out_graphs_are_not_augmented():
    plain = by_graph(DenseGraphDataModule(molecules()).val_dataloader())
    assert equal(list(by_graph(augmented().val_dataloader()).values()), list(plain.values()))


def test_a_dropped_edge_goes_with_its_reverse_from_every_field():
    options = {"batch_size": 400, "split": "none", "int_pad": -1}
    (whole,) = DenseGraphDataModule(molecules(400), **options).train_dataloader()
    (batch,) = DenseGraphDataModule(
        molecules(400), transform=DropEdges(0.3), **options
    ).train_dataloader()
    assert batch.edge_mask.sum() / whole.edge_mask.sum() == pytest.approx(0.7, abs=0.03)
    assert torch.equal(batch.adj, batch.adj.mT)
    assert torch.equal(batch.adj, batch.adjacency())
    assert torch.equal(batch.edge_attr[..., 0] == 1, batch.edge_mask)
    assert torch.equal(batch.edge_index[:, 0] >= 0, batch.edge_mask)
    assert torch.equal(batch.mask_dict["edge_attr"][..., 1], batch.edge_mask)


def test_a_reverse_of_another_type_is_dropped_too():
    edges = torch.cartesian_prod(torch.arange(5), torch.arange(4)).T
    graph = {"a": {"num_nodes": 5}, "b": {"num_nodes": 4}, ("a", "to", "b"): {"edge_index": edges}}
    graph["b", "rev", "a"] = {"edge_index": edges.flip(0)}
    (batch,) = DenseGraphDataModule(
        [graph] * 3, split="none", transform=DropEdges(0.5)
    ).train_dataloader()
    assert 0 < batch["a", "b"].adj.sum() < 60
    assert torch.equal(batch["a", "b"].adj, batch["b", "a"].adj.mT)


@pytest.mark.parametrize(("mode", "shared"), [("column", 1), ("node", 2), ("cell", None)])
def test_features_are_masked_by_mode_and_never_in_padding(mode, shared):
    step = MaskFeatures(0.25, mode, value=-5)
    (batch,) = DenseGraphDataModule(
        molecules(400), batch_size=400, transform=step
    ).train_dataloader()
    is_masked, is_real = batch.x == -5, batch.mask_dict["x"]
    assert not (is_masked & ~is_real).any()
    assert is_masked.sum() / is_real.sum() == pytest.approx(0.25, abs=0.03)
    for axis in (1, 2):
        is_whole = torch.equal(is_masked.any(axis, keepdim=True) & is_real, is_masked)
        assert is_whole == (axis == shared)


@pytest.mark.parametrize("steps", [1, 2, 7, 16])
def test_random_walks_are_pygs(steps):
    graphs = molecules()
    datamodule = DenseGraphDataModule(graphs, transform=RandomWalkEncoding(steps), adj=False)
    assert datamodule.num_walk_steps == steps
    batch = next(iter(datamodule.train_dataloader()))
    for number, own, mask in zip(
        batch.source_index, batch.random_walk_pe, batch.node_mask, strict=True
    ):
        torch.testing.assert_close(own[mask], AddRandomWalkPE(steps)(graphs[number]).random_walk_pe)
        assert not own[~mask].any()


def test_sizes_are_those_after_the_transform():
    def widen(batch, key):
        batch.x = batch.x.repeat(1, 1, 2)
        return batch

    assert DenseGraphDataModule(molecules(), transform=widen).num_features == 12


def test_a_data_sets_own_transform_is_said_to_freeze():
    dataset = InMemoryDataset(transform=RandomJitter(0.1))
    dataset._data, dataset.slices = dataset.collate(molecules())
    assert "transform=" in DenseGraphDataModule(dataset).summary()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (DropEdges, "functions of"),
        (RandomJitter(1), "takes one graph"),
        (lambda *_: None, "Return"),
    ],
)
def test_what_is_no_transform_is_refused(step, message):
    with pytest.raises(DataError, match=message):
        list(DenseGraphDataModule(transform=step).train_dataloader())
