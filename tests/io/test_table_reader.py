"""Guesses, declared formats and sources of several files, in other forms than the public ones."""

import itertools
import json
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.sparse

from freshbatch import (
    BPRDataModule,
    DataError,
    FeverDataModule,
    ItemSetDataModule,
    LinkDataModule,
)
from freshbatch.io import cache
from tests.fever.test_sources import write_beir
from tests.helpers import read
from tests.links.test_sources import named

links = partial(LinkDataModule, split="none", num_negatives=0)

PAIRS = [("u1", "p4"), ("u1", "p1"), ("u2", "p2"), ("u2", "p4")]
EXPECTED = dict.fromkeys(PAIRS, 1)


@pytest.fixture
def write(tmp_path):
    def write(content, name="a.txt"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    "moment",
    [
        "2021-03-1{}T10:00:09Z",
        "2021/03/1{} 10:00",
        "3/1{}/2021 9:05:58 AM",
        "1{}.03.2021 09:05",
        "Tue Mar 1{} 18:00:09 +0000 2021",
        "1{} Mar 2021",
        "160000000{}",
        "160000000{}000",
    ],
)
@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_column_of_times_is_no_id_wherever_it_stands(write, moment, position):
    rows = [[*p[:position], moment.format(9 - n), *p[position:]] for n, p in enumerate(PAIRS)]
    path = write(lines(rows, "\t"))
    assert read(path) == EXPECTED
    datamodule = BPRDataModule(path, split="leave_last_out", val_size=0)
    assert datamodule.item_ids[datamodule.matrix("test").indices].tolist() == ["p4", "p2"]


def test_a_date_and_its_time_of_day_may_be_two_cells(write):
    path = write("1 2021-03-01 10:00:09 a1\n1 2021-03-01 09:00:09 b1\n2 2021-03-01 08:00:00 c1\n")
    datamodule = BPRDataModule(path, split="leave_last_out", val_size=0)
    assert datamodule.item_ids[datamodule.matrix("test").indices].tolist() == ["a1"]


def test_times_are_no_nodes_either(write):
    path = write("2021-03-01 10:00,1,2\n2021-03-02 10:00,2,3\n")
    assert named(links(path)) == {("1", "link", "2"), ("2", "link", "3")}
    path = write("a\tr\tb\t2014-01-01\nb\tr\tc\t2014-01-02\n")
    assert named(links(path)) == {("a", "r", "b"), ("b", "r", "c")}


