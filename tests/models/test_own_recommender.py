"""What a user's subclass of `Recommender` gets for its few lines."""

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from freshbatch import BPRDataModule, DataError
from freshbatch.models import Recommender
from tests.helpers import quiet_trainer, random_matrix, run_cli, same
from tests.models.helpers import two_ranks
from tests.models.own import FullTable, TwoTables
from tests.models.test_lean_step import Losses


def data(**options):
    return BPRDataModule(random_matrix(), batch_size=200, **options)


@pytest.mark.parametrize("model_class", [TwoTables, FullTable])
@pytest.mark.parametrize("evaluation", [{}, {"eval_negatives": 5}])
def test_it_mines_evaluates_predicts_and_loads(tmp_path, model_class, evaluation):
    torch.manual_seed(0)
    model, datamodule = model_class(30, 40), data(negatives="hard", **evaluation)
    before = [weight.detach().clone() for weight in model.parameters()]
    trainer = quiet_trainer(max_epochs=2)
    trainer.fit(model, datamodule)
    assert not same(before, model.parameters())
    assert {"train/loss", "val/ndcg@10", "val/coverage@20"} <= set(trainer.callback_metrics)
    assert 0 < trainer.test(model, datamodule, verbose=False)[0]["test/recall@20"] <= 1

    (lists,) = trainer.predict(model, datamodule)
    with torch.no_grad():
        assert torch.equal(lists.score, model.score_all(lists.user).gather(1, lists.item))
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    loaded = model_class.load_from_checkpoint(tmp_path / "a.ckpt")
    assert same(loaded.parameters(), model.parameters())


def test_mining_with_vectors_never_scores_the_whole_catalogue():
    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            shapes.add(getattr(result, "shape", None))
            return result

    shapes, model = set(), TwoTables(30, 5000)
    user, items = torch.arange(30), torch.randint(5000, (30, 4))
    with Watch():
        scores = model.score_items(user, items)
    assert (30, 4) in shapes
    assert (30, 5000) not in shapes
    torch.testing.assert_close(scores, model.score_all(user).gather(1, items))


@pytest.mark.parametrize("model_class", [TwoTables, FullTable])
@pytest.mark.parametrize("flags", [{}, {"accumulate_grad_batches": 2}])
def test_the_returned_loss_is_logged_as_an_epochs_mean(model_class, flags):
    losses = Losses()
    quiet_trainer(max_epochs=2, callbacks=[losses], **flags).fit(model_class(30, 40), data())
    assert losses.logged == pytest.approx(losses.expected, rel=1e-6)


def test_only_the_outermost_steps_loss_counts():
    class Doubled(TwoTables):
        def training_step(self, batch, batch_idx):
            return 2 * super().training_step(batch, batch_idx)

    losses = Losses()
    quiet_trainer(max_epochs=1, callbacks=[losses]).fit(Doubled(30, 40), data())
    assert losses.logged == pytest.approx(losses.expected, rel=1e-6)


def test_a_step_that_logs_the_loss_itself_keeps_its_figure():
    class Logging(TwoTables):
        def training_step(self, batch, batch_idx):
            self.log("train/loss", 7.0)
            return super().training_step(batch, batch_idx)

    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(Logging(30, 40), data())
    assert trainer.callback_metrics["train/loss"] == 7


def test_a_resume_in_mid_epoch_gives_the_same_weights_and_loss(tmp_path):
    def fit(ckpt_path=None, **flags):
        torch.manual_seed(0)
        model, trainer = TwoTables(30, 40), quiet_trainer(max_epochs=2, **flags)
        trainer.fit(model, data(negatives="hard"), ckpt_path=ckpt_path)
        return [*model.parameters(), trainer.callback_metrics["train/loss"]]

    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=2)
    whole = fit(callbacks=[saver], enable_checkpointing=True)
    assert same(whole, fit(tmp_path / "step=8.ckpt"))


def test_it_trains_on_two_ranks():
    with two_ranks() as ranks:
        trainer = quiet_trainer(max_epochs=1, **ranks)
        trainer.fit(TwoTables(30, 40), data())
    assert trainer.callback_metrics["train/loss"] == pytest.approx(0.69, abs=0.02)


def test_the_default_optimiser_takes_the_models_rate():
    models = TwoTables(3, 4, lr=0.2), FullTable(3, 4)
    assert [model.configure_optimizers()[0][0].defaults["lr"] for model in models] == [0.2, 0.01]


def test_it_runs_and_resumes_from_the_command_line(tmp_path):
    (configs := tmp_path / "conf" / "model").mkdir(parents=True)
    (configs / "own.yaml").write_text("_target_: tests.models.own.TwoTables\ndim: 8\n")
    model = f"--config-dir={configs.parent}", "model=own"
    options = "datamodule=bpr", "datamodule.negatives=hard", "trainer.max_epochs=2"
    metrics = run_cli(tmp_path, *options, *model, f"predictions={tmp_path}/top.csv")
    assert metrics["test/ndcg@10"] > 0
    assert (tmp_path / "top.csv").read_text().count("\n") > 10
    last = tmp_path / "checkpoints" / "last.ckpt"
    curves = torch.load(last)["callbacks"]["Recorder"]["history"]
    assert [epochs for epochs, _ in curves["train/loss"]] == [1, 2]
    assert TwoTables.load_from_checkpoint(last).users.shape[1] == 8
    best = f"ckpt_path={tmp_path}/checkpoints/best.ckpt"
    again = run_cli(tmp_path / "again", *model, best, "fit=false")
    assert again["test/ndcg@10"] == metrics["test/ndcg@10"]


@pytest.mark.parametrize("methods", [[], ["user_vectors"], ["item_vectors"]])
def test_a_recommender_that_cannot_score_is_refused_when_it_is_built(methods):
    model_class = type("Half", (Recommender,), {name: vars(TwoTables)[name] for name in methods})
    with pytest.raises(DataError, match=r"Half cannot score items\. Override both user_vectors"):
        model_class(3, 4)


@pytest.mark.parametrize(
    ("items", "found"), [(torch.nn.Embedding(4, 32), "Embedding"), (torch.ones(4, 5), r"\[4, 5\]")]
)
def test_vectors_of_the_wrong_kind_are_named(items, found):
    model = type("Wrong", (TwoTables,), {"item_vectors": lambda self: items})(3, 4)
    with pytest.raises(DataError, match=rf"\[2, dim\] and \[4, dim\], not \[2, 32\] and {found}"):
        model.score_all(torch.arange(2))
