"""Every form of one graph gives the same batches, and predictions in the source's ids."""

import gzip

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import scipy.sparse
import torch

from freshbatch import DataError, NeighborDataModule, Prediction
from tests.contract.cases import equal, one_pass
from tests.contract.file_sources import written
from tests.graphs.large_graphs import messages_of, pairs_of, typed_graph, weighted_graph

GRAPH = {name: weighted_graph()[name] for name in ("edge_index", "x", "y")}
PARTS = {"train": np.arange(30), "val": np.arange(30, 40), "test": np.arange(40, 50)}
INDICES = {f"{name}_index": own for name, own in PARTS.items()}
MASKS = {f"{name}_mask": np.isin(np.arange(50), own) for name, own in PARTS.items()}


def batches(source, **options):
    datamodule = NeighborDataModule(source, (3, 2), batch_size=16, **options)
    return [
        [[b.n_id, b.e_id, b.edge_index, b.x, b.y] for b in getattr(datamodule, f"{s}_dataloader")()]
        for s in PARTS
    ]


def write_ogb(folder, files):
    for name, array in files.items():
        (path := folder / f"{name}.csv.gz").parent.mkdir(parents=True, exist_ok=True)
        text = (
            array
            if isinstance(array, str)
            else pd.DataFrame(array).to_csv(header=False, index=False)
        )
        path.write_bytes(gzip.compress(text.encode()))
    return folder


OGB = {
    "raw/edge": GRAPH["edge_index"].T,
    "raw/num-node-list": [50],
    "raw/num-edge-list": [400],
    "raw/node-feat": GRAPH["x"],
    "raw/node-label": GRAPH["y"],
    "raw/node_year": np.arange(50),
    **{f"split/time/{name.replace('val', 'valid')}": own for name, own in PARTS.items()},
}


def test_all_forms_of_a_graph_give_the_same_batches(tmp_path):
    expected = batches(GRAPH | INDICES)
    np.savez(tmp_path / "a.npz", **GRAPH | MASKS)
    other_names = {"edges": GRAPH["edge_index"].T, "node_labels": GRAPH["y"]}
    other_names |= {"node_features": scipy.sparse.csr_array(GRAPH["x"].astype(float))}
    other_names |= {"idx_train": PARTS["train"], "valid_idx": PARTS["val"], "test": PARTS["test"]}
    for source in (GRAPH | MASKS, tmp_path / "a.npz", other_names):
        assert equal(batches(source), expected)
    assert equal(batches(GRAPH, seeds=PARTS), expected)
    for ogb in (write_ogb(tmp_path / "ogb", OGB), tmp_path / "ogb" / "raw"):
        assert equal(batches(ogb, undirected=False), expected)
    data = pytest.importorskip("torch_geometric.data").Data
    graph = data(**{name: torch.tensor(own) for name, own in (GRAPH | MASKS).items()})
    assert equal(batches(graph), expected)
    assert equal(batches([graph]), expected)


def test_ogbs_edges_pass_messages_both_ways_and_its_extra_files_are_attributes(tmp_path):
    options = {"time_attr": "node_year", "seeds": {"train": [49]}}
    (batch,) = NeighborDataModule(write_ogb(tmp_path, OGB), [-1], **options).train_dataloader()
    edges = pairs_of(GRAPH["edge_index"]) | pairs_of(GRAPH["edge_index"][::-1])
    assert messages_of(batch) == {pair for pair in edges if pair[1] == 49}


