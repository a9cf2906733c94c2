"""SASRec ignores padding and the future, learns an order, and serves sessions."""

from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
import torch

import freshbatch as fb
from freshbatch import DataError
from freshbatch.models import ALS, EASE, Popularity, SASRec
from tests.helpers import quiet_trainer, run_cli
from tests.serving.helpers import fitted, lists, table

ITEMS = 30
both_objectives = pytest.mark.parametrize("objective", ["next", "masked"])


def walks(users=120):
    """Synthetic sessions in which item n + 1 always follows item n."""
    return [
        (f"u{user}", f"i{(7 * user + step) % ITEMS}")
        for user in range(users)
        for step in range(5 + user % 6)
    ]


def trained(path=None, objective="next", temperature=None, id_dropout=0.0, **options):
    options = {"batch_size": 16, "num_negatives": 16, "objective": objective} | options
    datamodule = fb.SequenceDataModule(table(walks()), **options)
    torch.manual_seed(0)
    settings = {"objective": objective, "temperature": temperature, "lr": 0.02, "dropout": 0.1}
    model = SASRec(ITEMS, dim=16, k=1, id_dropout=id_dropout, **settings)
    return fitted(model, datamodule, path, 40 if objective == "masked" else 6), datamodule


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    trained(path := tmp_path_factory.mktemp("sasrec") / "a.ckpt")
    return path


def inputs():
    torch.manual_seed(0)
    return torch.randint(ITEMS, (5, 6)), torch.arange(6) >= torch.arange(5)[:, None]


@both_objectives
def test_no_output_depends_on_the_padding(objective):
    items, mask = inputs()
    model = SASRec(ITEMS, dim=8, layers=2, objective=objective).eval()
    outputs = model(items, mask)
    assert torch.equal(model(items.where(mask, 10**6), mask), outputs)
    for row in range(5):
        alone = items[row : row + 1, row:], mask[row : row + 1, row:]
        torch.testing.assert_close(model(*alone)[0], outputs[row, row:])
        torch.testing.assert_close(model.score_next(*alone)[0], model.score_next(items, mask)[row])
    assert model(items, mask & False).isfinite().all()


def test_no_output_depends_on_later_positions():
    items, mask = inputs()
    model = SASRec(ITEMS, dim=8, layers=2).eval()
    outputs, changed = model(items, mask), items.clone()
    changed[:, 4:] = (items[:, 4:] + 1) % ITEMS
    assert torch.equal(model(changed, mask)[:, :4], outputs[:, :4])
    assert not torch.allclose(model(changed, mask)[:, 4:], outputs[:, 4:])
    torch.testing.assert_close(model(items[:, :4], mask[:, :4]), outputs[:, :4])


@pytest.mark.parametrize("options", [{}, {"layout": "grouped"}, {"num_negatives": 0}])
@both_objectives
def test_the_loss_is_the_same_where_padding_is_weighed_out_and_not_dropped(
    options, objective, monkeypatch
):
    datamodule = fb.SequenceDataModule(
        table(walks(9)), padding="fixed", max_length=9, objective=objective, **options
    )
    (batch,) = datamodule.train_dataloader()
    model = SASRec(ITEMS, dim=8, dropout=0, objective=objective)
    expected = model.training_step(batch, 0)
    monkeypatch.setattr("freshbatch.ops.host.is_readable", lambda _: False)
    torch.testing.assert_close(model.training_step(batch, 0), expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"objective": "masked"},
        {"layout": "grouped", "num_negatives": 4, "eval_negatives": 10},
        {"num_negatives": 0, "temperature": 0.1, "mask_seen": False},
    ],
)
def test_it_learns_the_order_and_popularity_does_not(options):
    model, datamodule = trained(**options)
    baseline = Popularity(datamodule.num_users, ITEMS, k=1)
    ours, theirs = (
        quiet_trainer().test(m, datamodule, verbose=False)[0] for m in (model, baseline)
    )
    assert ours["test/hit@1"] > 0.9 > 0.3 > theirs["test/hit@1"]


def test_a_checkpoint_serves_sessions_that_it_never_saw_in_their_order(checkpoint):
    model = SASRec.load_from_checkpoint(checkpoint, weights_only=True)
    sessions = {"a": ["i3", "i20", "unknown"], "b": ["i20", "i3"], "c": []}
    found = model.recommend(k=1, data=sessions)
    assert [lists(found)[name] for name in "ab"] == [["i21"], ["i4"]]
    assert found.schema.metadata[b"users_without_history"] == b"1"
    timed = table([("a", "i20", 1, 1_700_000_009), ("a", "i3", 1, 1_700_000_000)])
    assert lists(model.recommend("a", 1, timed)) == {"a": ["i21"]}
    assert "i4" not in lists(model.recommend("a", 5, {"a": ["i4", "i3"]}))["a"]
    assert model.similar_items("i3", 2).num_rows == 2
    with pytest.raises(DataError, match="Pass them as data="):
        model.recommend("u1")
    with pytest.raises(DataError, match="data has none"):
        model.recommend("u1", data=fb.BPRDataModule(table(walks())))


