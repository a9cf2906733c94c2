import zipfile

import pytest
import torch
from torch_geometric.data import InMemoryDataset
from torch_geometric.io import read_tu_data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import to_dense_adj, to_dense_batch

from freshbatch import DataError, DenseGraphDataModule
from tests.graphs.helpers import assert_same, batches, module, packed
from tests.helpers import serve

FILES = {
    "A": "2, 1\n1, 2\n1, 2\n3, 4\n",
    "graph_indicator": "1\n1\n2\n2\n2\n",
    "graph_labels": "1\n-1\n",
    "node_labels": "1, 0\n2, 0\n3, 1\n1, 1\n1, 0\n",
    "node_attributes": " 0.5\n 1.5\n 2.5\n 3.5\n 4.5\n",
    "edge_labels": "0\n1\n1\n0\n",
}


def write(folder, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    for role, text in (FILES | changes).items():
        if text is not None:
            (folder / f"TOY_{role}.txt").write_bytes(text if type(text) is bytes else text.encode())
    return folder


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        for role, text in FILES.items():
            archive.writestr(f"TOY//TOY_{role}.txt", text)
    return path


def test_labels_widths_and_repeated_edges(tmp_path):
    dm = module(write(tmp_path))
    (batch,) = batches(dm)
    assert (batch.y.tolist(), dm.class_labels, dm.num_features) == ([1, 0], [[-1, 1]], 6)
    assert batch.x[1].tolist() == [[2.5, 0, 0, 1, 0, 1], [3.5, 1, 0, 0, 0, 1], [4.5, 1, 0, 0, 1, 0]]
    assert batch.adj[0].tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert batch.edge_attr[0].tolist() == [[0, 1], [1, 0]]
    assert "merged into their first: 1" in dm.summary()
    assert module(tmp_path, use_attributes=False).num_features == 5


@pytest.mark.parametrize(
    ("changes", "y"),
    [
        ({"graph_labels": "2\n1\n"}, [1, 0]),
        ({"graph_labels": "1, 7\n-1, 9\n"}, [[1, 0], [0, 1]]),
        ({"graph_labels": "5\nnan\n3\n"}, [1, -1, 0]),  # the last graph has no nodes
        ({"graph_labels": None, "graph_attributes": "0.5\n2\n"}, [0.5, 2]),
    ],
)
def test_targets(tmp_path, changes, y):
    assert_same(packed(write(tmp_path, **changes))[0].y, torch.tensor(y))


def test_attributes_that_are_not_finite_are_counted(tmp_path):
    summary = module(write(tmp_path, node_attributes="1\nnan\n2\ninf\n3\n")).summary()
    assert "NaN or infinite, kept as they are: 2" in summary


def test_unsorted_nodes_no_edges_and_no_features(tmp_path):
    write(tmp_path / "a", graph_indicator="2\n1\n2\n1\n1\n", A="5, 2\n", edge_labels=None)
    (batch,) = packed(tmp_path / "a")
    assert batch[0].x[:, 0].tolist() == [1.5, 3.5, 4.5]
    assert batch[0].edge_index.tolist() == [[2], [0]]
    write(tmp_path / "b", A="", edge_labels=None, node_labels=None, node_attributes=None)
    assert packed(tmp_path / "b")[0].x[..., 0].tolist() == [[1, 1, 0], [1, 1, 1]]
    assert "No graph has an edge" in module(tmp_path / "b").summary()


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace(", ", "\t") + "\n  \n",
        lambda text: text.replace(", ", ";").replace("\n", ";\n"),
        lambda text: text.replace(",", "").rstrip(),
        lambda text: text.replace(", ", ",\t"),
    ],
)
def test_other_spellings(tmp_path, respell):
    other = write(tmp_path / "other", **{role: respell(text) for role, text in FILES.items()})
    assert_same(packed(other), packed(write(tmp_path / "plain")))


def test_zips_nested_folders_and_single_files(tmp_path):
    expected = packed(write(tmp_path / "TOY" / "raw"))
    for source in (write_zip(tmp_path / "a.zip"), tmp_path / "TOY", tmp_path / "TOY/raw/TOY_A.txt"):
        assert_same(packed(str(source)), expected)


def test_a_folder_of_splits_shares_one_encoding(tmp_path):
    write(tmp_path / "train")
    write(tmp_path / "test", graph_labels="1\n1\n", node_labels="3, 1\n" * 5)
    (batch,) = DenseGraphDataModule(tmp_path).test_dataloader()
    assert (batch.y.tolist(), batch.x[0, 0].tolist()) == ([1, 1], [0.5, 0, 0, 1, 0, 1])


def test_a_name_is_downloaded_once(tmp_path, monkeypatch):
    write_zip(tmp_path / "TOY.zip")
    with serve(tmp_path) as (address, requests):
        monkeypatch.setattr("freshbatch.graphs.read.TU_ADDRESS", address)
        assert [module("TOY").num_classes for _ in range(2)] == [2, 2]
        assert requests == ["/TOY.zip"]
        with pytest.raises(DataError, match=r"no folder 'TYPO'.*404"):
            module("TYPO").setup()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": None}, "no TU data set"),
        ({"graph_indicator": None}, "needs TOY_graph_indicator.txt"),
        ({"A": "1, 2\n\n2, 3\n"}, "line 3: the edge joins graphs 1 and 2"),
        ({"A": "1, 6\n"}, "line 1: there is no node 6"),
        ({"A": "0, 1\n"}, "numbers nodes from 1"),
        ({"A": "from, to\n1, 2\n"}, "line 1: 'from, to'"),
        ({"A": "1, 2\n1\n"}, "line 2: '1' is not 2 number"),
        ({"A": "1, 2, 1\n"}, "3 numbers a line"),
        ({"A": "1.5, 2\n"}, "1.5 is not a whole number"),
        ({"graph_labels": "1\n"}, "has 1 lines, but there are 2 graphs"),
        ({"node_labels": "1\n"}, "has 1 lines, but there are 5 nodes"),
        ({"node_attributes": "0,5;1\n" * 5}, "a point as the decimal mark"),
    ],
)
def test_bad_files(tmp_path, changes, message):
    with pytest.raises(DataError, match=message):
        module(write(tmp_path, **changes)).setup()


@pytest.mark.parametrize(("name", "size"), [("MUTAG", 188), ("PROTEINS", 1113), ("ENZYMES", 600)])
def test_real_data_equals_pyg(real_data, tmp_path, name, size):
    path = real_data / "tu" / f"{name}.zip"
    with zipfile.ZipFile(path) as archive:
        archive.extractall(tmp_path)
    theirs = InMemoryDataset()
    theirs.data, theirs.slices, _ = read_tu_data(str(tmp_path / name), name)
    assert len(theirs) == size
    for ours, sparse in zip(packed(path, 16), DataLoader(theirs, 16), strict=True):
        x, mask = to_dense_batch(sparse.x, sparse.batch)
        adj = to_dense_adj(sparse.edge_index, sparse.batch)
        assert all(map(torch.equal, (ours.x, ours.node_mask, ours.adj), (x, mask, adj)))
        back = ours.to_sparse_batch()
        for key in ("edge_index", "edge_attr", "y"):
            assert_same(getattr(back, key), getattr(sparse, key))


def test_more_labels_than_the_indicator_has_graphs_are_reported(tmp_path):
    files = {"A": "1, 2", "graph_indicator": "1\n1\n2", "graph_labels": "1\n2\n1"}
    for role, text in files.items():
        (tmp_path / f"T_{role}.txt").write_text(text)
    assert "no nodes, kept: 1 (the first is graph 2)" in module(tmp_path).summary()
