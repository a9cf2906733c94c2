"""The two-tower model with histories and features, for known and for new users and items."""

import json
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
import pytest
import torch
from torch.nn import functional

import freshbatch as fb
from freshbatch import DataError
from freshbatch.models import TwoTower, sampled_softmax
from freshbatch.models.common.bags import Bags, sum_bags
from freshbatch.models.recsys.two_tower import _TINY
from tests.helpers import quiet_trainer, run_cli
from tests.serving.helpers import TASTES, clicks, fitted, lists, next_week, table


def shelves(numbers):
    return {f"i{n}": {"shelf": f"s{n % TASTES}", "price": n % 3} for n in numbers}


def clubs(numbers):
    return {f"u{n}": f"club{n % TASTES}" for n in numbers}


def data(rows=None, **options):
    usual = {"layout": "shared", "num_negatives": 32, "batch_size": 64}
    usual |= {"item_features": shelves(range(44)), "user_features": clubs(range(60))}
    return fb.BPRDataModule(table(rows or clicks()), **usual | options)


def new_model(datamodule, **options):
    torch.manual_seed(0)
    return TwoTower(datamodule.num_users, datamodule.num_items, dim=16, lr_decay=1, **options)


def tastes(ids):
    return {int(id_[1:]) % TASTES for id_ in ids}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    path, datamodule = tmp_path_factory.mktemp("two-tower") / "a.ckpt", data()
    fitted(new_model(datamodule), datamodule, path, epochs=8)
    return path


@pytest.fixture
def model(checkpoint):
    return TwoTower.load_from_checkpoint(checkpoint, weights_only=True)


