"""What a checkpoint holds of its ids, and what a model does with data that has others."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from lightning.pytorch import LightningModule

import freshbatch as fb
from freshbatch import DataError, models
from tests.helpers import epoch, quiet_trainer, random_matrix
from tests.released import checkpoints
from tests.released.helpers import STORED

from .helpers import (
    RECOMMENDERS,
    as_format_1,
    clicks,
    fitted,
    lists,
    new_recommender,
    next_week,
    recommender_data,
    table,
)

LEARNING = [name for name in RECOMMENDERS if name != "popularity"]


def renamed(rows):
    """As many users and items as before, but the last item now sorts first."""
    return [(user, "a" if item == "i39" else item) for user, item in rows]


def pairs_by_id(datamodule, split):
    cells = datamodule.matrix(split).tocoo()
    ids = datamodule.user_ids[cells.row], datamodule.item_ids[cells.col], cells.data
    return set(zip(*ids, strict=True))


@pytest.mark.parametrize("stage", ["fit", "validate", "test", "predict"])
@pytest.mark.parametrize("name", LEARNING)
def test_a_trainer_refuses_other_ids_of_the_same_number(trained, name, stage):
    other = recommender_data(name, renamed(clicks()))
    with pytest.raises(DataError, match="item 0 is 'a' in the data and 'i0' in the model"):
        getattr(quiet_trainer(max_epochs=1), stage)(trained(name).load(), datamodule=other)


def test_a_subclass_that_has_its_own_setup_is_checked_too(trained):
    class OwnSetup(models.MatrixFactorization):
        def setup(self, stage):
            pass

    model = OwnSetup.load_from_checkpoint(trained("mf").path)
    with pytest.raises(DataError, match="trained on other ids"):
        quiet_trainer().test(model, datamodule=recommender_data("mf", renamed(clicks())))


def test_what_was_right_before_still_runs(trained):
    def predicts(model, datamodule):
        return len(quiet_trainer().predict(model, datamodule=datamodule)[0].user) == 60

    run, other = trained("mf"), recommender_data("mf", renamed(clicks()))
    for path in (run.path, as_format_1(run.path)):
        assert predicts(run.load(path), fb.UserBatchDataModule(table(clicks()), split="none"))
        assert predicts(run.load(path), fb.BPRDataModule(run.datamodule.matrix()))
    assert predicts(trained("popularity").load(), other)
    assert predicts(untrained := new_recommender("mf", other), other)
    assert predicts(untrained, run.datamodule)
    other_users = [(f"x{user}", item) for user, item in clicks(seed=1)]
    assert predicts(trained("multvae").load(), recommender_data("multvae", other_users))


def test_a_subclass_may_have_attributes_named_like_the_ids():
    class Named(models.MatrixFactorization):
        def __init__(self):
            super().__init__(60, 40)
            self.user_ids = "mine"
            self.register_buffer("item_ids", torch.arange(3))

    model = fitted(Named(), recommender_data("mf", clicks()), epochs=1)
    assert (model.user_ids, model.item_ids.tolist()) == ("mine", [0, 1, 2])
    assert len(model.recommend("u1")) == 10


@pytest.mark.parametrize(
    "users",
    [
        pa.array([-5, 2**63 - 1, 7]),
        pa.array([2**64 - 1, 0, 3], pa.uint64()),
        pa.array([1, 2, 3], pa.int16()),
        pa.array(["007", "7", 'é"\n\0😀']),
    ],
)
def test_ids_keep_their_values_and_types(users, tmp_path):
    datamodule = fb.BPRDataModule(pa.table({"user": users, "item": ["x", "y", "z"]}))
    fitted(new_recommender("mf", datamodule), datamodule, tmp_path / "a.ckpt", 1)
    model = models.MatrixFactorization.load_from_checkpoint(tmp_path / "a.ckpt", weights_only=True)
    assert model.user_ids.dtype == datamodule.user_ids.dtype
    assert model.user_ids.tolist() == datamodule.user_ids.tolist()
    assert len(model.recommend(users, data=datamodule)) == 6


def test_ids_take_a_few_bytes_each():
    users = [f"customer-{number}" for number in range(50_000)]
    datamodule = fb.UserBatchDataModule(pa.table({"user": users, "item": np.arange(50_000) % 9}))
    checkpoint = {}
    new_recommender("mf", datamodule).take_ids(datamodule).on_save_checkpoint(checkpoint)
    assert checkpoint["freshbatch_ids"]["ids"]["user"]["labels"].nbytes < 4 * len(users)


@pytest.mark.parametrize("name", ["mf", "lightgcn", "multvae"])
def test_format_1_takes_its_ids_from_its_own_data_only(trained, name, tmp_path):
    run, other = trained(name), recommender_data(name, renamed(clicks()))
    model = run.load(path := as_format_1(run.path))
    assert model.item_ids is None
    for use in (
        lambda: model.recommend("u1", data=other),
        lambda: quiet_trainer().predict(model, datamodule=other),
        lambda: new_recommender(name, other).init_from(path, other),
    ):
        with pytest.raises(DataError, match="holds no ids, and was trained on other data"):
            use()
    with pytest.raises(DataError, match="holds no ids"):
        fb.BPRDataModule(table(clicks()), ids=path).setup()
    model = run.load(path)
    assert model.recommend(data=run.datamodule) == run.load().recommend(data=run.datamodule)
    assert model.recommend("u1", data=other) == run.load().recommend("u1", data=other)


@pytest.mark.parametrize(
    ("name", "attribute"),
    [
        ("bpr", "item_ids"),
        ("link", "entity_ids"),
        ("fever", "vocabulary"),
        ("graph", "class_labels"),
    ],
)
def test_a_released_checkpoint_becomes_one_with_ids(name, attribute, tmp_path):
    run = checkpoints.PYTHON_RUNS[name]
    model = run.model.load_from_checkpoint(STORED / "python" / f"{name}.ckpt")
    fitted(model, datamodule := run.datamodule(), tmp_path / "a.ckpt", 1)
    loaded = run.model.load_from_checkpoint(tmp_path / "a.ckpt")
    assert list(getattr(loaded, attribute)) == list(getattr(datamodule, attribute))


@pytest.mark.parametrize("given", ["path", "model", "datamodule"])
@pytest.mark.parametrize("options", [{}, {"split": "users"}, {"eval_negatives": 3}])
def test_kept_ids_come_first_and_the_split_stays(trained, given, options):
    run = trained("mf")
    rows = [row for row in next_week(clicks()) if row[0] != "u0" and row[1] != "i7"]
    source = table([(*row, 1 + at % 5) for at, row in enumerate(rows)])
    ids = {"path": run.path, "model": run.load(), "datamodule": run.datamodule}[given]
    kept, plain = (fb.BPRDataModule(source, ids=own, **options) for own in (ids, None))
    assert kept.user_ids.tolist() == [*run.datamodule.user_ids, "a"]
    assert kept.item_ids.tolist() == [*run.datamodule.item_ids, "b"]
    for split in ("train", "val", "test", "input"):
        assert pairs_by_id(kept, split) == pairs_by_id(plain, split)
    user, pos, neg = epoch(kept)
    assert kept.is_training_pair(user, pos).all()
    assert not kept.is_training_pair(user, neg).any()
    if "eval_negatives" in options:
        left, right = (
            {
                (data.user_ids[user], *data.item_ids[items])
                for batch in data.test_dataloader()
                for user, items in zip(batch.user, batch.candidates, strict=True)
            }
            for data in (kept, plain)
        )
        assert left == right


def test_kept_numbers_meet_new_text():
    old = fb.UserBatchDataModule(table([(10, 1), (9, 2)]))
    new = fb.UserBatchDataModule(table([("9", "2"), ("ann", "1")]), ids=old)
    assert (new.user_ids.tolist(), new.item_ids.tolist()) == (["9", "10", "ann"], [1, 2])
    smaller = fb.UserBatchDataModule(np.array([[1, 50]]), ids=fb.BPRDataModule(random_matrix()))
    assert (smaller.num_users, smaller.num_items) == (30, 51)


def test_the_checkpoint_of_any_model_gives_its_ids(tmp_path):
    class Plain(LightningModule):
        def training_step(self, batch, batch_idx):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD([torch.zeros(1)], 0)

    fitted(Plain(), old := recommender_data("mf", clicks()), tmp_path / "a.ckpt", 1)
    new = recommender_data("mf", next_week(clicks()), ids=tmp_path / "a.ckpt")
    assert new.item_ids.tolist() == [*old.item_ids, "b"]
    assert new.hparams["ids"] == str(tmp_path / "a.ckpt")


@pytest.mark.parametrize("name", LEARNING)
def test_init_from_keeps_the_old_weights_and_trains_on(trained, name, tmp_path):
    run = trained(name)
    old, new = run.load(), recommender_data(name, next_week(clicks()), ids=run.path, split="none")
    model = new_recommender(name, new).init_from(run.path, new)
    assert model.item_ids.tolist() == [*old.item_ids, "b"]
    if name == "lightgcn":  # its scores follow the new graph
        assert torch.equal(model.nodes.weight[[*range(60), *range(61, 101)]], old.nodes.weight)
    else:
        users = old.user_ids[2:]
        assert lists(model.recommend(users, data=new, exclude="b")) == lists(
            old.recommend(users, data=new)
        )
        assert model.recommend("a", data=new).schema.metadata[b"new_users"] == b"1"
    fitted(model, new, tmp_path / "next.ckpt", 1)
    result = run.load(tmp_path / "next.ckpt").recommend(["a", "u0"], k=41, data=new)
    assert result.schema.metadata[b"new_users"] == b"0"
    assert "b" in lists(result)["u0"]


def test_a_user_who_has_no_new_pairs_stays_known(trained):
    run = trained("mf")
    new = recommender_data("mf", [row for row in clicks() if row[0] != "u0"], ids=run.path)
    model = fitted(new_recommender("mf", new).init_from(run.load(), new), new, epochs=1)
    assert torch.equal(model.users.weight[0], run.load().users.weight[0])
    assert model.recommend("u0").schema.metadata[b"users_without_history"] == b"0"


def test_init_from_refuses_what_does_not_fit(trained):
    path, rows = trained("mf").path, next_week(clicks())
    plain, kept = recommender_data("mf", rows), recommender_data("mf", rows, ids=path)
    with pytest.raises(DataError, match="same checkpoint or model as ids="):
        new_recommender("mf", plain).init_from(path, plain)
    with pytest.raises(DataError, match=r"users.weight was \[60, 8\] and is now \[61, 9\]"):
        models.MatrixFactorization(61, 41, dim=9).init_from(path, kept)
    with pytest.raises(DataError, match=r"have no nodes\.weight"):
        new_recommender("lightgcn", kept).init_from(path, kept)
    with pytest.raises(DataError, match="ids of user-item pairs, but this data has links"):
        fb.LinkDataModule(ids=path).setup()
    with pytest.raises(DataError, match="knows no ids"):
        fb.BPRDataModule(ids=new_recommender("mf", kept))


def test_stored_vectors_do_not_outlive_their_weights(trained):
    model = trained("lightgcn").load()
    assert len(model.recommend("u1")) == 10
    model.load_state_dict(new_recommender("lightgcn", trained("lightgcn").datamodule).state_dict())
    with pytest.raises(DataError, match="scores from the training pairs"):
        model.recommend("u1")
