"""What holds for the training step of every model."""

from functools import partial

import pytest
import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from lightning.pytorch.tuner import Tuner

from freshbatch import BPRDataModule, DataError
from freshbatch.models import Popularity
from freshbatch.ops import host
from tests.helpers import quiet_trainer, random_matrix, same
from tests.models.helpers import MODELS, TABLE_MODELS, Waits, build, fit, two_ranks

SPARSE = [(name, {"sparse": True}) for name in TABLE_MODELS]
EVERY = [*((name, {}) for name in MODELS), *SPARSE]


class Losses(Callback):
    """Each epoch's mean loss worked out by hand, and as callbacks find it logged."""

    def __init__(self):
        self.steps, self.expected, self.logged = [], [], []

    def on_train_batch_end(self, trainer, model, outputs, batch, batch_idx):
        loss = outputs["loss"].item() * trainer.accumulate_grad_batches
        self.steps.append((loss * len(batch[0]), len(batch[0])))

    def on_train_epoch_end(self, trainer, model):
        total, examples = model.all_gather(torch.tensor(self.steps).sum(0)).view(-1, 2).sum(0)
        self.expected.append(float(total / examples))
        self.logged.append(float(trainer.callback_metrics["train/loss"]))
        self.steps = []


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x.nonzero(),
        lambda x: x.unique(),
        lambda x: x[x > 1],
        lambda x: x.bincount(),
        lambda x: x.repeat_interleave(x),
    ],
)
def test_the_detector_finds_reads(read):
    with Waits() as waits:
        read(torch.arange(3))
    assert waits.found


@pytest.mark.parametrize(("name", "options"), EVERY, ids=str)
def test_a_step_neither_logs_nor_waits_for_the_device(monkeypatch, name, options):
    monkeypatch.setattr(host, "is_readable", lambda tensor: False)  # as on an accelerator
    monkeypatch.setattr("freshbatch.ops.backends._KERNEL_BACKENDS", ())  # where Numba cannot run
    waits, logged_at = Waits(), []

    class Watch(Callback):
        def on_train_start(self, trainer, model):
            advance = trainer.fit_loop.epoch_loop.advance

            def watched(fetcher):
                if trainer.global_step not in (1, 2):
                    return advance(fetcher)
                with waits:
                    advance(fetcher)

            trainer.fit_loop.epoch_loop.advance = watched

    def log(model, *args, **kwargs):
        logged_at.append(model.global_step)

    monkeypatch.setattr(LightningModule, "log", log)
    model, datamodule = build(name, **options)
    batches = [batch for batch, _ in zip(datamodule.train_dataloader(), range(4), strict=False)]
    monkeypatch.setattr(datamodule, "train_dataloader", lambda: iter(batches))
    quiet_trainer(max_steps=4, limit_val_batches=0, callbacks=[Watch()]).fit(model, datamodule)
    assert waits.found == []
    assert set(logged_at) == {4}


@pytest.mark.parametrize("flags", [{}, {"accumulate_grad_batches": 2}, {"limit_train_batches": 3}])
def test_the_logged_loss_is_the_mean_over_an_epochs_examples(flags):
    losses = Losses()
    fit("mf", callbacks=[losses], **flags)
    assert losses.logged == pytest.approx(losses.expected, rel=1e-6)


