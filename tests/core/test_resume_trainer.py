"""Exact resuming with a user's schedulers, callbacks and random draws, on any one DataModule."""

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import (
    Checkpoint,
    EarlyStopping,
    GradientAccumulationScheduler,
    LambdaCallback,
    OnExceptionCheckpoint,
)

from freshbatch import DataError
from tests.contract.cases import CASES, equal, weights
from tests.helpers import quiet_trainer

pytestmark = pytest.mark.filterwarnings("ignore:Be aware")

PLACES = {
    "on_train_batch_start": (0, 2),
    "on_train_batch_end": (2, 3),
    "on_validation_end": range(5),
    "on_train_epoch_end": (4,),
}


class Model(lightning.LightningModule):
    """Draws in each hook, and never improves, so that every turn of a plateau scheduler shows."""

    def __init__(self, plateau=None):
        super().__init__()
        layers = torch.nn.Linear(3, 4), torch.nn.LazyBatchNorm1d(), torch.nn.Dropout()
        self.net, self.plateau = torch.nn.Sequential(*layers), plateau

    def on_train_epoch_start(self):
        torch.rand(3)

    def training_step(self, batch):
        self.log("train", 1.0, on_epoch=True)
        return (self.net(batch["features"]) - 1).square().mean()

    def validation_step(self, batch):
        self.log("val", torch.rand(()).ceil())

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.1)
        if self.plateau is None:
            return optimizer
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.8, patience=0)
        return [optimizer], [{"scheduler": scheduler} | self.plateau]


class Saver(Checkpoint):
    def __init__(self, folder):
        for hook, batches in PLACES.items():

            def save(trainer, *_, hook=hook, batches=batches):
                if trainer.current_epoch == 1 and (at := trainer.fit_loop.batch_idx) in batches:
                    trainer.save_checkpoint(folder / f"{at}-{hook}.ckpt")

            setattr(self, hook, save)


def fit(checkpoint=None, *callbacks, plateau=None, schedule=None, **flags):
    torch.manual_seed(checkpoint is not None)
    callbacks = [stopper := EarlyStopping("val", patience=99), *callbacks]
    if schedule:
        callbacks.append(GradientAccumulationScheduler(schedule))
    saves = any(isinstance(callback, Checkpoint) for callback in callbacks)
    trainer = quiet_trainer(max_epochs=3, callbacks=callbacks, enable_checkpointing=saves, **flags)
    trainer.fit(Model(plateau), datamodule=CASES["itemset"].datamodule(), ckpt_path=checkpoint)
    return [weights(trainer), trainer.optimizers[0].param_groups[0]["lr"], stopper.wait_count]


@pytest.mark.parametrize(
    "flags",
    [
        {"plateau": {"monitor": "val"}},
        {"plateau": {"monitor": "train_epoch", "frequency": 2}, "max_steps": 15},
        {"plateau": {"monitor": "train_step", "interval": "step"}, "max_steps": 14},
        {
            "plateau": {"monitor": "val", "interval": "step", "frequency": 2},
            "val_check_interval": 2,
        },
        {"val_check_interval": 3, "accumulate_grad_batches": 2},
        {"schedule": {1: 2}},
    ],
    ids=["epoch", "every other epoch", "step", "validation", "accumulated", "scheduled"],
)
def test_schedulers_stoppers_and_draws_resume(tmp_path, flags):
    unbroken = fit(None, Saver(tmp_path), **flags)
    checkpoints = list(tmp_path.iterdir())
    assert len(checkpoints) >= 6
    for checkpoint in checkpoints:
        assert equal(fit(checkpoint, **flags), unbroken), checkpoint.name


def test_sigterm_does_not_repeat_a_plateau_step(tmp_path):
    def terminate(trainer, *_):
        trainer._signal_connector.received_sigterm = trainer.global_step == 7

    flags = {"plateau": {"monitor": "train_step", "interval": "step"}}
    callbacks = LambdaCallback(on_train_batch_end=terminate), OnExceptionCheckpoint(tmp_path)
    with pytest.raises(SystemExit):
        fit(None, *callbacks, **flags)
    assert equal(fit(tmp_path / "on_exception.ckpt", **flags), fit(**flags))


def test_a_trainer_that_has_run_resumes_from_an_epochs_last_batch(tmp_path):
    def save(trainer, *_):
        if trainer.is_last_batch and not path.exists():
            trainer.save_checkpoint(path)

    path = tmp_path / "a.ckpt"
    trainer = CASES["link"].fit(callbacks=[LambdaCallback(on_train_batch_end=save)])
    unbroken = {name: weight.clone() for name, weight in weights(trainer).items()}
    trainer.fit(trainer.lightning_module, datamodule=trainer.datamodule, ckpt_path=path)
    assert equal(weights(trainer), unbroken)


def test_a_callback_cannot_replace_the_mined_negatives_in_use():
    def peek(trainer, *_):
        loader = trainer.datamodule.train_dataloader()
        loader.set_epoch(9)
        next(iter(loader))

    with pytest.raises(DataError, match="mined for epoch 0, and a pass over epoch 9"):
        CASES["bpr"].fit(callbacks=[LambdaCallback(on_train_batch_end=peek)])
