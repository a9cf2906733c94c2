"""Side features from every kind of source, and the cold items that they make possible."""

import json
import math
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.sparse
import torch

import freshbatch as fb
from freshbatch import DataError
from tests.helpers import random_matrix

CLICKS = pa.table({"user": ["ann", "ann", "bob", "cy"], "item": ["jam", "tea", "oil", "tea"]})
SHOP = {
    "item_id": ["tea", "jam", "oil", "new"],
    "price": [1.5, 4.5, None, 103.0],
    "aisle": ["drink", "food", "food", "toys"],
    "tags": [["hot", "leaf"], ["sweet"], [], ["hot", "shiny"]],
    "title": ["Green tea, loose", "Red jam", "Green olive oil", "Green kite"],
}
CSV = """item_id,price,aisle,tags,title
tea,1.5,drink,hot|leaf,"Green tea, loose"
jam,4.5,food,sweet,Red jam
oil,,food,,Green olive oil
new,103,toys,hot|shiny,Green kite
"""


def module(features, source=CLICKS, **options):
    return fb.BPRDataModule(source, item_features=features, **{"split": "none"} | options)


def described(datamodule, side="item"):
    """{id: {feature: value}}, without zeros."""
    features, found = getattr(datamodule, f"{side}_features"), {}
    for index, id_ in enumerate(getattr(datamodule, f"{side}_ids").tolist()):
        numbers, tokens, weights = (field.tolist() for field in features[index])
        names = [*features.number_names, *(features.token_names[token] for token in tokens)]
        values = zip(names, numbers + weights, strict=True)
        found[id_] = {name.lower(): round(value, 4) for name, value in values if value}
    return found


def test_each_kind_of_column_is_fitted_on_training_items_only():
    datamodule = module(pa.table(SHOP))
    assert datamodule.item_ids.tolist() == ["jam", "oil", "tea", "new"]
    assert "aisle (category, 2), price (number), tags (list, 3), title (text, 7)" in str(datamodule)
    found = described(datamodule)
    assert found["new"] == {"price": 66.6667, "tags=hot": 1, "title=green": 1}
    assert found["oil"]["price=(missing)"] == 1
    common, rare = math.log(1 + 3 / 2), math.log(1 + 3)
    length = math.hypot(common, rare, rare)
    expected = {"price": -1, "aisle=drink": 1, "tags=hot": 0.5**0.5, "tags=leaf": 0.5**0.5}
    expected |= {f"title={word}": rare / length for word in ("tea", "loose")}
    assert found["tea"] == pytest.approx(expected | {"title=green": common / length}, abs=1e-4)
    assert datamodule.item_features[torch.zeros(2, 5, dtype=int)].tokens.shape == (2, 5, 6)
    assert datamodule.user_features is None


ROWS = pa.table(SHOP).to_pylist()
BY_ID = {row["item_id"]: {k: v for k, v in row.items() if k != "item_id"} for row in ROWS}
FILES = {
    "clean.csv": CSV,
    "titled.csv": "Shop export\n\n" + CSV.replace("\njam", "\n\njam").replace("item_id", "SKU"),
    "upper.csv": CSV.replace("drink", " DRINK")
    .replace("oil,,", "oil,NA,")
    .replace("price", "Price"),
    "german.csv": pd.DataFrame(SHOP).to_csv(sep=";", decimal=",", index=False),
    "indexed.tsv": pd.DataFrame(SHOP)[::-1][list(SHOP)[::-1]].to_csv(sep="\t"),
    "broken lines.csv": CSV.replace("tea, loose", "tea,\nloose"),
    "dollars.csv": CSV.replace(",1.5", ",$1.5").replace(",4.5", ",$ 4.5").replace("103", "$103"),
    "bars.csv": CSV.replace("tea, loose", "tea | loose"),
    "repeated.csv": CSV + CSV.splitlines()[2],
    "rows.jsonl": "\n".join(map(json.dumps, ROWS)),
    "rows.json": json.dumps(ROWS, indent=2),
    "keyed.json": json.dumps(BY_ID, indent=2),
    "columns.json": pd.DataFrame(SHOP).to_json(),
}


@pytest.mark.parametrize("name", FILES)
def test_every_file_gives_the_same_features(name, tmp_path):
    (tmp_path / name).write_text(FILES[name])
    assert described(module(tmp_path / name)) == described(module(pa.table(SHOP)))


def test_every_table_in_memory_gives_the_same_features(tmp_path):
    pyarrow.parquet.write_table(pa.table(SHOP), tmp_path / "items.parquet")
    frame, expected = pd.DataFrame(SHOP), described(module(pa.table(SHOP)))
    unnamed_index = frame.set_index("item_id").rename_axis(None)
    for source in (SHOP, BY_ID, frame, frame.set_index("item_id"), unnamed_index, tmp_path):
        assert described(module(source)) == expected