RUSSIAN = "user,item\n" + "Иван,чай\n"
MATRIX_MARKET = "%%MatrixMarket matrix coordinate"


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("0,1,2\n1,1,3\n", {}, {("0", "1"): 2, ("1", "1"): 3}),
        ("0;1;2\n701;802;3\n", {}, {("701", "802"): 3}),
        (
            "7,1600000001,4\n7,1600000002,5\n7,1600000003,1\n",
            {"min_value": 5},
            {("7", "1600000002"): 5},
        ),
        ("2021-03-01,u1,p1,4\n", {}, {("u1", "p1"): 4}),
        ("u1,2021-03-01\n", {"item_column": 1}, {("u1", "2021-03-01"): 1}),
        ("user,item\nNA,1\nNA,2\nann,2\n", {}, {("NA", "1"): 1, ("NA", "2"): 1, ("ann", "2"): 1}),
        ("customer_id,product_id,star_rating\n1,2,4\n", {}, {("1", "2"): 4}),
        ("user,item,avg_rating,content_rating\n1,2,4,PG\n", {}, {("1", "2"): 1}),
        ("Export\nuser_id,anime_id\nann,2\n", {}, {("ann", "2"): 1}),
        ("user,item,row\n1,2,5\n", {"time_column": "row"}, {("1", "2"): 1}),
        ("Export of March,,\n,,\n1,2,3\n", {}, {("1", "2"): 3}),
        ("1,12.39,-45.7,9004\n2,12.31,-45.2,9005\n", {}, {("1", "9004"): 1, ("2", "9005"): 1}),
        ("sep=;\n1;2\n", {}, {("1", "2"): 1}),
        ("u1 p1\n\nu2 p,2\nu3 p3\n", {}, {("u1", "p1"): 1, ("u2", "p,2"): 1, ("u3", "p3"): 1}),
        ("1;2021-03-01;1.5E+01;(2.5);9\n", {}, {("1", "9"): 1}),
        ("2,5,6\n0\n1,5\n", {}, {("0", "5"): 1, ("0", "6"): 1, ("2", "5"): 1}),
        ("1 5\n2 5 6\n", {}, {("1", "5"): 1, ("2", "5"): 1, ("2", "6"): 1}),
        ("user,a,b\nann,,0\nbea,2,\n", {"format": "matrix"}, {("bea", "a"): 2}),
        ("0 4\n3 0\n", {"format": "matrix"}, {(0, 1): 4, (1, 0): 3}),
        (",a,b\nann,0,1\n", {"format": "matrix"}, {("ann", "b"): 1}),
        ("% bip weighted\n1 2\t4.5\t1600000000 \n", {}, {("1", "2"): 4.5}),
        ("a,x,{'weight': 2, 'kind': 'b'}\n", {}, {("a", "x"): 2}),
        (f"{MATRIX_MARKET} real general\n2 3 1\n1 3 0.5", {}, {("1", "3"): 0.5}),
        (
            f"{MATRIX_MARKET} integer symmetric\n2 2 2\n2 1 4\n2 2 3\n",
            {},
            {("1", "2"): 4, ("2", "1"): 4, ("2", "2"): 3},
        ),
        (RUSSIAN, {}, {("Иван", "чай"): 1}),
        ("1,é\n".encode("cp1252"), {}, {("1", "é"): 1}),
        (RUSSIAN.encode("utf-16-le"), {}, {("Иван", "чай"): 1}),
        ("1,茶\n".encode("utf-32"), {}, {("1", "茶"): 1}),
    ],
)
def test_pairs_that_are_read(write, content, options, expected):
    assert read(write(content), **options) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "u1,2021-03-01 10:00\n",
            r"times in column 1.*item_column=1.*\['u1', '2021-03-01 10:00'\]",
        ),
        ("u1,5,p4\nu2,3,p4\nu2,3,p1", "column 1, which look like ratings.*item_column"),
        ("5,u1,p4\n3,u2,p4\n3,u2,p1", "column 0, which look like ratings"),
        ("user,item,Book-Rating\n1,2,3\n1,3,n/a\n1,4,5", "line 3: the value 'n/a'"),
        ('# export\n{"user": 1, "item": 2}\n', "line 1: not JSON"),
        ("3\n1,2\n1,3\n", "starts with 3, which looks like a count"),
        ("101,4.5\n102,3\n", "look like ratings"),
        ("11,5,701\n11,5,702\n12,3,703\n12,3,701\n", "look like ratings"),
        ("u1,5,0,3\nu2,0,4,1\n", "looks like a matrix"),
        ("0 1 0 0 1\n1 0 0 1 0\n0 0 1 1 0\n", "looks like a matrix"),
        ("user,a,b,c\nu1,,1,\nu2,3,,\n", "no item column.*format='matrix'"),
        ("user,item\n1,\\N\n2,\\N\n3,4\n", "the item is .* in 2 of 3 rows"),
        ("user,item\nNULL,1\n", "the user is 'NULL'"),
        ("2 1 5\n2 3 4\n2 1 4\n", "format='lists' or format='table'"),
        (f"{MATRIX_MARKET} real general\n2 3 1\n1 3 0,5", "Line 3: ',' is no part"),
        (f"{MATRIX_MARKET} real general\n2 3 2\n1 3 0.5\n", "broken Matrix Market"),
        (f"{MATRIX_MARKET} real general\n2 3 1\n1 4 0.5\n", "broken Matrix Market"),
        (f"{MATRIX_MARKET} real general\n2 3 {10**12}\n1 3 1\n", "and holds fewer"),
        (b"a,b\n1,\0\n", "not a text file"),
        (b"user,item\nann\0,tea\nbob,jam\n", "line 2: a NUL byte"),
        (b"user,item\nanne\0,tea\nbob,ham\n\n", "line 2: a NUL byte"),
    ],
)
def test_pairs_that_are_asked_about(write, content, message):
    with pytest.raises(DataError, match=message):
        read(write(content))


def test_what_is_doubtful_but_read_is_noted(write):
    def summary(content):
        return BPRDataModule(write(content), split="none").summary()

    assert "is 'NA' in 1 of 3 rows" in summary("user,item\nNA,1\n2,2\n3,3\n")
    assert "not read: ['hours']. Every value is 1" in summary(
        "user,item,hours,date\n1,2,3,x\n2,3,4,x"
    )
    assert "no entry, left out: 1." in summary(f"{MATRIX_MARKET} pattern general\n2 3 2\n1 3\n2 1")


def test_a_matrix_has_no_order_of_rows():
    with pytest.raises(DataError, match="time_column='row' has no meaning"):
        BPRDataModule(scipy.sparse.eye_array(3), time_column="row").setup()