@pytest.mark.parametrize("step", [2, 6, 8])  # an epoch has 6
def test_the_logged_loss_survives_a_resume(tmp_path, step):
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=2)
    whole = Losses()
    assert fit("mf", callbacks=[saver, whole], enable_checkpointing=True).global_step == 12
    epochs = -(-step // 6)
    resumed = fit("mf", ckpt_path=tmp_path / f"step={step}.ckpt", max_epochs=epochs)
    assert resumed.trainer.callback_metrics["train/loss"] == whole.logged[epochs - 1]


@pytest.mark.parametrize("accumulate", [1, 3])
def test_batches_that_a_resume_repeats_count_once(tmp_path, accumulate):
    class Failure(Callback):
        def on_after_backward(self, trainer, model):
            if trainer.fit_loop.batch_idx == 4:
                raise ArithmeticError

    train, whole, resumed = (
        partial(fit, "mf", accumulate_grad_batches=accumulate),
        Losses(),
        Losses(),
    )
    train(callbacks=[whole])
    with pytest.raises(ArithmeticError):
        train(
            callbacks=[Failure(), OnExceptionCheckpoint(tmp_path, "a")], enable_checkpointing=True
        )
    train(callbacks=[resumed], ckpt_path=tmp_path / "a.ckpt")
    assert resumed.logged == whole.logged


class SavedLosses(Losses):
    def __init__(self, path):
        super().__init__()
        self.path = path

    def on_train_end(self, trainer, model):
        if trainer.is_global_zero:
            torch.save((self.logged, self.expected), self.path)


def test_the_logged_loss_covers_all_ranks_and_their_resume(tmp_path):
    def run(*callbacks, **flags):
        callbacks = [SavedLosses(tmp_path / "losses.pt"), *callbacks]
        with two_ranks() as ranks:
            model = fit("mf", callbacks=callbacks, **ranks, **flags)
        return model, *torch.load(tmp_path / "losses.pt")

    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=2)
    whole, logged, expected = run(saver, enable_checkpointing=True)
    assert logged == pytest.approx(expected, rel=1e-6)
    resumed, logged_again, _ = run(ckpt_path=tmp_path / "step=2.ckpt")
    assert logged_again == logged
    assert same(resumed.parameters(), whole.parameters())


def test_sparse_refuses_several_ranks():
    with two_ranks() as ranks, pytest.raises(Exception, match="one device only"):
        fit("mf", {"sparse": True}, **ranks)


def test_popularity_refuses_a_distributed_fit():
    with two_ranks() as ranks, pytest.raises(Exception, match="needs no fit"):
        quiet_trainer(max_epochs=1, **ranks).fit(Popularity(30, 40), BPRDataModule(random_matrix()))


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true"])
@pytest.mark.parametrize(("name", "options"), EVERY, ids=str)
def test_half_precision_with_clipping_and_accumulation(name, options, precision):
    flags = {"gradient_clip_val": None if options else 0.5, "accumulate_grad_batches": 2}
    model = fit(name, options, precision=precision, max_steps=2, **flags)
    assert model.trainer.callback_metrics["train/loss"].isfinite()
    assert all(weight.isfinite().all() for weight in model.parameters())
    assert not same(model.parameters(), build(name)[0].to(model.dtype).parameters())


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_clipping_reaches_the_fused_optimiser(precision):
    model = fit("neumf", precision=precision, max_steps=1, gradient_clip_val=1e-3)
    means = [state["exp_avg"] for state in model.trainer.optimizers[0].state.values()]
    assert torch.nn.utils.get_total_norm(means) == pytest.approx(0.1 * 1e-3, rel=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_a_found_learning_rate_is_used_and_kept_and_no_data_is(tmp_path, name):
    model, datamodule = build(name)
    trainer = quiet_trainer(max_steps=1, limit_val_batches=0, default_root_dir=tmp_path)
    limits = {"min_lr": 1e-4, "max_lr": 1e-2, "num_training": 14}
    found = Tuner(trainer).lr_find(model, datamodule=datamodule, **limits).suggestion()
    assert same(model.parameters(), build(name)[0].parameters())
    trainer.fit(model, datamodule=datamodule)
    assert same(model.parameters(), fit(name, {"lr": found}, max_steps=1).parameters())

    trainer.save_checkpoint(tmp_path / "a.ckpt")
    assert type(model).load_from_checkpoint(tmp_path / "a.ckpt").lr == found
    # A model that has seen no data stores the same names and shapes.
    stored = torch.load(tmp_path / "a.ckpt", weights_only=True)["state_dict"]
    blank = build(name)[0].state_dict()
    assert {key: v.shape for key, v in stored.items()} == {key: v.shape for key, v in blank.items()}


def test_popularity_stores_nothing():
    model = Popularity(30, 40)
    model.set_history(random_matrix())
    assert not model.state_dict()


@pytest.mark.parametrize(
    ("options", "flags", "message"),
    [
        ({"sparse": True}, {"gradient_clip_val": 1}, "cannot clip sparse"),
        ({"sparse": True, "fast_step": True}, {}, "Set sparse or fast_step"),
        ({"sparse": "yes"}, {}, "sparse must"),
    ],
)
def test_what_sparse_cannot_do_is_refused(options, flags, message):
    with pytest.raises(DataError, match=message):
        fit("mf", options, **flags)
