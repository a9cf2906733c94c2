"""`recommend`, `similar_items` and `export`, from a checkpoint and with no Trainer."""

import copy
import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import torch

import freshbatch as fb
from freshbatch import DataError, models
from tests.helpers import quiet_trainer, random_matrix

from .helpers import (
    RECOMMENDERS,
    TASTES,
    OnlyScores,
    clicks,
    counts,
    fitted,
    lists,
    new_recommender,
    next_week,
    recommender_data,
    table,
)

every_model = pytest.mark.parametrize("name", RECOMMENDERS)
PERSONAL = [name for name in RECOMMENDERS if name != "popularity"]


def taste(id_):
    return int(id_[1:]) % TASTES


@every_model
def test_the_lists_are_the_trainers_whatever_is_added_to_the_source(trained, name):
    run = trained(name)
    batches = quiet_trainer().predict(run.load(), datamodule=run.datamodule)
    expected = {u: list(i) for b in batches for u, i in zip(b.user_id, b.item_id, strict=True)}
    model = run.load()
    assert model.user_ids.tolist() == run.datamodule.user_ids.tolist()
    assert model.item_ids.tolist() == run.datamodule.item_ids.tolist()
    result = model.recommend(data=run.datamodule)
    assert result.column_names == ["user_id", "rank", "item_id", "score"]
    assert lists(result) == expected
    rows = next_week(clicks())
    for data in (table(rows), recommender_data(name, rows, split_seed=5)):
        result = model.recommend(list(expected), data=data)
        assert lists(result) == expected
        assert counts(result) == {"unknown_data": 1}


@pytest.mark.parametrize("name", PERSONAL)
def test_a_new_user_gets_items_like_theirs(trained, name):
    history = {f"new{n}": [f"i{n + TASTES * step}" for step in range(5)] for n in range(TASTES)}
    result = trained(name).load().recommend(data=history, k=3)
    assert counts(result) == {"new_users": TASTES}
    for user, items in lists(result).items():
        assert [taste(item) for item in items] == [int(user[-1])] * 3
        assert not set(items) & set(history[user])


def test_a_model_that_has_only_scores_serves_new_users_and_similar_items():
    datamodule = fb.BPRDataModule(table(clicks()), batch_size=64)
    model = fitted(OnlyScores(datamodule.num_users, datamodule.num_items), datamodule, epochs=8)
    (items,) = lists(model.recommend(data={"new": ["i1", "i5", "i9", "i13"]}, k=2)).values()
    assert set(map(taste, items + model.similar_items("i1", k=2)["similar_id"].to_pylist())) == {1}


@every_model
def test_a_user_with_no_history_gets_the_popular_items(trained, name):
    run = trained(name)
    popular = models.Popularity(60, 40).take_ids(run.datamodule).recommend("u0")["item_id"]
    result = run.load().recommend(["nobody", "odd"], data={"odd": ["unknown"]})
    assert lists(result) == dict.fromkeys(["nobody", "odd"], popular.to_pylist())
    assert counts(result) == {"users_without_history": 2, "unknown_data": 1}
    by_id = dict(zip(run.datamodule.item_ids, run.datamodule.matrix().sum(0), strict=True))
    assert [by_id[item] for item in popular.to_pylist()] == sorted(by_id.values())[:-11:-1]


