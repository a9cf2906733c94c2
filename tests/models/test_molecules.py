"""OGB's graph folders, and what the dense models make of categories, bonds and missing labels."""

import numpy as np
import pytest
import torch

from freshbatch import DataError, DenseGraphDataModule, RandomWalkEncoding
from freshbatch.models import DenseGCN, DenseGIN, GraphTransformer
from tests.graphs.test_neighbor_sources import write_ogb
from tests.helpers import quiet_trainer, run_cli

MODELS = [DenseGIN, DenseGCN, GraphTransformer]
SIZES = "num_categories", "num_edge_features", "num_edge_categories", "num_walk_steps"


def ogb_files(count=240):
    """Synthetic chains. One task is told by the first bond, one by the first atom, one is all 0."""
    random = np.random.default_rng(0)
    sizes = random.integers(2, 5, count)
    bond, atom = random.integers(2, size=(2, count))
    labels = np.stack([bond, atom, 0 * atom], 1).astype(float)
    labels[random.random(labels.shape) < 0.2] = np.nan
    parts = np.split(np.arange(count), [count * 2 // 3, count * 5 // 6])
    return {
        "raw/edge": [(n, n + 1) for size in sizes for n in range(size - 1)],
        "raw/edge-feat": [
            (b * (n == 0), 1) for b, s in zip(bond, sizes, strict=True) for n in range(s - 1)
        ],
        "raw/node-feat": [
            (5 + a * (n == 0), 0) for a, s in zip(atom, sizes, strict=True) for n in range(s)
        ],
        "raw/num-node-list": sizes,
        "raw/num-edge-list": sizes - 1,
        "raw/graph-label": labels,
        **{
            f"split/scaffold/{n}": p for n, p in zip(("train", "valid", "test"), parts, strict=True)
        },
    }


@pytest.fixture
def folder(tmp_path):
    return write_ogb(tmp_path / "ogbg_molchain", ogb_files())


def built(kind, dm):
    torch.manual_seed(0)
    return kind(
        dm.num_features, dm.num_classes, dm.num_targets, **{n: getattr(dm, n) for n in SIZES}
    )


def test_a_folder_keeps_its_split_and_has_each_bond_both_ways(folder):
    datamodule, files = DenseGraphDataModule(folder, shuffle=False, batch_size=160), ogb_files()
    (batch,) = datamodule.train_dataloader()
    assert datamodule.split_indices["val"].tolist() == list(range(160, 200))
    assert (datamodule.num_binary_tasks, datamodule.num_edge_features) == (3, 2)
    assert (batch.x.dtype, batch.edge_attr.dtype) == (torch.int64, torch.int64)
    assert torch.equal(batch.adj, batch.adj.mT)
    assert batch.edge_mask.sum(1).tolist() == (2 * files["raw/num-edge-list"][:160]).tolist()
    np.testing.assert_array_equal(batch.y, files["raw/graph-label"][:160])


@pytest.mark.parametrize("line_end", [",\n", "\n\n"])
@pytest.mark.parametrize("name", ["raw/node-feat", "raw/graph-label"])
def test_trailing_separators_and_empty_lines_change_nothing(folder, tmp_path, name, line_end):
    files = ogb_files()
    lines = (",".join(map(str, row)).replace("nan", "") for row in files[name])
    saved = write_ogb(tmp_path / "saved", files | {name: "".join(own + line_end for own in lines)})
    batch, clean = (next(iter(DenseGraphDataModule(f).val_dataloader())) for f in (saved, folder))
    torch.testing.assert_close((batch.x, batch.y), (clean.x, clean.y), equal_nan=True)


@pytest.mark.parametrize("name", ["raw/edge", "raw/node-feat", "raw/graph-label", "raw/edge-feat"])
def test_a_file_that_is_short_is_refused(tmp_path, name):
    files = ogb_files()
    with pytest.raises(DataError, match=r"\d"):
        DenseGraphDataModule(write_ogb(tmp_path, files | {name: files[name][:-1]})).setup("fit")


@pytest.mark.parametrize("kind", MODELS)
def test_atoms_and_bonds_are_learned_with_labels_missing(folder, kind):
    datamodule = DenseGraphDataModule(folder, batch_size=16)
    model, trainer = built(kind, datamodule), quiet_trainer(max_epochs=15)
    trainer.fit(model, datamodule)
    assert trainer.test(model, datamodule, verbose=False)[0]["test/roc_auc"] > 0.95


# By their definitions, because torchmetrics takes a sigmoid, which makes close scores tie.
def roc_auc(scores, labels):
    margins = scores[labels == 1, None] - scores[labels == 0]
    return (margins.sign().double().mean() + 1) / 2


def average_precision(scores, labels):
    return np.mean([labels[scores >= own].double().mean() for own in scores[labels == 1]])


def test_metrics_are_means_over_the_tasks_that_have_both_classes(folder):
    datamodule = DenseGraphDataModule(folder, eval_batch_size=7)
    model = built(DenseGIN, datamodule)
    (found,) = quiet_trainer().test(model, datamodule, verbose=False)
    batches = list(datamodule.test_dataloader())
    out, y = (
        torch.cat([model.eval()(b) for b in batches]).detach(),
        torch.cat([b.y for b in batches]),
    )
    for name, score in {"roc_auc": roc_auc, "ap": average_precision}.items():
        each = [
            score(out[known, at], y[known, at].long())
            for at in (0, 1)
            for known in [~y[:, at].isnan()]
        ]
        assert found[f"test/{name}"] == pytest.approx(np.mean(each), abs=1e-6)


@pytest.mark.parametrize("kind", MODELS)
def test_no_output_depends_on_the_padding(folder, kind):
    def outputs(**options):
        datamodule = DenseGraphDataModule(folder, transform=RandomWalkEncoding(4), **options)
        return built(kind, datamodule)(next(iter(datamodule.train_dataloader())))

    padded = outputs(max_nodes=9, max_edges=11, int_pad=-1, adj=False)
    torch.testing.assert_close(padded, outputs(), atol=1e-4, rtol=1e-4)


def test_the_command_monitors_roc_auc_and_its_checkpoint_knows_the_task(folder, tmp_path):
    source = f"datamodule.source={folder}"
    run_cli(tmp_path / "run", "datamodule=graph", source, "trainer.max_epochs=1", "plots=false")
    model = DenseGIN.load_from_checkpoint(tmp_path / "run" / "checkpoints" / "best.ckpt")
    assert (model.monitor, model.num_edge_features) == ("val/roc_auc", 2)


def test_large_graphs_need_no_matrix_unless_the_model_attends():
    edges = torch.stack([torch.arange(59_999), torch.arange(1, 60_000)])
    graphs = [{"x": torch.ones(60_000, 1), "edge_index": edges, "y": n} for n in (0, 1)]
    (batch,) = DenseGraphDataModule(graphs, adj=False, split="none").train_dataloader()
    assert DenseGIN(1, 2, dim=4)(batch).shape == (2, 2)
    with pytest.raises(DataError, match="The attention of 2 graphs"):
        GraphTransformer(1, 2, dim=4)(batch)


@pytest.mark.parametrize("kind", [DenseGIN, DenseGCN])
def test_a_list_of_edges_gives_what_the_matrix_does(kind, monkeypatch):
    graphs = [{"x": torch.rand(n, 2), "edge_index": [[0, 0, 1], [1, 1, n - 1]]} for n in (2, 5)]
    (batch,) = DenseGraphDataModule(graphs, adj=False, split="none").train_dataloader()
    expected = (model := kind(2, 3))(batch)
    monkeypatch.setattr("freshbatch.models.graphs.dense_edges._MOST_DENSE_NODES", 0)
    torch.testing.assert_close(model(batch), expected, atol=1e-4, rtol=1e-4)