def test_recommend_predict_and_export_agree(checkpoint, tmp_path):
    model = SASRec.load_from_checkpoint(checkpoint)
    datamodule = fb.SequenceDataModule(table(walks(150)))  # it has users that training lacked
    served = model.recommend(data=datamodule)
    datamodule.write_predictions(quiet_trainer().predict(model, datamodule), tmp_path / "a.parquet")
    assert lists(pyarrow.parquet.read_table(tmp_path / "a.parquet")) == lists(served)
    items, users = map(pyarrow.parquet.read_table, model.export(tmp_path, datamodule))
    best = np.array(items["vector"].to_pylist())[items[0].to_pylist().index(served[2][0].as_py())]
    assert best @ users["vector"][0].as_py() == pytest.approx(served["score"][0].as_py(), rel=1e-4)


def test_a_user_with_no_event_is_predicted_the_popular_items():
    pairs = np.array([[0, 1], [0, 2], [2, 2], [2, 0]])
    datamodule = fb.SequenceDataModule(pairs, split="none")
    (found,) = quiet_trainer().predict(SASRec(3, dim=4, top_k=1), datamodule)
    assert found.item.tolist() == [[0], [2], [1]]


def test_a_model_and_data_that_disagree_are_refused():
    for options in ({"objective": "masked"}, {"max_length": 51}):
        with pytest.raises(DataError, match="Give SASRec the same"):
            fitted(SASRec(ITEMS), fb.SequenceDataModule(table(walks()), **options))
    with pytest.raises(DataError, match="datamodule=sequence"):
        fitted(SASRec(ITEMS), fb.BPRDataModule(table(walks())))


def test_the_command_trains_serves_a_new_source_and_starts_from_its_checkpoint(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    pyarrow.csv.write_csv(table(walks()), "old.csv")
    pyarrow.csv.write_csv(table([("new", "i9"), ("new", "i2"), ("b", "x"), ("b", "i5")]), "new.csv")
    quick = "datamodule.batch_size=16", "trainer.max_epochs=6", "model.lr=0.01"
    metrics = run_cli(Path("first"), "datamodule=sequence", "datamodule.source=old.csv", *quick)
    assert metrics["test/ndcg@10"] > 0.9 > metrics["popularity/test/ndcg@10"]
    best, later = "first/checkpoints/best.ckpt", ("datamodule.source=new.csv", "plots=false")
    run_cli(
        Path("b"), f"ckpt_path={best}", "fit=false", "predictions=top.parquet", "query.k=1", *later
    )
    assert lists(pyarrow.parquet.read_table("top.parquet")) == {"b": ["i6"], "new": ["i3"]}
    run_cli(Path("c"), f"init_from={best}", "refit=true", "predictions=top.parquet", *later)
    assert set(lists(pyarrow.parquet.read_table("top.parquet"))) == {"b", "new"}


def test_item_features_let_it_read_and_recommend_items_that_are_newer_than_its_training(tmp_path):
    tags = {f"i{n}": [f"tag{n}"] for n in range(ITEMS)}
    trained(tmp_path / "a.ckpt", id_dropout=0.5, item_features=tags)
    model = SASRec.load_from_checkpoint(tmp_path / "a.ckpt", weights_only=True)
    newer = model.with_features(item_features={"like 4": ["tag4"], "like 20": ["tag20"]})
    found = newer.recommend(k=1, data={"a": ["i3"], "b": ["i19"]}, items=["like 4", "like 20"])
    assert lists(found) == {"a": ["like 4"], "b": ["like 20"]}
    assert lists(newer.recommend(k=1, data={"c": ["like 4"]})) == {"c": ["i5"]}
    with pytest.raises(DataError, match="without user_features"):
        model.with_features(user_features={"u1": ["x"]})


def test_serving_reads_no_longer_a_window_than_training_did():
    model, datamodule = trained(max_length=2)
    (predicted,) = quiet_trainer().predict(model, datamodule)
    served = model.recommend(data=datamodule)["score"].to_numpy()
    np.testing.assert_allclose(served, predicted.score.flatten(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("negatives", [None, 20])
@pytest.mark.parametrize("model_class", [EASE, ALS])
def test_baselines_score_held_out_sessions_from_their_input(model_class, negatives):
    rows = [
        (f"u{user}", f"i{user % 10}.{(user + n) % 3}") for user in range(200) for n in (0, 1, 2)
    ]
    datamodule = fb.SequenceDataModule(table(rows), split="users", eval_negatives=negatives)
    model = fitted(model_class(datamodule.num_users, datamodule.num_items, k=2), datamodule)
    assert quiet_trainer().test(model, datamodule, verbose=False)[0]["test/hit@2"] == 1
