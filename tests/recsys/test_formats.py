"""Tables, typed files and the formats of public data sets. All samples are synthetic."""

import hashlib
import json
import uuid
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.sparse

from freshbatch import BPRDataModule, DataError
from freshbatch.io.download import Download
from freshbatch.recsys.readers import files as interaction_files
from tests.helpers import read, serve

COLUMNS = {
    "userId": [2**63 - 1, 2**63 - 2, 5],
    "Item": ["007", "7", "NA"],
    "rating": [4.5, 3.0, 1.0],
}
EXPECTED = {(user, item): rating for user, item, rating in zip(*COLUMNS.values(), strict=True)}

TABLES = {
    "pandas": lambda: pd.DataFrame(COLUMNS).assign(junk=[1, "a", {}]),
    "pandas categories": lambda: pd.DataFrame(COLUMNS).astype("category"),
    "pandas index": lambda: pd.DataFrame(COLUMNS).set_index(["userId", "Item"]),
    "pandas with no header": lambda: pd.DataFrame(COLUMNS).set_axis(range(3), axis=1),
    "pandas mixed ids": lambda: pd.DataFrame(COLUMNS | {"Item": ["007", 7, "NA"]}),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars categories": lambda: pl.DataFrame(COLUMNS).cast({"Item": pl.Categorical}),
    "polars lazy": lambda: pl.LazyFrame(COLUMNS),
    "arrow": lambda: pa.table(COLUMNS),
    "arrow batch": lambda: pa.record_batch(COLUMNS),
}


@pytest.mark.parametrize("kind", TABLES)
def test_tables_keep_their_ids(kind):
    assert read(TABLES[kind]()) == EXPECTED


def test_typed_files_keep_their_ids(tmp_path):
    pyarrow.parquet.write_table(pa.table(COLUMNS), tmp_path / "a.parquet")
    np.savez(tmp_path / "a.npz", **COLUMNS)
    (tmp_path / "a.jsonl").write_text("\n\n".join(map(json.dumps, pa.table(COLUMNS).to_pylist())))
    for name in ("a.parquet", "a.npz", "a.jsonl"):
        assert read(tmp_path / name) == EXPECTED


def test_numpy_files_of_indices(tmp_path):
    scipy.sparse.save_npz(tmp_path / "matrix.npz", scipy.sparse.csr_array([[0, 0], [0, 3]]))
    np.savez(tmp_path / "rows.npz", [[1, 1, 3]])
    np.save(tmp_path / "rows.npy", [[1, 1, 3]])
    assert [read(path) for path in tmp_path.iterdir()] == [{(1, 1): 3}] * 3


def test_unusual_id_types():
    key = uuid.UUID(int=1)
    assert read(pd.DataFrame({"user": [2**64 - 1], "item": [7.0]})) == {(2**64 - 1, 7): 1}
    assert read(pd.DataFrame({"user": [2**70], "item": [key]})) == {(str(2**70), str(key)): 1}
    parts = {
        "train": pa.table({"user": [1], "item": [7]}),
        "val": pa.table({"u": ["1"], "i": ["x"]}),
    }
    assert read(parts) == {("1", "7"): 1, ("1", "x"): 1}


FILES = {
    "u.data": "1\t10\t5\t881250949\n1\t20\t3\t881250900\n",
    "ratings.dat": "1::10::5::881250949\n1::20::3::881250900\n",
    "ratings.csv": "userId,movieId,rating,timestamp\n1,10,5.0,881250949\n1,20,3.0,881250900\n",
    "ml.inter": "user_id:token\titem_id:token\trating:float\ttimestamp:float\n"
    "1\t10\t5\t881250949.0\n1\t20\t3\t881250900.0\n",
}


def movielens_zip(path, name):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"ml/{name}", FILES[name])
        for other in ("README", "movies.csv", "u1.base", "u1.test", "u2.test", "ml.item"):
            archive.writestr(f"ml/{other}", "other")
    return path


