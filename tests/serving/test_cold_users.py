"""Under a Trainer, users that training never saw get the scores that `recommend` gives them."""

import numpy as np
import pytest
import scipy.sparse
import torch

import freshbatch as fb
from freshbatch import DataError, models
from tests.helpers import quiet_trainer

from .helpers import RECOMMENDERS, clicks, fitted, lists, new_recommender, recommender_data, table


def metrics(model, datamodule, stage="test"):
    return getattr(quiet_trainer(), stage)(model, datamodule=datamodule, verbose=False)[0]


def predicted(model, datamodule):
    batches = quiet_trainer().predict(model, datamodule=datamodule)
    return {u: list(i) for b in batches for u, i in zip(b.user_id, b.item_id, strict=True)}


@pytest.mark.parametrize("options", [{}, {"eval_layout": "dense"}, {"eval_negatives": 9}])
@pytest.mark.parametrize("name", ["mf", "lightgcn", "neumf", "multvae", "ease", "als"])
def test_cold_users_score_as_with_popularity(name, options):
    cold = [(f"new{n}", f"i{n * step % 40}") for n in range(1, 9) for step in (1, 3, 7)]
    datamodule = RECOMMENDERS[name][1]({"train": table(clicks()), "test": table(cold)}, **options)
    model = fitted(new_recommender(name, datamodule), datamodule, epochs=1)
    assert metrics(model, datamodule) == metrics(models.Popularity(68, 40), datamodule)
    assert predicted(model, datamodule) == lists(model.recommend(data=datamodule))


def test_a_users_own_scores_stay_as_they_are():
    datamodule = fb.BPRDataModule({"train": table(clicks()), "test": table([("newcomer", "i1")])})
    model = fitted(new_recommender("own", datamodule), datamodule, epochs=1)
    (batch,) = quiet_trainer().predict(model, datamodule=datamodule)
    scores = model.score_all(torch.tensor([60]))[0].detach()
    assert batch.score[60].tolist() == pytest.approx(scores[batch.item[60]].tolist(), abs=1e-5)


@pytest.mark.parametrize("name", [name for name in RECOMMENDERS if name != "popularity"])
def test_held_out_users_are_scored_from_their_input(name):
    options = {"split": "users", "test_size": 0.2, "input_size": 0.6}
    datamodule = recommender_data(name, clicks(100), **options)
    model = fitted(new_recommender(name, datamodule), datamodule)
    found = metrics(model, datamodule)
    assert (
        found["test/ndcg@10"] > 2 * metrics(models.Popularity(100, 40), datamodule)["test/ndcg@10"]
    )
    dense = recommender_data(name, clicks(100), eval_layout="dense", **options)
    assert metrics(model, dense) == pytest.approx(found)

    targets = datamodule.matrix("test").toarray() > 0
    users = np.flatnonzero(targets.any(1))
    served = lists(model.recommend(datamodule.user_ids[users], data=datamodule.matrix("input")))
    hits = [np.isin(datamodule.item_ids[targets[u]], served[datamodule.user_ids[u]]) for u in users]
    assert found["test/recall@10"] == pytest.approx(np.mean([hit.mean() for hit in hits]))
    sampled = recommender_data(name, clicks(100), eval_negatives=25, **options)
    popular = metrics(models.Popularity(100, 40), sampled)["test/ndcg@10"]
    assert metrics(model, sampled)["test/ndcg@10"] > 2 * popular


def test_multvae_predicts_from_all_splits_and_is_tested_from_training_alone(trained):
    model, datamodule = trained("multvae").load().eval(), trained("multvae").datamodule
    (batch,) = quiet_trainer().predict(model, datamodule=datamodule)
    whole = sum(map(datamodule.matrix, ("train", "val", "test")))
    assert torch.allclose(
        batch.score, model(torch.tensor(whole.toarray())).gather(1, batch.item.clone()), atol=1e-5
    )
    metrics(model, datamodule)
    expected = model(torch.tensor(datamodule.matrix().toarray()))
    assert torch.allclose(model.score_all(torch.arange(60)), expected)


@pytest.mark.parametrize("name", ["multvae", "lightgcn", "ease", "popularity"])
def test_a_trainer_keeps_a_given_history_until_it_is_withdrawn(trained, name):
    model, datamodule, users = (
        trained(name).load().eval(),
        trained(name).datamodule,
        torch.arange(60),
    )
    model.set_history(scipy.sparse.eye_array(60, 40))
    given = model.score_all(users).clone()
    for stage in ("test", "predict"):
        metrics(model, datamodule) if stage == "test" else predicted(model, datamodule)
        assert torch.equal(model.score_all(users), given)
    model.set_history(None)
    assert metrics(model, datamodule) == metrics(trained(name).load(), datamodule)


def test_on_online_retail_the_baselines_and_fold_in_reach_their_targets(real_data):
    datamodule = fb.BPRDataModule(real_data / "online_retail" / "split")
    torch.manual_seed(0)
    for kind, least in ((models.EASE, 0.20), (models.ALS, 0.17)):
        model = kind(datamodule.num_users, datamodule.num_items).solve(datamodule)
        assert metrics(model, datamodule)["test/ndcg@10"] >= least
    source = real_data / "online_retail" / "interactions.csv.xz"
    datamodule = fb.BPRDataModule(source, split="users", batch_size=8192)
    sizes = datamodule.num_users, datamodule.num_items
    model = fitted(models.MatrixFactorization(*sizes), datamodule, epochs=2)
    popular = metrics(models.Popularity(*sizes), datamodule)["test/ndcg@10"]
    assert metrics(model, datamodule)["test/ndcg@10"] >= 2 * popular


def test_whole_users_are_held_out_and_never_trained_on():
    rows = [*((*row, 1) for row in clicks(100)), ("one", "i1", 1), ("one", "i2", -1)]
    rows += [(f"u{user}", "disliked", -1) for user in range(100)]
    datamodule = fb.UserBatchDataModule(table(rows), split="users", val_size=0.2, input_size=0.75)
    train, val, test, inputs = (
        datamodule.matrix(s).toarray() for s in ("train", "val", "test", "input")
    )
    assert sum(map(np.count_nonzero, (train, val, test, inputs))) == len(rows)
    assert [part.any(1).sum() for part in (train, val, test, inputs)] == [71, 20, 10, 30]
    held_out = inputs.any(1)
    assert not train[held_out].any()
    assert (val + test).min() == 0
    liked = (inputs + val + test > 0).sum(1)
    assert np.abs((val + test).sum(1) - 0.25 * liked).max() <= 0.5
    trained_on = torch.cat([batch.user for batch in datamodule.train_dataloader()])
    assert sorted(trained_on.tolist()) == np.flatnonzero(~held_out).tolist()
    for user, items in datamodule.train_dataloader():
        assert np.array_equal(items, train[user])
    for user, target, seen in datamodule.test_dataloader():
        assert np.array_equal(target, test[user] > 0)
        assert np.array_equal(seen, inputs[user] != 0)
    assert "Held-out users: 20 val, 10 test" in datamodule.summary()
    with pytest.raises(DataError, match="comes split already"):
        fb.BPRDataModule({"train": table(rows), "test": table(rows)}, split="users").setup()
