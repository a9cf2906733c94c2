"""Tables whose cells must settle what they mean, and the look-alikes that must stay as they are."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from freshbatch import DataError, ItemSetDataModule, LinkDataModule
from tests.helpers import read
from tests.io.test_table_reader import lines, links
from tests.links.test_sources import named

PAIRS = [(user, 100 + (3 * user + 7 * at) % 20) for user in range(1, 16) for at in range(4)]
EXPECTED = {(str(user), str(item)) for user, item in PAIRS}
EDGES = [(1, 2), (2, 3), (3, 4), (4, 5), (5, 1), (1, 3)]


@pytest.fixture
def write(tmp_path):
    def write(content, name="a.txt"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else lines(content))
        return path

    return write


@pytest.mark.parametrize(
    "between",
    [
        lambda n: [1600000000 + 37 * n],
        lambda n: [1599955200 + n // 10 * 86400],
        lambda n: [f"20200{1 + n % 3}15"],
        lambda n: [f"2020091310{n:02}00"],
        lambda n: [f"9/{13 + n % 9}/20"],
        lambda n: [f"10:{n:02}:00"],
        lambda n: [1600000000 + 37 * n, 12.345, -45.678],
        lambda n: [12.345, -45.678, 1600000000 + 37 * n],
        lambda n: ["2020-09-13T10:00:00Z", 12.0, -45.0],
    ],
)
def test_times_and_places_between_user_and_item(write, between):
    rows = [(user, *between(n), item) for n, (user, item) in enumerate(PAIRS)]
    assert set(read(write(rows))) == EXPECTED


@pytest.mark.parametrize("largest_count", [3, 500, 9000])
def test_ids_that_look_like_times_repeat_further_down(write, largest_count):
    counts = np.random.default_rng(0).integers(1, largest_count, 900).tolist()
    rows = [(n // 30, 1400000000 + n % 300 * 7919, count) for n, count in enumerate(counts)]
    assert read(write(rows)) == {(str(user), str(item)): count for user, item, count in rows}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(n // 3, 1600000000 + 37 * n, n % 5) for n in range(12)], "may be times or ids"),
        ([(n // 3, 10**9 + 15485863 * n, 20 + n) for n in range(60)], "may be times or ids"),
        ([(n, *pair) for n, pair in enumerate(PAIRS)], "the numbers of its rows in column 0"),
        ([(u, 1 + i % 2, 9 * i - 890) for u, i in PAIRS], "column 1, which look like ratings"),
        ([(1 + i % 2, u + 20, 9 * i - 890) for u, i in PAIRS], "column 0, which look like ratings"),
        ("u1,0,17,0,130,0\nu2,40,0,0,2,0\nu3,0,0,25,0,1\n", "looks like a matrix"),
        ("7,-7.82,8.79,99,1.5\n8,4.08,99,-2.2,99\n", "looks like a matrix"),
        ("u1,NA,4,NA,2\nu2,3,NA,NA,1\n", "looks like a matrix"),
        ("user,101,102,103\n1,5,0,3\n2,0,4,1\n", "format='matrix'"),
        (",p1,p2,p3\nu1,5,,3\nu2,,4,1\n", "format='matrix'"),
        ("(1, 2)\n(2, 3)\n", "brackets around its rows"),
        ("u1 a b c\nu2 a d\nu3 e f g h\n", "format='lists'"),
        ("{'user': 1, 'item': 2}\n", "line 1: not JSON"),
        ('[{"user": 1, "item": 2}, {"user": 1}]', "record 2: the item is empty"),
    ],
)
def test_pairs_that_are_asked_about(write, rows, message):
    with pytest.raises(DataError, match=message):
        read(write(rows))


@pytest.mark.parametrize("mark", ["-1", "anonymous", "(null)", "Unknown"])
def test_other_marks_of_a_missing_id(write, mark):
    with pytest.raises(DataError, match="in 2 of 3 rows"):
        read(write([("user", "item"), (mark, 1), (mark, 2), (7, 3)]))
    assert len(read(write([("user", "item"), (mark, 1), (mark, 2), ("ann", 3)]))) == 3


def test_minus_one_among_integers_is_a_missing_id():
    with pytest.raises(DataError, match="the user is '-1' in 2 of 3 rows"):
        read(pd.DataFrame({"user": [-1, -1, 7], "item": [1, 2, 3]}))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (json.dumps([{"user": "a", "item": "x", "rating": 4}], indent=1), {("a", "x"): 4}),
        ('["a", "x", 4]\n["b", "x", 2]\n', {("a", "x"): 4, ("b", "x"): 2}),
        ('[["a", "x"], ["b", "y"]]', {("a", "x"): 1, ("b", "y"): 1}),
        ("[user],[item]\n[1],[2]\n", {("[1]", "[2]"): 1}),
        ("a\x01x\x014\n", {("a", "x"): 4}),
        ("0,1,2,3\n1,2,4,1600000000\n", {("1", "2"): 4}),
        ("user,item,Rating (1-5)\na,x,4\n", {("a", "x"): 4}),
        ("user,item,review_score\na,x,4\n", {("a", "x"): 4}),
        ("user,item,rating_count\na,x,4\n", {("a", "x"): 1}),
        ("u1\t2009-05-04T23:01:57Z\tp1\tSong\n", {("u1", "p1"): 1}),
        ("# items\n2 7 8\n1 7\n", {("0", "7"): 1, ("0", "8"): 1, ("1", "7"): 1}),
        ("Made by,ann\nuser,item\nann,tea\n", {("ann", "tea"): 1}),
        (
            "ann,tea\nmember,book\nann,jam\n",
            {("ann", "tea"): 1, ("member", "book"): 1, ("ann", "jam"): 1},
        ),
    ],
)
def test_pairs_that_are_read(write, content, expected):
    assert read(write(content)) == expected


@pytest.mark.parametrize("users", [4, 1200])
def test_lists_that_all_have_one_count(write, users):
    lists = [(user, user + 20, user + 50) for user in range(users)]
    expected = {(str(user), str(item)) for user, own in enumerate(lists) for item in own}
    assert set(read(write(lines([(3, *own) for own in lists], " ")))) == expected


def test_the_numbered_header_of_pandas_above_features(write):
    items = ItemSetDataModule(write("0,1\n0.5,1.5\n"), shuffle=False)
    assert next(iter(items.train_dataloader()))[0].tolist() == [[0.5, 1.5]]


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        ([(f"node{a}", f"node{b}") for a, b in EDGES], {}, "5 nodes, 6 undirected"),
        ([(f"node{a - 1}", f"node{b - 1}") for a, b in EDGES], {}, "5 nodes, 6 undirected"),
        ([("node1", "node2"), *EDGES], {}, "5 nodes, 6 undirected"),
        ("dog isa pet\nsubject isa object\ncat isa pet\n", {}, "5 entities, 3 directed"),
        ("entity1,entity2,relation\nn1,n2,r\nn2,n3,s\n", {}, "3 entities, 2 relations, 2 "),
        ("3 2\na b\nb c\n", {}, "3 nodes, 2 undirected"),
        ("0,1,2\na,r,b\nb,r,c\n", {}, "3 entities, 2 directed"),
        ([(5, 2, 6), *((a, a % 2, b) for a, b in EDGES)], {}, "5 entities, 2 relations, 6 "),
        (
            [(5, 7, 6), *((a, b, a + b) for a, b in EDGES)],
            {"relation_column": "none"},
            "(5 head, 5 tail), 6 ",
        ),
        ('a b {"weight": 1}\nb c {"weight": 2}\n', {}, "3 nodes, 2 undirected"),
        ("from,to,link\na,b,likes\n", {}, "['link']. If one holds the relations, set relation_"),
    ],
)
def test_graphs_that_are_read(write, rows, options, expected):
    assert expected in links(write(rows), **options).summary()


def test_weights_below_a_line_of_sizes_are_not_the_relations_of_openke(write):
    with pytest.raises(DataError, match="relation_column='none'"):
        links(write([(5, 5, 6), *((a, b, 1) for a, b in EDGES)])).setup()


def test_a_glob_leaves_out_what_holds_no_data(write, tmp_path):
    write("1,2\n", "_logs/part-0.csv"), write("9,9\n", "_logs/_temporary/0/part-1.csv")
    write("About these files\n", "_logs/README.md")
    assert read(tmp_path / "_logs/**/*") == {("1", "2"): 1}


@pytest.mark.parametrize("name", ["val_mask", "valid_mask"])
def test_the_names_of_the_validation_mask(name):
    pyg = pytest.importorskip("torch_geometric")
    edge = torch.arange(6)
    masks = {"train_mask": edge < 4, name: edge == 4, "test_mask": edge == 5}
    graph = pyg.data.Data(edge_index=torch.tensor(EDGES).T, num_nodes=9, **masks)
    datamodule = LinkDataModule(graph, undirected=False, num_negatives=0)
    assert named(datamodule, "val") == {(5, "link", 1)}
