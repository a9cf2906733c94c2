"""TU labels that are temporal, have gaps, are huge, or are as many as the nodes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from freshbatch import DataError, DenseGraphDataModule
from tests.graphs.helpers import batches, module

CASES = Path(__file__).parent / "cases"


def write(folder, **texts):
    """Three graphs of two nodes and two edges. `texts` have a | between their lines."""
    shutil.copytree(CASES / "long-labels", folder, dirs_exist_ok=True)
    for role, text in texts.items():
        (folder / f"T_{role}.txt").write_text(text.replace("|", "\n"))
    return folder


def encoding(folder, of, labels):
    """Each label's column or class, how many there are, and the summary."""
    datamodule = module(write(folder, **{f"{of}_labels": labels}))
    (batch,) = batches(datamodule)
    if of == "graph":
        return batch.y.tolist(), datamodule.num_classes, datamodule.summary()
    one_hot = (batch.x if of == "node" else batch.edge_attr).flatten(0, 1)
    assert one_hot.sum(1).tolist() == [1] * 6
    return one_hot.argmax(1).tolist(), one_hot.shape[1], datamodule.summary()


def test_temporal_labels():
    datamodule = module(CASES / "temporal-labels")
    (batch,) = batches(datamodule)
    assert (batch.y.tolist(), batch.adj.sum()) == ([0, 1, 0], 6)
    assert batch.x.tolist() == [[[1, 0], [1, 0]], [[0, 1], [1, 0]], [[1, 0], [0, 1]]]
    assert "first label is used. Later pairs, left out: 2." in datamodule.summary()


@pytest.mark.parametrize("of", ["node", "edge", "graph"])
@pytest.mark.parametrize("mark", [", ", "\t", " ", ";"])
def test_any_file_of_labels_may_be_temporal(tmp_path, of, mark):
    lines = [f"0,{2**60 + 1},2.5,7,9,8", f"1700000000,{2**60}", f"3,{2**60 + 1},3,0"]
    copies = 1 if of == "graph" else 2
    codes, width, summary = encoding(tmp_path, of, "|".join(lines * copies).replace(",", mark))
    assert (codes, width) == ([1, 0, 1] * copies, 2)
    assert f"of {of}_labels are pairs" in summary
    assert f"left out: {3 * copies}." in summary


@pytest.mark.parametrize("line", ["0, 0, 4", "5, 0, 4, 1", "0, 0, , 1", "0, 0, x, 1"])
def test_uneven_lines_that_are_no_pairs_in_order_of_time_are_refused(tmp_path, line):
    with pytest.raises(DataError, match=r"node_labels\.txt, line 2: "):
        module(write(tmp_path, node_labels=f"0, 0|{line}" + "|0, 1" * 4)).setup()


def test_a_split_whose_labels_never_change_is_temporal_like_the_others(tmp_path):
    shutil.copytree(CASES / "temporal-labels", tmp_path / "train")
    write(tmp_path / "test", node_labels="0, 1|0, 0|" * 3)
    (batch,) = DenseGraphDataModule(tmp_path).test_dataloader()
    assert batch.x.tolist() == [[[0, 1], [1, 0]]] * 3


def test_long_labels(monkeypatch):
    monkeypatch.setattr("freshbatch.io.cache._SMALLEST_BYTES", 0)
    for _ in ("miss", "hit"):
        datamodule = module(CASES / "long-labels")
        assert (datamodule.num_features, datamodule.class_labels) == (3, [[7, 2**53, 2**53 + 1]])
        (batch,) = batches(datamodule)
        assert (batch.y.tolist(), batch.x.argmax(2).tolist()) == (
            [1, 2, 0],
            [[1, 2], [1, 0], [0, 2]],
        )


@pytest.mark.parametrize("of", ["node", "edge"])
@pytest.mark.parametrize(
    ("labels", "codes", "width"),
    [
        ([5, 2, 0], [5, 2, 0], 6),
        ([10**6, -3, 40], [2, 0, 1], 3),
        ([2**53 + 1, 2**53 - 1, 2**53], [2, 0, 1], 3),
        ([2**63 - 1, -(2**63), 1 - 2**63], [2, 0, 1], 3),
        ([2**128 + 2, 2**128, f"{2**128 + 3}.0"], [2, 0, 3], 4),
    ],
)
def test_gaps_and_huge_labels(tmp_path, of, labels, codes, width):
    assert encoding(tmp_path, of, "|".join(map(str, labels * 2)))[:2] == (codes * 2, width)


def test_huge_classes(tmp_path):
    labels = f"{2**63 - 1}, 9|{2**63 - 2}, nan|{-(2**63)}, 2"
    datamodule = module(write(tmp_path, graph_labels=labels))
    assert datamodule.class_labels == [[-(2**63), 2**63 - 2, 2**63 - 1], [2, 9]]
    assert batches(datamodule)[0].y.tolist() == [[2, 1], [1, -1], [0, 0]]
    with pytest.raises(DataError, match=f"line 2: the class {2**63} does not fit in int64"):
        module(write(tmp_path, graph_labels=f"1|{2**63}|2")).setup()
    assert module(write(tmp_path, graph_labels="0.5|1e30|2")).num_classes == 0


def test_huge_classes_in_memory_are_counted_exactly():
    assert module([{"x": torch.ones(1, 1), "y": 2**53 + 1}]).num_classes == 2**53 + 2


@pytest.mark.parametrize("of", ["node", "edge"])
def test_a_label_for_each_is_refused_before_the_memory_is_asked_for(tmp_path, of):
    ids = np.arange(1, 100_001)
    np.savetxt(tmp_path / "T_graph_indicator.txt", (ids + 99) // 100, "%d")
    np.savetxt(tmp_path / "T_A.txt", np.stack([ids, ids], 1), "%d")
    np.savetxt(tmp_path / f"T_{of}_labels.txt", ids, "%d")
    with pytest.raises(DataError, match=f"{of} labels of 100,000 .* 40,000,000,000 bytes"):
        module(tmp_path).setup()
    datamodule = module(tmp_path, exclude_keys=["x", "edge_attr"])
    assert len(datamodule.split_indices["train"]) == 1000


def test_too_little_memory_for_the_labels_is_named(tmp_path, monkeypatch):
    empty = np.empty

    def scarce(shape, *arguments, **keywords):
        if shape == 2 * 4 * 6 * 1001:
            raise MemoryError
        return empty(shape, *arguments, **keywords)

    monkeypatch.setattr(np, "empty", scarce)
    with pytest.raises(DataError, match=r"node labels of 6 nodes.*too little memory"):
        module(write(tmp_path, node_labels="0|1000|" * 3)).setup()


def test_graph_labels_with_a_line_for_each_node_are_refused(tmp_path):
    with pytest.raises(DataError, match="has 6 lines, but there are 3 graphs"):
        module(write(tmp_path, graph_labels="0|0|1|1|0|0")).setup()