RING = "1 2\n2 3\n3 1\n2 1\n"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("% asym unweighted\n" + RING, "3 nodes, 4 directed"),
        ("% sym unweighted\n" + RING, "3 nodes, 3 undirected"),
        ("%bip posweighted\n" + RING.replace("\n", "\t5\t1600000000\n"), "(3 head, 3 tail), 4 "),
        (f"{MATRIX_MARKET} pattern general\n3 3 4\n{RING}", "3 nodes, 4 directed"),
        (f"{MATRIX_MARKET} pattern general\n3 3 2\n1 2\n2 1\n", "2 nodes, 1 undirected"),
        (f"{MATRIX_MARKET} real symmetric\n3 3 2\n2 1 0.5\n3 1 2\n", "3 nodes, 2 undirected"),
        ("3 4\n" + RING, "3 nodes, 3 undirected"),
        ("4\n" + RING, "3 nodes, 3 undirected"),
        ("# sizes first\n3,3,4\n" + RING.replace(" ", ","), "3 nodes, 3 undirected"),
        ("3 9 4\n" + RING, "(3 head, 3 tail), 4 "),
        ("3 5\n" + RING, "4 nodes, 4 undirected"),
        ("a b\tc\t{}\nc\td\t{'color': 'red'}\n", "3 nodes, 2 undirected"),
        ("Source,Target,Type\n1,2,Undirected\n2,1,Undirected\n", "2 nodes, 1 undirected"),
        ("src;Link Type;dst\n1;a;2\n2;b;1\n", "2 relations, 2 directed"),
        (",a,b\n0,1,2\n1,2,3\n", "3 nodes, 2 undirected"),
    ],
)
def test_what_a_graph_declares_is_believed(write, content, expected):
    assert expected in links(write(content)).summary()


def test_a_line_of_sizes_above_weights(write):
    assert "3 nodes" in links(write("9 9 3\n1 2 5\n2 3 9\n3 1 1"), relation_column="none").summary()
    with pytest.raises(DataError, match="relation_column='none'"):
        links(write("6 6 3\n1 2 0.5\n2 3 1.5\n5 6 1\n")).setup()


def test_options_overrule_what_a_graph_declares(write):
    assert "3 undirected" in links(write("% asym\n" + RING), undirected=True).summary()
    assert "3 nodes" in links(write("% bip\n" + RING), bipartite=False).summary()
    assert "4 nodes" in links(write("3 4\n" + RING), header=False).summary()


def test_every_task_reads_every_format(tmp_path):
    frame = pd.DataFrame({"item": [3, 4, 4], "user": [1, 1, 2]})
    frame.to_csv(tmp_path / "a.csv", sep=";")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.iloc[[0, 2, 1]].sort_index().to_parquet(tmp_path / "a.parquet")
    np.savez(tmp_path / "a.npz", **frame)
    for path in tmp_path.iterdir():
        assert {(int(user), int(item)) for user, item in read(path)} == {(1, 3), (1, 4), (2, 4)}
        assert links(path).triples().tolist() == [[0, 0, 2], [0, 0, 3], [1, 0, 3]]
        items = ItemSetDataModule(path, shuffle=False)
        batch = next(iter(items.train_dataloader()))
        assert [column.tolist() for column in batch.values()] == [[3, 4, 4], [1, 1, 2]]
        assert "ItemSet(item: int64 [3], user: int64 [3])" in items.summary()


def test_the_tables_of_item_sets(write, tmp_path):
    def columns(source):
        batch = next(iter(ItemSetDataModule(source, shuffle=False).train_dataloader()))
        found = batch.values() if isinstance(batch, dict) else batch
        return [column.nan_to_num(-1).tolist() for column in found]

    assert columns(write("1,0.5\n2,\n")) == [[[1, 0.5], [2, -1]]]
    assert columns(write(f"id;x\n{2**53 + 1};0,5\n")) == [[2**53 + 1], [0.5]]
    for at in range(2):
        write(json.dumps({"features": [at, 0.5], "labels": at}), f"parts/part-{at}.jsonl")
    assert columns(tmp_path / "parts") == [[[0, 0.5], [1, 0.5]], [0, 1]]
    for content, message in {
        "x,y\n1,tea\n": "line 2: the value 'tea' is not a number",
        f"{2**53 + 1},0.5\n": "would lose digits",
        f"id\n{2**64}\n": "would lose digits",
        '{"x": [1]}\n{"x": [1, 2]}': "differ in length",
        "x,x\n1,2\n": "the same name",
        "": "no items",
    }.items():
        with pytest.raises(DataError, match=message):
            columns(write(content))
    with pytest.raises(DataError, match="different columns"):
        columns([write("x\n1\n", "1.csv"), write("y\n1\n", "2.csv")])


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_qrels_in_any_order_of_columns(tmp_path, order):
    rows = [("query_id", "doc_id", "relevance"), ("a", "d3", 1), ("a", "d4", 0), ("b", "d5", 2)]
    write_beir(tmp_path, [[row[at] for at in order] for row in rows])
    batch = next(iter(FeverDataModule(tmp_path, strict=True).test_dataloader()))
    assert batch.gold_index.tolist() == [[3], [5]]