def test_a_json_object_may_map_ids_to_lists_or_single_values(tmp_path):
    (tmp_path / "a.json").write_text('{"tea": [1, 20], "jam": [20], "oil": []}')
    half = round(0.5**0.5, 4)
    assert described(module(tmp_path / "a.json")) == {
        "jam": {"attributes=20": 1},
        "oil": {},
        "tea": {"attributes=1": half, "attributes=20": half},
    }
    users = fb.BPRDataModule(CLICKS, user_features={"ann": 20, "bob": 40, "dee": 9}, split="none")
    assert described(users, "user") == {
        "cy": {},
        "ann": {"attributes": -1},
        "bob": {"attributes": 1},
    }
    assert "Users with no row in user_features, and so no features: 1" in users.summary()
    assert "for users that the data lacks: 1" in users.summary()


def test_a_file_without_a_header_is_told_by_its_ids(tmp_path):
    (tmp_path / "a.dat").write_text("tea::hot|leaf\njam::sweet\noil::hot\n")
    assert described(module(tmp_path / "a.dat"))["jam"] == {"column 1=sweet": 1}


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("zip", ["12", "34", "56"], "category"),
        ("brand_id", [7.0, None, 9.0], "category"),
        ("x", ["012", "345", "678"], "category"),
        ("x", [True, False, True], "category"),
        ("x", ["NA", "EU", "EU"], "category"),
        ("x", ["1", "NA", "3"], "number"),
        ("x", ["2020-01-05", "2021-03-04", ""], "date"),
        ("x", ["[0.5, 1.0]", "[1.5, 2.0]", ""], "number"),
        ("x", [[0.5, 1.0], [1.5, 2.0], None], "number"),
        ("x", [[1, 2], [3, 4], [1, 4]], "list"),
        ("x", [[["a", "b"]], [["a"], ["c"]], []], "list"),
        ("x", ["a; b", "a", "c"], "list"),
    ],
)
def test_a_columns_kind_is_guessed(name, cells, kind):
    datamodule = module(pa.table({"item": ["jam", "oil", "tea"], name: cells}))
    assert f"Item features: {name} ({kind}" in datamodule.summary()
    assert described(datamodule)["jam"]


def test_feature_kinds_overrules_the_guess():
    kinds = {"Price": "category", "title": "ignore", "tags": "ignore", "aisle": "text"}
    found = described(module(SHOP, feature_kinds=kinds))
    assert found["jam"] == {"aisle=food": 1, "price=4.5": 1}


def test_a_matrix_has_a_row_for_each_index_and_may_add_items(tmp_path):
    pairs, matrix = np.array([[0, 0], [1, 1]]), np.array([[1.0, 5], [3, 5], [7, 6]])
    np.save(tmp_path / "a.npy", matrix)
    for source in (matrix, torch.tensor(matrix), tmp_path / "a.npy"):
        assert module(source, pairs).item_features.numbers.tolist() == [[-1, 0], [1, 0], [5, 1]]
    scipy.sparse.save_npz(tmp_path / "a.npz", sparse := scipy.sparse.coo_array(matrix * [1, 0]))
    for source in (sparse, tmp_path / "a.npz"):
        assert described(module(source, pairs)) == {n: {"matrix=0": matrix[n, 0]} for n in range(3)}
    keyed = module({1: "b", 0: "a", 2: "a"}, pairs)
    assert described(keyed) == {n: {f"attributes={'aba'[n]}": 1} for n in range(3)}


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (np.ones((4, 2)), {}, "has 4 rows, and the data has 3 items"),
        (np.full((3, 2), np.inf), {}, "id 'jam': infinity"),
        ({"TEA": 1, "JAM": 2}, {}, "No id of item_features, such as 'JAM'"),
        ({"item": ["tea", "tea"], "tag": ["a", "b"]}, {}, "different rows for the id 'tea'"),
        ({"item": ["tea"]}, {}, "has only ids"),
        ({"tea": "1", "jam": "2", "oil": "3 kg"}, {}, "has numbers, but also '3 kg'"),
        ({"tea": "$1", "jam": "2 €"}, {}, "Give it one unit"),
        ({"tea": {"size": {"w": 1}}}, {}, "holds objects"),
        ({"tea": [0.5, 1.5], "jam": [1.5, 2.5], "new": [1.5]}, {}, "1 numbers, where others have"),
        (SHOP, {"feature_kinds": {"colour": "text"}}, "names 'colour'"),
        (SHOP, {"feature_kinds": {"price": "money"}}, "must be one of"),
        (SHOP, {"feature_kinds": {"title": "number"}}, "column 'title', id 'jam'"),
        (SHOP, {"distinct": True, "num_negatives": 1}, "cannot leave out cold items"),
        (7, {}, "takes a path, a table"),
        ("missing.csv", {}, "does not exist"),
    ],
)
def test_bad_features_get_an_error_that_names_the_cause(features, options, message):
    with pytest.raises(DataError, match=message):
        module(features, **options).setup()