def test_ogbs_typed_and_binary_layouts(tmp_path):
    graph = typed_graph()
    typed = {
        "raw/num-node-dict": "paper,author,subject\n40,30,4\n",
        "raw/node-feat/paper/node-feat": graph["paper_x"],
        "raw/node-label/paper/node-label": graph["paper_y"],
        "raw/relations/paper___to___author/edge": graph["paper_author"].T,
        "raw/relations/paper___to___subject/edge": graph["paper_subject"].T,
        "split/time/paper/train": np.arange(9),
    }
    sources = write_ogb(tmp_path / "typed", typed), graph | {"train_index": np.arange(9)}
    assert equal(*(one_pass(NeighborDataModule(own).train_dataloader()) for own in sources))
    folder = write_ogb(tmp_path / "binary", {k: v for k, v in OGB.items() if "split" in k})
    (folder / "raw").mkdir()
    counts = {"num_nodes_list": [50], "num_edges_list": [400]}
    np.savez(
        folder / "raw/data.npz", edge_index=GRAPH["edge_index"], node_feat=GRAPH["x"], **counts
    )
    np.savez(folder / "raw/node-label.npz", node_label=GRAPH["y"][:, None].astype(np.float32))
    assert equal(batches(folder, undirected=False), batches(GRAPH | INDICES))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"raw/num-edge-list": [401]}, "has 400 of 401 edges"),
        ({"raw/num-node-list": [25, 25]}, "datamodule=graph"),
        ({"raw/node-feat": GRAPH["x"][1:]}, "49 lines, but there are 50 nodes"),
        ({"split/time/test": [50]}, "line 1: 50 is outside 0 to 49"),
        ({"split/other/train": [1]}, "Keep one"),
    ],
)
def test_a_faulty_ogb_folder_is_refused(tmp_path, change, message):
    with pytest.raises(DataError, match=message):
        NeighborDataModule(write_ogb(tmp_path, OGB | change)).setup()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (GRAPH | {"edge_index": GRAPH["edge_index"].T}, "Transpose"),
        (GRAPH | {"x": GRAPH["x"][:10]}, "only 10 such nodes"),
        (GRAPH | {"y": GRAPH["y"][:10]}, r"y has the shape \[10\]"),
        (GRAPH | {"train_index": [50]}, "outside 0 to 49"),
        (GRAPH | {"train_mask": [True]}, "mask of shape"),
        (GRAPH | {"edge_index": [[-1], [0]]}, "not a whole number from 0"),
        ({"x": GRAPH["x"]}, "no edge_index"),
        (typed_graph() | {"year": np.arange(40)}, "belongs to none of the types"),
        (np.ones((2, 5)), "Give one graph"),
    ],
)
def test_faulty_arrays_are_refused(source, message):
    with pytest.raises(DataError, match=message):
        NeighborDataModule(source).setup()


def test_split_seed_chooses_among_several_masks():
    masks = {"train_mask": np.eye(50, 3, dtype=bool)}
    datamodule = NeighborDataModule(GRAPH | masks, split_seed=2)
    assert datamodule.split_indices["train"].tolist() == [2]
    assert "has 3 splits" in datamodule.summary()


def test_only_labelled_nodes_are_split_and_each_class_keeps_its_share():
    y = np.where(np.arange(50) < 40, np.arange(50) % 2, -1)
    splits = NeighborDataModule(GRAPH | {"y": y}, val_size=0.2).split_indices
    counts = {name: np.bincount(y[own]).tolist() for name, own in splits.items()}
    assert counts == {"train": [14, 14], "val": [4, 4], "test": [2, 2]}


EDGES = pd.DataFrame(
    {
        "from": ["ann", "bob", "cy", "dee"],
        "to": ["bob", "cy", "dee", "eve"],
        "strength": [1.0, 2.0, 0.0, 4.0],
        "since": ["2020-01-01", "2021-01-01", "2019-01-01", "2022-01-01"],
    }
)
NODES = pd.DataFrame(
    {
        "id": ["cy", "ann", "bob", "dee", "zed"],
        "age": [30, 10, 20, 40, 50],
        "town": ["Rome", "Oslo", "Oslo", "Rome", "Rome"],
        "Label": ["spam", "ham", "ham", None, "spam"],
        "split": ["train", "train", "Valid", None, "test"],
    }
)