def test_qrels_keep_a_quote_that_quotes_nothing(tmp_path):
    ids = ['"Heroes"_(album)', '"Weird']
    write_beir(tmp_path, [], ids)
    (tmp_path / "qrels/test.tsv").write_text(f"a\t{ids[0]}\t1\nb\t{ids[1]}\t1\n")
    batch = next(iter(FeverDataModule(tmp_path, strict=True).test_dataloader()))
    assert batch.gold_index.tolist() == [[0], [1]]


@pytest.mark.parametrize(
    "names",
    [
        ("trainSet.csv", "ValidSet.csv", "testset.csv"),
        ("shopTrain.csv", "shopDev.csv", "shopTest.csv"),
        ("train/part-0.csv", "valid/part-0.csv", "test/part-0.csv"),
        ("split=train/0.csv", "split=val/0.csv", "split=test/0.csv"),
        ("train.csv", "valid.csv", "test.csv"),
    ],
)
def test_the_names_of_splits(write, tmp_path, names):
    for at, name in enumerate(names):
        write(f"user,item\n1,{at}\n", name)
    for other in ("contest.csv", "devices.csv", "values.csv"):
        write("other", other)
    datamodule = BPRDataModule(tmp_path)
    items = [datamodule.matrix(name).indices.tolist() for name in ("train", "val", "test")]
    assert items == [[0], [1], [2]]


def test_the_edges_in_a_folder_of_konect(write, tmp_path):
    write("% sym\n" + RING, "out.ring"), write("name: ring", "meta.ring"), write("", "README.ring")
    assert "3 nodes, 3 undirected" in links(tmp_path).summary()


def test_a_glob_keeps_the_splits_that_it_matches(write, tmp_path):
    write("1,2\n", "train.csv"), write("1,3\n", "test.csv")
    assert BPRDataModule(tmp_path / "*.csv").matrix("test").nnz == 1
    assert len(LinkDataModule(str(tmp_path / "*.csv"), num_negatives=0).triples("test")) == 1
    with pytest.raises(DataError, match="matches no file"):
        read(tmp_path / "*.tsv")
    assert read(write("1,4\n", "a[1].csv")) == {("1", "4"): 1}


def test_parts_are_read_in_the_order_of_their_numbers(write, tmp_path):
    write("item,user\na,1\n", "log/part-2.csv"), write("b,1\n", "log/part-10.csv")
    write("", "log/part-3.csv"), write("", "log/_SUCCESS"), write("x", "log/.part-2.csv.crc")
    archive = shutil.make_archive(tmp_path / "log", "zip", tmp_path / "log")
    for source in (tmp_path / "log", tmp_path / "log" / "*", archive, {"train": tmp_path / "log"}):
        options = {"val_from_train": True} if isinstance(source, dict) else {"test_size": 0}
        datamodule = BPRDataModule(source, split="leave_last_out", time_column="row", **options)
        assert datamodule.item_ids[datamodule.matrix("val").indices].tolist() == ["b"]


@pytest.mark.parametrize("names", [("d=1/a.csv", "d=2/b.csv"), ("a.csv", "b.csv", "_SUCCESS")])
def test_the_parts_of_hive_and_spark_may_have_any_name(write, tmp_path, names):
    for name, content in zip(names, ("1,2\n", "3,4\n", ""), strict=False):
        write(content, name)
    assert read(tmp_path) == {("1", "2"): 1, ("3", "4"): 1}


def test_the_folders_of_partitions_are_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_SMALLEST_BYTES", 0)
    table = pa.table({"user": ["a b", "c", "c"], "item": [1, 1, 2]})
    pyarrow.parquet.write_to_dataset(table, tmp_path, ["user"])
    assert read(tmp_path) == read(tmp_path / "**/*.parquet") == read(table)
    (tmp_path / "user=c").rename(tmp_path / "user=d")
    assert ("d", 2) in read(tmp_path)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train-00000-of-00003.csv", "train-00002-of-00003.csv"], "2 of the 3 parts"),
        (["train_1.csv", "train_2.csv"], "several train parts"),
        (["a/train-00000-of-00001.csv", "b/train-00000-of-00001.csv"], "several train parts"),
        (["users.csv", "clicks.csv"], "no train part"),
        (["part-0.csv", "part-1.csv", "_delta_log/0.json"], "Delta table"),
    ],
)
def test_files_that_are_not_one_whole_table_are_refused(write, tmp_path, names, message):
    for name in names:
        write("1,2\n", name)
    with pytest.raises(DataError, match=message):
        read(tmp_path)