def test_the_bag_kernel_has_the_sums_and_gradients_of_torch(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    torch.manual_seed(0)
    offsets = torch.tensor([0, 0, 7, 30])
    bags = Bags(torch.randint(9, (30,)).int(), torch.rand(30), offsets, 23)
    rows, slopes, start = torch.arange(2000) % 3, torch.randn(2000, 41), torch.randn(9, 41)
    results = []
    for weights in (start.clone().requires_grad_(), start.double().requires_grad_()):
        (sums := sum_bags(weights, bags, rows)).backward(slopes)
        results.append([sums.float(), weights.grad.float()])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("max_history", [0, 3, 99])
def test_a_positive_is_scored_by_the_user_without_it(max_history):
    datamodule = data()
    model = new_model(datamodule, id_dropout=0, max_history=max_history).take_ids(datamodule)
    user, pos, neg, mask, log_q = batch = next(iter(datamodule.train_dataloader()))
    loss = model.training_step(batch, 0)

    items, _, mean = model._raw_items()
    history = model._history.table.contains(user[:, None], torch.arange(model.num_items)).float()
    assert history.sum(1).max() == min(
        max_history, (datamodule.matrix()[user.numpy()]).sum(1).max()
    )
    history /= history.sum(1, keepdim=True).clamp(min=1).sqrt()
    whole = model._own_part(user) + history @ (items - mean)
    rest = whole - history.gather(1, pos[:, None]) * items[pos]
    units = rest / (rest.square().sum(1, keepdim=True) + _TINY).sqrt()
    users = functional.pad(units / model.temperature, (0, 1), value=1)
    scores = (users * model.item_vectors()[pos]).sum(1), model.score_all(user)[:, neg]
    torch.testing.assert_close(loss, sampled_softmax(*scores, mask, log_q), atol=1e-4, rtol=0)


def test_held_out_items_are_ranked_by_their_features():
    datamodule = data(split="items", test_size=0.3, user_features=None)
    model = fitted(new_model(datamodule, k=2), datamodule, epochs=8)
    assert quiet_trainer().test(model, datamodule, verbose=False)[0]["test/hit@2"] > 0.85


def test_a_checkpoint_alone_recommends_items_that_had_only_features(model):
    cold = [f"i{n}" for n in range(40, 44)]
    found = lists(model.recommend(["u1", "u2"], k=1, items=cold))
    assert found == {"u1": ["i41"], "u2": ["i42"]}
    assert tastes(model.similar_items("i43", 3)["similar_id"].to_pylist()) == {3}


def test_a_new_user_is_scored_from_their_history_or_their_features(model):
    assert tastes(lists(model.recommend("ann", 4, {"ann": ["i2", "i6"]}))["ann"]) == {2}
    knowing = model.with_features(user_features=clubs([101]))
    assert tastes(lists(knowing.recommend("u101", 4))["u101"]) == {1}
    assert model.recommend("u101", 4).schema.metadata[b"users_without_history"] == b"1"


def test_items_that_are_newer_than_the_training_are_recommended(model, tmp_path):
    later = data(next_week(clicks()), item_features=shelves(range(1, 104)))
    new = [f"i{n}" for n in range(100, 104)]
    knowing = model.with_features(item_features=shelves(range(100, 104)))
    for found in (knowing.recommend("u3", 1, items=new), model.recommend("u3", 1, later, new)):
        assert lists(found) == {"u3": ["i103"]}
    assert tastes(lists(knowing.recommend("ann", 3, {"ann": ["i102"]}))["ann"]) == {2}
    before, after = (own.recommend("u3", 5, items=model.item_ids) for own in (model, knowing))
    assert lists(before) == lists(after)
    assert len(model.item_ids) == 44
    assert "i103" in pyarrow.parquet.read_table(model.export(tmp_path, later)[0])[0].to_pylist()
    with pytest.raises(DataError, match="lacks the column 'price'"):
        model.with_features(item_features={"i200": {"shelf": "s1"}})


def test_other_data_is_read_with_the_encoding_of_training(model):
    expected = quiet_trainer().test(model, data(), verbose=False)
    changed = shelves(range(44))
    changed["i41"]["shelf"] = "a"  # it has no pairs, so the vocabulary stays
    other = data(item_features=changed, feature_kinds={"price": "category"})
    found = quiet_trainer().validate(model, other, verbose=False)
    assert model.items.encoding.number_names == ["price"]
    assert found[0]["val/recall@10"] > 0.9
    assert quiet_trainer().test(model, data(), verbose=False) == expected


def test_init_from_keeps_the_weights_of_features_by_name(model, checkpoint):
    features = shelves(range(44)) | {"b": {"shelf": "a new shelf", "price": 1}}
    later = data(next_week(clicks()), ids=checkpoint, item_features=features)
    started = new_model(later).init_from(checkpoint, later)
    assert started.items.encoding.token_names[0] == "shelf=a new shelf"
    assert torch.equal(started.items.tokens[1:], model.items.tokens)
    assert started.items.is_trained.sum() == 40
    assert fitted(started, later, epochs=1).items.is_trained.sum() == 41


def test_a_state_dict_needs_the_features_again(model):
    datamodule = data()
    copy = new_model(datamodule)
    copy.load_state_dict(model.state_dict())
    with pytest.raises(DataError, match="but not the features"):
        copy.item_vectors()
    found = copy.take_ids(datamodule).recommend(data=datamodule)
    assert found == model.recommend(data=datamodule)


def test_other_layouts_are_refused():
    datamodule = data(layout="flat", num_negatives=1)
    with pytest.raises(DataError, match="layout='shared'"):
        fitted(new_model(datamodule), datamodule)


@pytest.mark.parametrize("name", ["bpr", "user_batch"])
def test_the_command_trains_and_serves_new_items(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyarrow.csv.write_csv(table(clicks()), "clicks.csv")
    for file, count in (("items, old.json", 40), ("new.json", 48)):
        Path(file).write_text(json.dumps(shelves(range(count))))
    usual = f"datamodule={name}", "model=two_tower", "datamodule.source=clicks.csv", "plots=false"
    run_cli(Path("first"), *usual, "datamodule.item_features=items, old.json")
    Path("items, old.json").unlink()
    asking = "ckpt_path=first/checkpoints/best.ckpt", "fit=false", "test=false", "query.k=1"
    asking += "predictions=top.parquet", "query.users=[u2]", "query.items=[i44,i45,i46]"
    run_cli(Path("second"), *asking, "datamodule.item_features=new.json")
    assert lists(pyarrow.parquet.read_table("top.parquet")) == {"u2": ["i46"]}
    run_cli(Path("third"), *asking[:-1])
    assert tastes(lists(pyarrow.parquet.read_table("top.parquet"))["u2"]) == {2}
