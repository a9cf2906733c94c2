"""Reverses, times and labels of one large graph mean what their user takes them to mean."""

import numpy as np
import pandas as pd
import pytest
import torch

from freshbatch import ItemSet, NeighborDataModule
from tests.cli.helpers import QUICK, read_csv
from tests.graphs.large_graphs import weighted_graph
from tests.helpers import run_cli

RING = pd.DataFrame({"source": range(40), "target": [*range(1, 40), 0]})
NODES = pd.DataFrame({"id": range(40), "size": np.linspace(0, 1, 40), "label": ["a", "b"] * 20})


def first_batch(source, fanouts=(-1,), **options):
    return next(iter(NeighborDataModule(source, fanouts, **options).train_dataloader()))


def test_a_type_that_mirrors_some_edges_is_not_their_reverse():
    edges = {"user__buys__item": [[0, 1, 2], [0, 0, 1]], "item__returned_by__user": [[0], [1]]}
    datamodule = NeighborDataModule(edges, seeds={"train": {"user": [0]}})
    assert ("item", "rev_buys", "user") in datamodule.edge_types
    assert next(iter(datamodule.train_dataloader()))["item"].n_id.tolist() == [0]


def test_a_later_reply_does_not_change_an_earlier_neighbourhood():
    graph = {"edge_index": [[0, 2, 1], [1, 0, 0]], "edge_time": [1, 2, 10], "num_nodes": 4}
    seeds = ItemSet((torch.tensor([0]), torch.tensor([5])), names=("seeds", "time"))
    batch = first_batch(graph, time_attr="edge_time", undirected=True, seeds={"train": seeds})
    assert sorted(batch.n_id.tolist()) == [0, 1, 2]


def test_degrees_do_not_give_away_links():
    assert first_batch(RING, task="link").in_degrees() is None


def test_an_item_sets_labels_are_not_decoded_by_the_tables_classes():
    labels = torch.arange(40) % 3 + 1
    seeds = {"train": ItemSet((torch.arange(40), labels), names=("seeds", "labels"))}
    source = {"edges": RING, "nodes": NODES.assign(label=labels.numpy())}
    assert NeighborDataModule(source, seeds=seeds).class_labels == [0, 1, 2, 3]


def test_a_coordinate_is_no_label_and_true_is_the_positive_class():
    nodes = NODES.assign(y=np.linspace(3, 4, 40), label=[True, False] * 20)
    datamodule = NeighborDataModule({"edges": RING, "nodes": nodes})
    assert [str(label).lower() for label in datamodule.class_labels] == ["false", "true"]
    assert "label_column chooses another" in datamodule.summary()


def test_columns_of_masks_are_the_split():
    nodes = NODES.assign(train_mask=NODES.id < 30, Test_Mask=(NODES.id >= 30).astype(int))
    datamodule = NeighborDataModule({"edges": RING, "nodes": nodes})
    assert datamodule.num_features == 1
    assert datamodule.split_indices["test"].tolist() == list(range(30, 40))


def test_a_mask_may_hold_integers():
    datamodule = NeighborDataModule(weighted_graph(), predict_seeds=np.arange(50) % 2)
    assert sum(batch.batch_size for batch in datamodule.predict_dataloader()) == 25


@pytest.mark.parametrize("is_table", [True, False])
def test_every_pair_to_score_is_scored(is_table):
    pairs = pd.DataFrame({"source": [0, 1, 2], "target": [5, 6, 7], "label": [1, 0, 0]})
    rows = torch.tensor(pairs.to_numpy())
    given = pairs if is_table else ItemSet((rows[:, :2], rows[:, 2]), names=("seeds", "labels"))
    datamodule = NeighborDataModule(RING, task="link", predict_seeds=given)
    assert sum(batch.batch_size for batch in datamodule.predict_dataloader()) == 3


def test_held_out_links_keep_the_times_of_their_table():
    test = pd.DataFrame({"source": [0], "target": [20], "time": [1010]})
    options = {"task": "link", "time_attr": "time", "seeds": {"test": test}}
    datamodule = NeighborDataModule(RING.assign(time=range(1000, 1040)), (-1,), **options)
    (batch,) = datamodule.test_dataloader()
    assert 0 in batch.e_id
    assert batch.e_id.max() <= 10


def test_weights_of_as_many_edges_as_nodes_are_the_edges_in_float32():
    graph = {"edge_index": RING.to_numpy().T, "x": np.ones((40, 2)), "weight": np.ones(40)}
    for source in (graph, RING.assign(weight=0.5)):
        batch = first_batch(source, weight_attr="weight")
        assert (batch.weight.dtype, len(batch.weight)) == (torch.float32, batch.num_edges)


def test_features_that_are_nan_are_reported():
    x = np.full((40, 2), np.nan)
    assert "NaN" in NeighborDataModule({"edge_index": RING.to_numpy().T, "x": x}).summary()


@pytest.mark.parametrize("new", [NODES.drop(columns="label"), NODES.assign(label=None)])
def test_a_checkpoint_predicts_for_nodes_with_no_labels(tmp_path, new):
    for name, table in {"edges": RING, "nodes": NODES, "new": new}.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    source = f"datamodule.source={{edges:{tmp_path}/edges.csv,nodes:{tmp_path}/%s.csv}}"
    fanouts = "datamodule.fanouts={default:[2,2]}"
    run_cli(tmp_path / "a", "datamodule=neighbor", source % "nodes", fanouts, *QUICK)
    asked = f"ckpt_path={tmp_path}/a/checkpoints/best.ckpt", f"predictions={tmp_path}/out.csv"
    run_cli(tmp_path / "b", source % "new", "fit=false", "test=false", *asked)
    rows = read_csv(tmp_path / "out.csv")
    assert len(rows) == 40
    assert {row["prediction"] for row in rows} <= {"a", "b"}
