"""Small synthetic files in the layouts of public data sets, each with its right reading."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from freshbatch import BPRDataModule, DataError, FeverDataModule, LinkDataModule
from tests.helpers import read
from tests.links.test_sources import named

CASES = Path(__file__).parent / "cases"
PAIRS, LINKS = CASES / "pairs", CASES / "links"

pairs = partial(BPRDataModule, split="none")
links = partial(LinkDataModule, split="none", num_negatives=0)


def sizes(datamodule):
    matrix = datamodule.matrix()
    return *matrix.shape, matrix.nnz, matrix.sum()


def held_out(datamodule, split="test"):
    """The one item that each user has in `split`, in the order of the users."""
    return datamodule.item_ids[datamodule.matrix(split).indices].tolist()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("clicks-time-second.dat", (4, 5, 12, 12)),
        ("checkins.txt", (4, 5, 12, 12)),
        ("users.dat", (4, 6, 10, 10)),
        ("users-equal-counts.dat", (4, 6, 10, 10)),
        ("numbered-header.csv", (4, 5, 12, 39)),
        ("numbered-header-and-index.csv", (4, 5, 12, 12)),
        ("reviews-overall.jsonl", (4, 5, 12, 39)),
        ("book-ratings.csv", (4, 5, 12, 78)),
        ("parent-asin.csv", (4, 5, 12, 39)),
        ("out.ratings", (4, 5, 12, 39)),
        ("spark", (4, 5, 12, 12)),
        ("hive", (4, 5, 12, 12)),
        ("months", (4, 5, 12, 12)),
        ("months/*.csv", (4, 5, 12, 12)),
    ],
)
def test_users_items_pairs_and_the_sum_of_values(name, expected):
    assert sizes(pairs(PAIRS / name)) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("clicks-time-second.dat", ["700103", "700101", "700102", "700104"]),
        ("checkins.txt", ["9004", "9002", "9003", "9005"]),
    ],
)
def test_a_second_column_of_dates_is_the_time(name, expected):
    datamodule = BPRDataModule(PAIRS / name, split="leave_last_out")
    assert held_out(datamodule) == expected
    assert "time = column 1" in datamodule.summary()


def test_anonymous_visitors_are_not_one_user():
    with pytest.raises(DataError, match=r"the user is 'NA' in 9 of 12 rows.*user_column"):
        pairs(PAIRS / "views-na-users.csv").setup()
    assert sizes(pairs(PAIRS / "views-na-users.csv", user_column="sessionId")) == (4, 6, 12, 12)


def test_the_summary_shows_each_role_with_an_example():
    assert "user = column 0, item = column 1" in pairs(PAIRS / "item-first.csv").summary()
    assert "user = column 0, item = column 1" in pairs(PAIRS / "behaviors.tsv").summary()
    datamodule = pairs(PAIRS / "item-first.csv", user_column=1, item_column=0)
    assert sizes(datamodule) == (4, 5, 12, 39)
    assert (
        "Columns: user = column 1, item = column 0, value = column 2. "
        "For example, user 'R0QZ', item 'P003X', value '5.0'"
    ) in str(datamodule)
    assert "item '000000301X' (ISBN)" in pairs(PAIRS / "book-ratings.csv").summary()
    assert "relation = column 2, tail = column 1" in links(LINKS / "type-column.csv").summary()


def test_lists_after_a_count_belong_to_their_line():
    found = read(PAIRS / "users.dat")
    assert {user for user, _ in found} == {"0", "1", "2", "3"}
    assert [item for user, item in found if user == "0"] == ["0", "4", "7"]


def test_the_header_and_index_of_pandas_are_no_data():
    assert sizes(pairs(PAIRS / "numbered-header.csv", header=True)) == (4, 5, 12, 39)
    assert read(PAIRS / "numbered-header-and-index.csv") == read(PAIRS / "no-times.csv")


def test_shards_and_lists_of_paths():
    datamodule = BPRDataModule(PAIRS / "hub")
    assert (*sizes(datamodule)[:3], datamodule.matrix("test").nnz) == (4, 5, 8, 4)
    months = [PAIRS / "months" / "01.csv", str(PAIRS / "months" / "02.csv")]
    assert read(months) == read(PAIRS / "no-times.csv")
    assert pairs(PAIRS / "spark").summary().count("_SUCCESS") == 0


def test_a_pivoted_frame_is_a_matrix():
    frame = pd.read_csv(PAIRS / "no-times.csv").assign(n=1)
    expected = read(PAIRS / "no-times.csv")
    assert read(frame.pivot(index="user_id", columns="item_id", values="n")) == expected
    assert read(frame.pivot(index="item_id", columns="user_id", values="n")) == expected
    assert read(frame.pivot(index="user_id", columns="item_id")) == expected
    assert read(pd.crosstab(frame.user_id.rename("who"), frame.item_id.rename("what"))) == expected


def test_frames_with_no_names_are_asked_about():
    cells = [[5, 1, 3, 0, 0, 2], [0, 4, 2, 0, 1, 0], [1, 0, 4, 2, 0, 0]]
    wide = pd.DataFrame(cells, index=["u1", "u2", "u3"])
    with pytest.raises(DataError, match=r"looks like a matrix.*format='matrix'"):
        pairs(wide).setup()
    assert sizes(pairs(wide, format="matrix")) == (3, 6, 10, 25)
    for index in (["u1", "u1", "u2"], [7, 7, 8]):
        with pytest.raises(DataError, match="an index with no name"):
            pairs(pd.DataFrame([["p1", 5], ["p2", 3], ["p3", 4]], index=index)).setup()
    shuffled = pd.DataFrame([["u1", 5], ["u2", 3], ["u3", 4]], index=[2, 0, 1])
    assert read(shuffled) == {("u1", 5): 1, ("u2", 3): 1, ("u3", 4): 1}


def test_the_order_of_the_rows_as_time(tmp_path):
    bare = tmp_path / "bare.csv"
    bare.write_text((PAIRS / "no-times.csv").read_text().partition("\n")[2])
    lists = tmp_path / "lists.txt"
    lists.write_text("u1 p4 p1 p3\nu2 p2 p5 p1\nu3 p3 p4 p2\nu4 p5 p3 p4\n")
    for source in (PAIRS / "no-times.csv", PAIRS / "months/*.csv", bare, lists):
        form = "lists" if source == lists else "auto"
        datamodule = BPRDataModule(source, split="leave_last_out", time_column="row", format=form)
        assert held_out(datamodule) == ["p3", "p1", "p2", "p4"]
        assert held_out(datamodule, "val") == ["p1", "p5", "p4", "p3"]
        assert "Time: the order of the rows" in datamodule.summary()
    rows = np.array([[0, 2], [0, 0], [0, 1]])
    assert held_out(BPRDataModule(rows, split="leave_last_out", time_column="row")) == [1]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("out.members", {}, "8 nodes (3 head, 5 tail), 7 directed edges"),
        ("rectangular.mtx", {}, "8 nodes (3 head, 5 tail), 7 directed edges"),
        ("size-line.txt", {}, "5 nodes, 6 undirected edges"),
        ("size-line-weights.txt", {"relation_column": "none"}, "6 nodes, 7 undirected edges"),
        ("openke/train2id.txt", {}, "6 entities, 2 relations, 8 directed edges"),
        ("type-column.csv", {}, "6 entities, 2 relations, 9 directed edges"),
        ("triples.jsonl", {}, "6 entities, 2 relations, 8 directed edges"),
        ("edges.jsonl", {}, "6 nodes, 8 undirected edges"),
        ("networkx.edgelist", {}, "6 nodes, 8 undirected edges"),
        ("networkx-weights.edgelist", {}, "6 nodes, 8 undirected edges"),
        ("openke", {"split": "random"}, "2 relations, 11 directed edges: 8 train, 1 val, 2 test"),
        ("camel-case", {"split": "random"}, "11 directed edges: 8 train, 1 val, 2 test"),
    ],
)
def test_graphs(name, options, expected):
    assert expected in links(LINKS / name, **options).summary()


def test_the_ids_of_graphs():
    assert ("2", "1", "3") in named(links(LINKS / "openke" / "train2id.txt"))
    assert links(LINKS / "type-column.csv").relation_ids.tolist() == ["feeds", "blocks"]
    assert ("e2", "r1", "e3") in named(links(LINKS / "triples.jsonl"))
    assert links(LINKS / "edges.jsonl").entity_ids.tolist() == [0, 1, 2, 3, 4, 5]
    assert links(LINKS / "networkx-weights.edgelist").entity_ids.tolist() == list("abcdef")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_edges_in_a_frame(frame):
    edges = frame({"weight": [1, 2, 3], "target": ["b", "c", "d"], "source": ["a", "b", "c"]})
    assert named(links(edges)) == {("a", "link", "b"), ("b", "link", "c"), ("c", "link", "d")}


@pytest.mark.parametrize("ratio", [1.0, 0.0])
def test_a_rated_edge_label_marks_edges(ratio):
    pyg = pytest.importorskip("torch_geometric")
    path = torch.arange(10) + torch.tensor([[0], [1]])
    graph = pyg.data.Data(edge_index=path, edge_label=torch.arange(10) % 5 + 1, num_nodes=11)
    parts = pyg.transforms.RandomLinkSplit(2, 2, neg_sampling_ratio=ratio)(graph)
    datamodule = LinkDataModule(dict(zip(("train", "val", "test"), parts, strict=True)))
    names = ("train", "val", "test", "val_negatives", "test_negatives")
    assert [len(datamodule.triples(name)) for name in names] == [6, 2, 2, 2, 2]
    assert datamodule.num_entities == 11


@pytest.mark.parametrize(
    ("name", "gold", "roles"),
    [
        ("document-first", {"0": 1, "1": 2}, "query = column 1, document = column 0"),
        ("score-second", {"q0": 1, "q2": 3, "q4": 5}, "document = column 2, score = column 1"),
        ("comma", {"q0": 1, "q2": 3, "q4": 5}, "query = column 0, document = column 1"),
    ],
)
def test_qrels(name, gold, roles):
    source = CASES / "qrels" / f"qrels-{name}"
    datamodule = FeverDataModule(source, evidence="text", num_candidates=3)
    assert roles in datamodule.summary()
    claims = datamodule._claims
    assert dict(zip(claims.ids.to_pylist(), claims.gold_index.tolist(), strict=True)) == gold