@pytest.mark.parametrize("name", FILES)
def test_movielens_and_recbole_as_file_zip_and_folder(tmp_path, name):
    zipfile.ZipFile(movielens_zip(tmp_path / "a.zip", name)).extractall(tmp_path)
    for source in (tmp_path / "ml" / name, tmp_path / "a.zip", tmp_path / "ml"):
        assert read(source) == {("1", "10"): 5, ("1", "20"): 3}
        datamodule = BPRDataModule(source, split="leave_last_out", val_size=0)
        assert datamodule.matrix("test").toarray().tolist() == [[5, 0]]


def test_a_name_downloads_once(tmp_path, monkeypatch):
    checksum = hashlib.md5(movielens_zip(tmp_path / "ml-100k.zip", "u.data").read_bytes())
    with serve(tmp_path) as (address, requests):
        download = Download(f"{address}/ml-100k.zip", f"md5:{checksum.hexdigest()}", "movielens")
        monkeypatch.setitem(interaction_files.NAMED, "ml-100k", download)
        assert read("ml-100k") == read("ml-100k") == {("1", "10"): 5, ("1", "20"): 3}
    assert requests == ["/ml-100k.zip"]
    with pytest.raises(DataError, match="known by name are ml-100k, ml-1m"):
        read("ml-1k")


def test_lightgcn_lists(tmp_path):
    (tmp_path / "train.txt").write_text("0 1 2 3 \n1 2\n2\n")
    (tmp_path / "test.txt").write_text("0 4 5\n1 4 1\n")
    (tmp_path / "user_list.txt").write_text("org_id remap_id\n")
    datamodule = BPRDataModule(tmp_path)
    assert datamodule.matrix().toarray().tolist() == [[1, 1, 1, 0, 0], [0, 1, 0, 0, 0]]
    assert datamodule.matrix("test").toarray().tolist() == [[0, 0, 0, 1, 1], [1, 0, 0, 1, 0]]
    assert "with a user but no items: 1." in datamodule.summary()

    with pytest.raises(DataError, match="format='lists' or format='table'"):
        read(tmp_path / "test.txt")
    assert read(tmp_path / "test.txt", format="table") == {("0", "4"): 5, ("1", "4"): 1}
    assert len(read(tmp_path / "test.txt", format="lists")) == 4


def test_json_ids_of_mixed_types_dates_and_beyond_int64(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(
        '{"user": 18446744073709551615, "item": "2020-01-01"}'
    )
    assert read(path) == {("18446744073709551615", "2020-01-01"): 1}
    path.write_text(
        '{"user": 7, "item": 1, "rating": 2}\n{"item": 1, "user": "007", "rating": "3"}'
    )
    assert read(path) == {("7", "1"): 2, ("007", "1"): 3}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"user": 1, "item": 1}\n\n{"user": 1,\n', "line 3: not JSON"),
        ("a.jsonl", '{"user": 1, "item": 1}\n\n{"user": 1}\n', "line 3: the item is empty"),
        ("a.jsonl", '{"user": 1, "item": 1}\n[1, 2]', "line 2: a JSON list"),
        ("a.jsonl", '{"user": 1, "item": [1]}', "item column holds list"),
        ("a.parquet", "PAR1 cut short", "damaged Parquet"),
        ("a.npz", "no archive", "pickled objects, which are never loaded"),
        ("a.txt", "1 2 3\n1 3\n2 1 1\n", "line 2: 2 cells"),
    ],
)
def test_broken_files_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=message):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"user": ["a", None], "item": [1, 2]}, "row 1: the user is empty"),
        ({"user": [1, 2], "item": [1, 2], "rating": [1, np.nan]}, "row 1: the value is empty"),
        ({"user": [1.5], "item": [1]}, "fractional"),
        ({"user": [2.0**60], "item": [1]}, "lost digits"),
        ({"who": [1], "item": [1]}, "Set user_column"),
        ({"user": [], "item": []}, "no user-item pairs"),
    ],
)
@pytest.mark.parametrize("frame", [pd.DataFrame, pa.table])
def test_broken_tables_are_named(frame, columns, message):
    with pytest.raises(DataError, match=message):
        read(frame(columns))