@pytest.mark.parametrize("name", ["mf", "neumf", "ease"])
def test_filters_keep_the_order_and_count_unknown_ids(trained, name, caplog):
    model, data = trained(name).load(), trained(name).datamodule
    users, stock = ["u3", "nobody", "u1"], [f"i{n}" for n in range(0, 40, 3)]
    whole = lists(model.recommend(users, k=1000, data=data))
    for _ in range(2):  # the second time with the same list, changed in place
        result = model.recommend(users, 99, data, items=[*stock, "x", "y"], exclude=("i3", "z"))
        assert lists(result) == {
            user: [item for item in items if item in stock and item != "i3"]
            for user, items in whole.items()
        }
        stock.pop()
    assert counts(result) == {"unknown_items": 2, "unknown_exclude": 1, "users_without_history": 1}
    assert "Ids in items that the model does not know: 2, such as 'x'." in caplog.text
    assert (
        len(model.recommend(users, data=data, items=[])) == len(model.recommend([], data=data)) == 0
    )


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        np.array,
        torch.tensor,
        pd.Series,
        pa.array,
        iter,
        lambda ids: map(str, ids),
        lambda ids: pd.Series(ids, dtype=float),
        lambda ids: list(np.array(ids)),
    ],
)
def test_ids_come_in_any_collection_and_numbers_match_text(form):
    datamodule = fb.BPRDataModule(table([(user[1:], item[1:]) for user, item in clicks()]))
    model = new_recommender("mf", datamodule).take_ids(datamodule)
    expected = model.recommend(["7", "12"], items=["3", "30", "31"])
    found = model.recommend(form([7, 12]), items=form([3, 30, 31]))
    assert len(expected) == 6
    assert found.drop_columns("user_id") == expected.drop_columns("user_id")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"users": [None]}, "users takes ids.*NoneType"),
        ({"items": [True, False]}, "items takes ids.*bool"),
        ({"items": pd.DataFrame({"item": ["i1"]})}, "not a DataFrame"),
        ({"exclude": {"u1": ["i1"]}}, "exclude takes ids.*dict"),
        ({"k": 0}, "k must be at least 1"),
        ({"data": np.array([[1, 2]])}, "cannot stand for the model's 60 ids"),
        ({"data": {"user": ["u1"], "item": ["i1"]}}, "pyarrow.table"),
        ({"data": "missing.csv"}, "missing.csv"),
    ],
)
def test_wrong_arguments_are_refused(trained, arguments, message):
    with pytest.raises(DataError, match=message):
        trained("mf").load().recommend(**{"users": "u1"} | arguments)


def test_a_matrix_of_the_models_shape_stands_for_its_ids(trained):
    model, data = trained("mf").load(), trained("mf").datamodule
    whole = sum(map(data.matrix, ("train", "val", "test")))
    assert model.recommend(data=whole) == model.recommend(data=data)


def test_indices_are_their_own_ids():
    datamodule = fb.BPRDataModule(random_matrix())
    model = fitted(new_recommender("mf", datamodule), datamodule, epochs=1)
    result = model.recommend([2, 30], k=40, data=np.array([[2, 5], [30, 6], [30, 40]]))
    assert {user: set(range(40)) - set(items) for user, items in lists(result).items()} == {
        2: {5},
        30: {6},
    }
    assert counts(result) == {"new_users": 1, "unknown_data": 1}


def test_a_source_is_read_as_the_training_data_was(tmp_path):
    rows = [(item, user, 5) for user, item in clicks()]
    pyarrow.csv.write_csv(table(rows, ("what", "who", "stars")), tmp_path / "old.csv")
    columns = {"user_column": "who", "item_column": "what", "value_column": "stars"}
    datamodule = fb.BPRDataModule(tmp_path / "old.csv", min_value=4, **columns)
    model = new_recommender("ease", datamodule).solve(datamodule)
    (tmp_path / "new.csv").write_text("what;who;stars\ni1;new;5\ni2;new;1\n")
    result = model.recommend(data=tmp_path / "new.csv")
    assert result == model.recommend(data={"new": ["i1"]}, exclude="i2")
    assert result == model.recommend(data=table([("new", "i1", 4), ("new", "i2", 3)]))


@pytest.mark.parametrize("name", ["multvae", "ease"])
def test_an_autoencoder_reads_the_latest_history_and_needs_one(trained, name):
    model = trained(name).load()
    with pytest.raises(DataError, match="Pass them as data="):
        model.recommend("u0")
    items = ["i1", "i5", "i9"]
    found = lists(model.recommend(data={"u0": items, "new": items}))
    assert found["u0"] == found["new"]


def test_serving_leaves_the_model_as_it_was_and_works_from_threads(trained):
    model, data = trained("multvae").load(), trained("multvae").datamodule
    model.decoder.eval()
    expected, state = model.recommend(data=data), torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        assert all(r == expected for r in pool.map(lambda _: model.recommend(data=data), range(20)))
    assert (model.training, model.encoder.training, model.decoder.training) == (True, True, False)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", ["mf", "lightgcn"])
def test_answers_follow_the_weights_in_a_loop_of_your_own(name, fused):
    datamodule = recommender_data(name, clicks())
    model = new_recommender(name, datamodule).take_ids(datamodule)
    optimizer = torch.optim.Adam(model.parameters(), 0.1, fused=fused)

    def answers(model):
        return model.similar_items("i1"), model.recommend(["u1", "new"], data={"new": ["i1"]})

    for _, batch in zip(range(3), datamodule.train_dataloader(), strict=False):
        before = answers(model)
        model.training_step(batch, 0).backward()
        optimizer.step()
        optimizer.zero_grad()
        assert before != answers(model) == answers(copy.deepcopy(model))