def test_tables_have_the_users_ids_and_labels(tmp_path):
    options = {"weight_attr": "strength", "predict_seeds": ["eve", "ann", "eve"], "shuffle": False}
    datamodule = NeighborDataModule({"edges": EDGES, "nodes": NODES}, [-1], **options)
    ids, (batch,) = datamodule.node_ids, datamodule.train_dataloader()
    assert {name: ids[own].tolist() for name, own in datamodule.split_indices.items()} == {
        "train": ["cy", "ann"],
        "val": ["bob"],
        "test": ["zed"],
    }
    assert pairs_of(ids[batch.n_id[batch.edge_index]].astype(str)) == {
        ("bob", "cy"),
        ("bob", "ann"),
    }
    assert (datamodule.class_labels, batch.y.tolist()) == (["ham", "spam"], [1, 0, 0])
    np.testing.assert_allclose(batch.x, [[0, 0, 1], [-(2**0.5), 1, 0], [-(0.5**0.5), 1, 0]], 1e-6)
    assert "no features or label: 1, such as 'eve'" in datamodule.summary()

    (asked,) = datamodule.predict_dataloader()
    assert ids[asked.n_id[: asked.batch_size]].tolist() == ["eve", "ann"]
    datamodule.write_predictions([Prediction(torch.tensor([1, 0]))], tmp_path / "a.parquet")
    table = pyarrow.parquet.read_table(tmp_path / "a.parquet").to_pydict()
    assert table == {"node": ["eve", "ann"], "prediction": ["spam", "ham"]}


def test_a_tables_dates_are_times():
    source = {"edges": EDGES, "train": pd.DataFrame({"from": ["cy"], "to": ["bob"]})}
    datamodule = NeighborDataModule(source, [-1], task="link", time_attr="since", num_negatives=0)
    (batch,) = datamodule.train_dataloader()
    found = pairs_of(datamodule.node_ids[batch.n_id[batch.edge_index]].astype(str))
    assert found == {("ann", "bob"), ("dee", "cy")}


def test_typed_tables_and_a_column_of_relations():
    buys = pd.DataFrame({"buyer": ["ann", "bob"], "sku": ["1", "ann"]})
    source = {"edges": {"user:buys:item": buys}, "nodes": {"user": NODES}}
    datamodule = NeighborDataModule(source, predict_seeds="all")
    assert datamodule.num_nodes == {"user": 5, "item": 2}
    assert datamodule.num_features == {"user": 3, "item": 0}
    assert datamodule.edge_types == [("user", "buys", "item"), ("item", "rev_buys", "user")]
    assert next(iter(datamodule.predict_dataloader())).batch_size == 5
    related = EDGES[["from", "to"]].assign(relation=["likes", "likes", "pays", "pays"])
    kinds = NeighborDataModule({"edges": related, "nodes": NODES}).edge_types
    assert kinds == [("node", "pays", "node"), ("node", "likes", "node")]


def test_files_with_no_header_as_coras_are(tmp_path):
    (tmp_path / "toy.cites").write_text("31\t7\n7\t90\n90\t31\n")
    (tmp_path / "toy.content").write_text("31\t0\t1\tAI\n7\t1\t0\tDB\n90\t1\t1\tAI\n")
    datamodule = NeighborDataModule(tmp_path, split="none")
    assert (datamodule.num_features, datamodule.class_labels) == (2, ["AI", "DB"])


def test_ids_keeps_the_classes_and_the_features_of_an_earlier_graph(tmp_path):
    earlier = written("neighbor", tmp_path)(tmp_path, shuffle=False)
    nodes = pd.DataFrame({"id": ["n1", "new"], "size": 0.25, "colour": "b", "label": ["y", "a"]})
    edges = pd.DataFrame({"source": ["n1"], "target": ["new"]})
    later = NeighborDataModule(
        {"edges": edges, "nodes": nodes}, ids=earlier, seeds={"train": ["n1"]}
    )
    assert later.class_labels == ["x", "y", "a"]
    (old,), (new,) = earlier.train_dataloader(), later.train_dataloader()
    assert torch.equal(new.x[0], old.x[1])