def test_features_tie_a_resume_to_them_and_survive_pickling():
    datamodule, other = module(SHOP), module(SHOP | {"price": [9, 4.5, 1, 2]})
    assert datamodule.state_dict() == other.state_dict()
    assert datamodule._resume_fingerprint != other._resume_fingerprint
    assert described(pickle.loads(pickle.dumps(datamodule))) == described(datamodule)


def test_an_item_that_cleaning_removed_does_not_come_back_through_its_features():
    datamodule = fb.UserBatchDataModule(CLICKS, item_features=SHOP, k_core=[1, 2], split="none")
    assert datamodule.item_ids.tolist() == ["tea", "new"]


NEGATIVES = {
    "flat": (fb.BPRDataModule, {}, "neg"),
    "shared": (fb.BPRDataModule, {"layout": "shared", "num_negatives": 999}, "neg"),
    "observation": (fb.ObservationDataModule, {}, "item"),
    "user_batch": (fb.UserBatchDataModule, {"layout": "shared", "num_negatives": 999}, "neg"),
}


@pytest.mark.parametrize("name", NEGATIVES)
@pytest.mark.parametrize("cold", [{"split": "items"}, {"item_features": np.eye(44)}])
def test_training_never_sees_a_cold_item(name, cold):
    kind, options, field = NEGATIVES[name]
    datamodule = kind(random_matrix(), **options | cold)
    drawn = {i for batch in datamodule.train_dataloader() for i in getattr(batch, field).tolist()}
    assert drawn == set(datamodule.matrix().nonzero()[1].tolist())
    assert len(drawn) == (32 if "split" in cold else 40)


def test_split_items_ranks_each_splits_own_items_among_themselves():
    datamodule = fb.BPRDataModule(random_matrix(), split="items", val_size=0.2)
    items = {s: datamodule.matrix(s).toarray().any(0) for s in ("train", "val", "test")}
    assert [own.sum() for own in items.values()] == [28, 8, 4]
    assert (sum(items.values()) == 1).all()
    for split in ("val", "test"):
        (batch,) = getattr(datamodule, f"{split}_dataloader")()
        assert (~batch.seen.numpy() == items[split]).all()
        assert batch.target.sum() == datamodule.matrix(split).nnz
    assert "Held-out items, ranked among themselves: 8 val, 4 test" in datamodule.summary()
    with pytest.raises(DataError, match="Leave eval_negatives"):
        fb.BPRDataModule(split="items", eval_negatives=5)


def test_a_frame_with_no_named_ids_has_them_where_they_match_the_pairs():
    pairs = pa.table({"user": ["a", "a", "b"], "item": [1, 2, 3]})
    named = pd.DataFrame({"item": [1, 2, 3], "stars": [4, 2, 1], "price": [1.0, 2.0, 6.0]})
    expected = described(module(named, pairs))
    assert described(module(named.set_index("item").rename_axis(None), pairs)) == expected
    by_column = module(named.rename(columns={"item": "ware"}), pairs)
    assert described(by_column) == expected
    assert "taken from its column 'ware'" in str(by_column)
    ambiguous = pd.DataFrame({"stars": [3, 2, 1], "price": [1, 2, 6]}, index=[1, 2, 3])
    with pytest.raises(DataError, match="index, or in its column 'stars'"):
        module(ambiguous, pairs).setup()


@pytest.mark.parametrize(
    ("cells", "options", "clean"),
    [
        (["1,299", "2,100", "999"], {"decimal": "."}, [1299, 2100, 999]),
        (["01/02/2020", "02/01/2020", "03/03/2020"], {"day_first": True}, [31, 1, 62]),
    ],
)
def test_the_options_that_an_ambiguous_cell_asks_for_settle_it(cells, options, clean):
    ids = {"item": ["jam", "oil", "tea"]}
    with pytest.raises(DataError, match=next(iter(options))):
        module(ids | {"x": cells}).setup()
    assert described(module(ids | {"x": cells}, **options)) == described(module(ids | {"x": clean}))


def test_commas_part_a_list_and_a_script_without_spaces_is_read_by_its_characters():
    shop = {
        "item": ["jam", "oil", "tea", "new"],
        "genres": ["Action, Comedy", "Drama", "Comedy", "Drama, Action"],
        "title": ["红色果酱", "绿色橄榄油", "上等绿茶", "红茶"],
    }
    found = described(module(shop))["new"]
    assert set(found) == {"genres=drama", "genres=action", "title=红", "title=茶"}