def test_a_model_with_no_ids_says_so(caplog):
    datamodule = fb.BPRDataModule(table(clicks()))
    model = new_recommender("mf", datamodule)
    assert model.user_ids is None
    with pytest.raises(DataError, match="knows no ids"):
        model.recommend("u1", data=table(clicks()))
    with caplog.at_level(logging.WARNING):
        assert len(model.recommend("u1", data=datamodule)) == 10
    assert "takes those of data=" in caplog.text
    with pytest.raises(DataError, match="built for 61 users"):
        models.MatrixFactorization(61, 40).take_ids(datamodule).recommend("u1")


def test_nan_weights_are_an_error(trained):
    model = trained("mf").load()
    with torch.no_grad():
        model.items.weight[3] = torch.nan
    for user in ("u1", "new"):
        with pytest.raises(DataError, match="NaN scores"):
            model.recommend(user, data={"new": ["i1"]})


@pytest.mark.parametrize("name", PERSONAL)
def test_similar_items_share_a_taste(trained, name):
    result = trained(name).load().similar_items(["i1", "unknown", "i2"], k=3, exclude=["i5"])
    assert result.column_names == ["item_id", "rank", "similar_id", "score"]
    assert counts(result) == {"unknown_ids": 1}
    found = lists(result, "item_id", "similar_id")
    assert {item: set(map(taste, near)) for item, near in found.items()} == {"i1": {1}, "i2": {2}}
    assert not {"i1", "i2", "i5"} & set(result["similar_id"].to_pylist())


def test_similarity_is_the_cosine_and_leaves_out_untrained_items():
    datamodule = fb.BPRDataModule({"train": table(clicks()), "test": table([("u1", "cold")])})
    model = new_recommender("mf", datamodule).take_ids(datamodule)
    result = model.similar_items(k=100)
    assert len(result) == 40 * 39
    assert len(model.similar_items("cold")) == 0
    vector = dict(zip(model.item_ids, model.items.weight.detach(), strict=True))
    for row in result.to_pylist()[::50]:
        cosine = torch.cosine_similarity(vector[row["item_id"]], vector[row["similar_id"]], 0)
        assert row["score"] == pytest.approx(cosine.item(), abs=1e-5)


@pytest.mark.parametrize("name", ["mf", "lightgcn", "gmf", "multvae", "als", "popularity", "own"])
def test_exported_vectors_give_the_scores(trained, name, tmp_path):
    model, data = trained(name).load(), trained(name).datamodule
    paths = model.export(tmp_path / "new" / "vectors", data if name == "multvae" else None)
    items, users = (pyarrow.parquet.read_table(path) for path in paths)
    assert pa.types.is_fixed_size_list(items["vector"].type)
    items, users = (dict(zip(*t.to_pydict().values(), strict=True)) for t in (items, users))
    assert (list(users), list(items)) == (data.user_ids.tolist(), data.item_ids.tolist())
    for row in model.recommend(k=2, data=data).to_pylist():
        product = np.dot(users[row["user_id"]], items[row["item_id"]])
        assert row["score"] == pytest.approx(product, abs=1e-4)


def test_an_autoencoder_exports_its_items_without_any_history(trained, tmp_path):
    model = trained("multvae").load()
    items, users = map(pyarrow.parquet.read_table, model.export(tmp_path))
    assert (len(items), len(users)) == (40, 0)
    assert items == pyarrow.parquet.read_table(
        model.export(tmp_path, trained("multvae").datamodule)[0]
    )


@pytest.mark.parametrize("name", ["neumf", "ease"])
def test_a_model_without_vectors_exports_nothing(trained, name, tmp_path):
    with pytest.raises(DataError, match="none to export"):
        trained(name).load().export(tmp_path, trained(name).datamodule)
    assert not list(tmp_path.iterdir())


def test_a_mapping_keeps_users_who_have_no_items_and_matches_whole_floats():
    pairs = pa.table({"user": [7, 8, 9], "item": [1, 1, 2]})
    datamodule = fb.BPRDataModule(pairs, split="none")
    model = models.Popularity(3, 2).take_ids(datamodule)
    found = model.recommend(k=1, data={7.0: [1], "new": []})
    assert lists(found) == {"7": [2], "new": [1]}
    assert lists(model.recommend(k=1, data={"new": []})) == {"new": [1]}
