"""Code that was written for a padded PyG batch runs on ours."""

import shutil

import pytest
import torch
from torch.utils.data import DataLoader
from torch_geometric.data import HeteroData
from torch_geometric.datasets import TUDataset

from freshbatch import DataError, DenseGraphDataModule, DensePaddingCollater
from tests.graphs.test_transforms import molecules

RECIPE = {"float_pad": 1e-8, "int_pad": -1, "oversize": "cut", "adj": False}


def typed(papers):
    graph = HeteroData()
    graph["paper"].x, graph["author"].x = torch.ones(papers, 3), torch.ones(2, 1)
    graph["author", "writes", "paper"].edge_index = torch.tensor([[0, 1], [0, papers - 1]])
    return graph


def check_recipe(dataset, size):
    collater = DensePaddingCollater(dataset, ["x"], ["pos"], size, **RECIPE)
    with pytest.warns(UserWarning, match="are cut"):
        batch = next(iter(DataLoader(dataset, 32, collate_fn=collater)))
    assert batch.x.shape[:2] == (32, size) == batch.x_batch.shape
    assert ("x" in batch, "adj" in batch, "pos" in batch) == (True, False, False)
    assert (batch.x[~batch.mask_dict["x"]] == 1e-8).all()
    assert (batch.edge_index[~batch.mask_dict["edge_index"]] == -1).all()
    for graph, own in zip(dataset[:32], batch.to_data_list(), strict=True):
        cut = graph.subgraph(torch.arange(min(size, graph.num_nodes)))
        assert all(torch.equal(own[name], cut[name]) for name in ("x", "edge_index", "edge_attr"))


def test_the_recipe():
    check_recipe(molecules(), 6)


def test_the_recipe_on_mutag(real_data, tmp_path):
    shutil.unpack_archive(real_data / "tu" / "MUTAG.zip", tmp_path / "MUTAG")
    (tmp_path / "MUTAG" / "MUTAG").rename(tmp_path / "MUTAG" / "raw")
    check_recipe(TUDataset(tmp_path, "MUTAG"), 20)


def test_the_recipe_on_typed_graphs():
    graphs, writes = [typed(2), typed(5)], ("author", "writes", "paper")
    with pytest.warns(UserWarning, match="are cut"):
        batch = DensePaddingCollater(graphs, None, None, 4, **RECIPE)(graphs)
    assert batch.metadata() == graphs[0].metadata() == (batch.node_types, batch.edge_types)
    assert batch.edge_index_dict[writes].tolist() == [[[0, 1], [0, 1]], [[0, -1], [0, -1]]]
    assert (batch["paper"].x[0, 2:] == 1e-8).all()
    assert {"x", "edge_index"} <= set(batch.keys())
    assert batch.to_dict()["paper"]["x"] is batch["paper"].x


def test_copies_behave_as_a_tensors_do():
    batch = DensePaddingCollater()(molecules(3))
    batch.x = batch.x.requires_grad_()
    assert not batch.detach().x.requires_grad
    assert batch.cpu().adj is batch.to_dict()["adj"]
    copy = batch.clone()
    copy.adj.zero_(), copy.mask_dict["x"].zero_()
    assert batch.adj.any()
    assert batch.mask_dict["x"].any()


@pytest.mark.parametrize("name", ["x", "pos", "edge_index", "edge_attr", "adj", "y", "node_mask"])
def test_a_write_to_a_mask_changes_one_cell(name):
    def masks(batch):
        return batch.mask_dict | {"node_mask": batch.node_mask, "edge_mask": batch.edge_mask}

    def loaded():
        return list(DenseGraphDataModule(molecules(), batch_size=8).train_dataloader())

    batches, written = loaded(), loaded()
    mask = written[0].node_mask if name == "node_mask" else written[0].mask_dict[name]
    mask[(0,) * mask.ndim] = False
    pairs = zip(map(masks, batches), map(masks, written), strict=True)
    assert sum(int((old[key] != new[key]).sum()) for old, new in pairs for key in old) == 1


def test_an_adjacency_that_is_too_large_is_refused_only_if_it_is_read():
    graphs = [{"x": torch.ones(100_000, 1), "edge_index": [[0], [1]]}] * 2
    batch = DensePaddingCollater()(graphs)
    assert batch.x.shape == (2, 100_000, 1)
    with pytest.raises(DataError, match="max_batch_bytes"):
        _ = batch.adj
