"""GraphSAGE and GCN compute on a neighbourhood what they would on the whole graph, and learn."""

import csv

import numpy as np
import pytest
import torch

from freshbatch import DataError, NeighborDataModule
from freshbatch.graphs.neighbors.synthetic import synthetic_graph
from freshbatch.models import GCN, GraphSAGE
from tests.contract.file_sources import written
from tests.graphs.large_graphs import typed_graph, weighted_graph
from tests.helpers import quiet_trainer, run_cli

SIZES = "num_targets", "num_binary_tasks", "num_nodes", "edge_types", "num_layers", "num_seeds"


def built(kind, dm, **options):
    torch.manual_seed(0)
    sizes = {name: getattr(dm, name) for name in SIZES}
    return kind(dm.num_features, dm.num_classes, **sizes, **options)


@pytest.mark.parametrize("kind", [GraphSAGE, GCN])
@pytest.mark.parametrize("hops", [1, 3])
@pytest.mark.parametrize("has_x", [True, False])
def test_all_neighbours_give_the_whole_graphs_outputs(kind, hops, has_x):
    graph = weighted_graph(200, 500)
    x = torch.tensor(graph["x"]) if has_x else None
    datamodule = NeighborDataModule(graph | {"x": x}, [1] * hops, eval_fanouts=-1, batch_size=3)
    model = built(kind, datamodule, dim=2).eval()
    whole = model(x, torch.tensor(graph["edge_index"]))
    for batch in datamodule.val_dataloader():
        torch.testing.assert_close(model(batch), whole[batch.n_id[: batch.batch_size]])


def test_so_do_those_of_a_typed_graph():
    graph = typed_graph()
    datamodule = NeighborDataModule(graph, (-1, -1), batch_size=3)
    edges = {
        ("paper", "to", end): torch.tensor(graph[f"paper_{end}"]) for end in ("author", "subject")
    }
    edges |= {(end, "rev_to", "paper"): own.flip(0) for (*_, end), own in edges.items()}
    model = built(GraphSAGE, datamodule).eval()
    whole = model({"paper": torch.tensor(graph["paper_x"])}, edges)["paper"]
    for batch in datamodule.val_dataloader():
        torch.testing.assert_close(
            model(batch)["paper"], whole[batch["paper"].n_id[: batch.batch_size]]
        )
    with pytest.raises(DataError, match="model=sage"):
        built(GCN, datamodule)


def test_gcn_is_pygs():
    pyg = pytest.importorskip("torch_geometric.nn")
    graph = synthetic_graph(60)
    x, edge_index = torch.tensor(graph["x"]), torch.tensor(graph["edge_index"])
    ours, theirs = GCN(16, 5, num_layers=1), pyg.GCNConv(16, 5)
    theirs.lin.weight = ours.layers[0].linear.weight
    torch.testing.assert_close(ours.eval()(x, edge_index), theirs(x, edge_index))


def scores(source, kind=GraphSAGE, epochs=6, **options):
    datamodule = NeighborDataModule(source, (5, 5), batch_size=128, **options)
    model, trainer = built(kind, datamodule), quiet_trainer(max_epochs=epochs, limit_val_batches=0)
    trainer.fit(model, datamodule)
    return model.monitor, trainer.test(model, datamodule, verbose=False)[0]


GRAPH = synthetic_graph(1000)


@pytest.mark.parametrize("kind", [GraphSAGE, GCN])
def test_the_neighbours_are_learned_from_whatever_the_features_unit(kind):
    monitor, found = scores(GRAPH | {"x": 1000 * GRAPH["x"] + 5000}, kind)
    assert monitor == "val/accuracy"
    assert found["test/accuracy"] > 0.85  # a node's own features give about 0.6


def test_links_are_learned_with_no_features():
    edges = GRAPH["edge_index"]
    within_classes = edges[:, np.equal(*GRAPH["y"][edges])]
    monitor, found = scores({"edge_index": within_classes}, task="link", epochs=8)
    assert monitor == "val/auc"
    assert found["test/auc"] > 0.8  # knowing each node's class would give 0.9


def test_binary_tasks_with_gaps_and_regression():
    labels = np.eye(5, dtype=np.float32)[GRAPH["y"]]
    labels[::3, 0] = np.nan
    monitor, found = scores(GRAPH | {"y": labels})
    assert (monitor, found["test/roc_auc"] > 0.9) == ("val/roc_auc", True)
    monitor, found = scores(GRAPH | {"y": GRAPH["y"] / 2})
    assert (monitor, found["test/rmse"] < 0.5) == ("val/rmse", True)  # the mean gives 0.71


def test_the_command_predicts_for_any_nodes_from_a_checkpoint(tmp_path):
    written("neighbor", data := tmp_path / "data")
    common = "datamodule=neighbor", f"datamodule.source={data}", "trainer.max_epochs=2"
    everyone = "datamodule.predict_seeds=all", f"predictions={tmp_path}/all.csv"
    assert "val/accuracy" in run_cli(tmp_path / "fit", *common, *everyone)
    again = "fit=false", f"ckpt_path={tmp_path}/fit/checkpoints/best.ckpt"
    run_cli(
        tmp_path / "ask", *again, "datamodule.predict_seeds=[n7]", f"predictions={tmp_path}/a.csv"
    )
    every, (one,) = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines()))
        for name in ("all.csv", "a.csv")
    )
    assert [row["node"] for row in every] == [f"n{n}" for n in range(20)]
    assert one["prediction"] == every[7]["prediction"] in ("x", "y")
    assert float(one["score"]) == pytest.approx(float(every[7]["score"]), abs=1e-5)


@pytest.mark.parametrize(("name", "least"), [("cora", 0.80), ("acm", 0.84)])
def test_the_default_command_on_real_graphs(tmp_path, real_data, name, least):
    source = f"datamodule.source={real_data}/{name}.npz"
    assert run_cli(tmp_path, "datamodule=neighbor", source, "plots=false")["test/accuracy"] >= least
