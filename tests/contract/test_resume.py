"""Every DataModule resumes to the batches and weights of an unbroken run."""

import json
import signal
import subprocess
import sys
from dataclasses import replace

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import (
    EarlyStopping,
    LambdaCallback,
    ModelCheckpoint,
    OnExceptionCheckpoint,
)

import freshbatch
from freshbatch import DataError
from freshbatch.models import MatrixFactorization
from tests.conftest import ROOT
from tests.contract.cases import CASES, equal, one_pass, weights
from tests.helpers import quiet_trainer

pytestmark = pytest.mark.filterwarnings(
    "error:You're resuming from a checkpoint", "ignore:Be aware"
)
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)

HOOKS = [
    "on_train_epoch_start",
    "on_train_batch_start",
    "on_before_backward",
    "on_train_batch_end",
    "on_validation_start",
    "on_validation_batch_end",
    "on_validation_end",
    "on_train_epoch_end",
]
FLAGS = {
    "plain": {},
    "max_steps": {"max_epochs": -1, "max_steps": 13, "val_check_interval": 2},
    "accumulated": {"accumulate_grad_batches": 2, "val_check_interval": 3},
    "limited": {"limit_train_batches": 3, "reload_dataloaders_every_n_epochs": 1},
    "unvalidated": {"limit_val_batches": 0, "accumulate_grad_batches": 3},
}


def saving_everywhere(folder):
    """Saves in each hook of epoch 1, which leaves the state that an exception there would."""

    def saver(hook):
        def save(trainer, *_):
            if trainer.current_epoch == 1:
                trainer.save_checkpoint(folder / f"{trainer.fit_loop.batch_idx}-{hook}.ckpt")

        return save

    return LambdaCallback(**{hook: saver(hook) for hook in HOOKS})


def assert_resumes(case, checkpoint, unbroken, **flags):
    resumed = case.fit(checkpoint, seed=1, **flags)
    assert resumed.global_step == unbroken.global_step, checkpoint.name
    assert equal(weights(resumed), weights(unbroken)), checkpoint.name
    assert equal(list(resumed.seen.values()), list(unbroken.seen.values())[-len(resumed.seen) :])


def test_every_datamodule_has_a_case():
    exported = {getattr(freshbatch, n) for n in freshbatch.__all__ if n.endswith("DataModule")}
    tested = {case.module for case in CASES.values()}
    assert exported - tested == {freshbatch.BaseDataModule}  # which the case "baskets" extends


@pytest.mark.parametrize("flags", FLAGS.values(), ids=FLAGS)
@pytest.mark.parametrize("name", CASES)
def test_resuming_from_any_hook(tmp_path, name, flags):
    case = CASES[name]
    unbroken = case.fit(callbacks=[saving_everywhere(tmp_path)], **flags)
    checkpoints = sorted(tmp_path.iterdir())
    assert len(checkpoints) >= 10
    # The cases take turns, so that together they try every place, and each a few.
    for checkpoint in checkpoints[list(CASES).index(name) % 5 :: 5]:
        assert_resumes(case, checkpoint, unbroken, **flags)


@every_case
def test_resuming_from_lightnings_own_checkpoints(tmp_path, case):
    class AtValidation(ModelCheckpoint):  # Lightning tells callbacks apart by their class
        pass

    savers = [
        ModelCheckpoint(tmp_path, "end", every_n_epochs=2),
        ModelCheckpoint(tmp_path, "middle", every_n_train_steps=8),
        AtValidation(tmp_path, "val", every_n_epochs=2, save_on_train_epoch_end=False),
    ]
    unbroken = case.fit(callbacks=savers, enable_checkpointing=True)
    for name in ("end", "middle", "val"):
        assert_resumes(case, tmp_path / f"{name}.ckpt", unbroken)


@every_case
def test_resuming_after_an_exception(tmp_path, case):
    def fail(trainer, *_):
        if (trainer.current_epoch, trainer.fit_loop.batch_idx) == (1, 3):
            raise OSError("out of luck")

    flags = {"accumulate_grad_batches": 2}
    callbacks = [LambdaCallback(on_before_optimizer_step=fail), OnExceptionCheckpoint(tmp_path)]
    with pytest.raises(OSError, match="out of luck"):
        case.fit(callbacks=callbacks, enable_checkpointing=True, default_root_dir=tmp_path, **flags)
    assert_resumes(case, tmp_path / "on_exception.ckpt", case.fit(**flags), **flags)


@every_case
def test_resuming_a_fit_that_max_steps_ended(tmp_path, case):
    unbroken = case.fit(max_steps=13)
    for steps in (7, 10):
        stopped = case.fit(max_steps=steps)
        torch.rand(3)
        stopped.save_checkpoint(path := tmp_path / f"{steps}.ckpt")
        assert_resumes(case, path, unbroken, max_steps=13)


def test_resuming_after_sigkill(tmp_path):
    script = [sys.executable, ROOT / "tests" / "contract" / "programs" / "killed.py", tmp_path]
    ends = json.loads(subprocess.check_output(script, cwd=tmp_path).splitlines()[-1])
    assert ends == dict.fromkeys(CASES, -signal.SIGKILL)
    for name, case in CASES.items():
        assert_resumes(case, tmp_path / f"{name}.ckpt", case.fit())


@pytest.mark.parametrize("flags", [{}, {"val_check_interval": 2}], ids=str)
def test_each_validation_counts_once_and_whole(tmp_path, flags):
    def fit(checkpoint=None, *callbacks):
        # No gain is ever enough, so the wait counts the validations that it has seen.
        stopper = EarlyStopping("val/ndcg@3", min_delta=9, patience=99, mode="max")
        options = {"eval_batch_size": 8}
        case = CASES["user_batch"]
        case.fit(checkpoint, callbacks=[stopper, *callbacks], options=options, **flags)
        return stopper.wait_count

    unbroken = fit(None, saving_everywhere(tmp_path))
    for checkpoint in [*tmp_path.glob("*validation*"), *tmp_path.glob("[34]-on_train_batch_end*")]:
        assert fit(checkpoint) == unbroken, checkpoint.name


def test_a_strangers_dropout_and_batch_norm_resume(tmp_path):
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            layers = torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout()
            self.net = torch.nn.Sequential(*layers)

        def training_step(self, batch):
            return (self.net(batch["features"]) - 1).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    case = replace(CASES["itemset"], model=lambda _: Model())
    unbroken = case.fit(callbacks=[saving_everywhere(tmp_path)], limit_val_batches=0)
    for checkpoint in tmp_path.glob("2-*"):
        assert_resumes(case, checkpoint, unbroken, limit_val_batches=0)


def test_another_batch_size_in_mid_epoch_is_reported(tmp_path, caplog):
    case = CASES["link"]
    case.fit(max_steps=2).save_checkpoint(path := tmp_path / "a.ckpt")
    case.fit(path, max_steps=3)
    assert "repeat some examples" not in caplog.text
    case.fit(path, max_steps=3, options={"batch_size": 8})
    assert "batch_size=16" in caplog.text
    assert "repeat some examples" in caplog.text


@every_case
def test_checkpoints_are_plain_versioned_and_tied_to_their_data(tmp_path, case):
    trainer = case.fit(max_epochs=1)
    trainer.save_checkpoint(path := tmp_path / "a.ckpt")
    checkpoint = torch.load(path, weights_only=True)
    state = checkpoint[case.module.__name__]
    assert (state["format"], checkpoint["freshbatch_format"]) == (1, 2)
    assert state["fingerprint"] == checkpoint["freshbatch_fingerprint"]
    assert not any(isinstance(v, torch.Tensor) for k, v in state.items() if k != "mined")
    assert "source" not in checkpoint["datamodule_hyper_parameters"]

    for run in ("fit", "test", "predict"):
        with pytest.raises(DataError, match="other data, or another split"):
            getattr(quiet_trainer(max_epochs=2), run)(
                case.fresh_model(), datamodule=case.datamodule(data_seed=1), ckpt_path=path
            )


@every_case
def test_a_loop_of_your_own_resumes_from_the_loaders_state(case):
    def plain():
        return case.unmined().train_dataloader()

    whole, following = one_pass(plain(), 2), one_pass(plain(), 3)
    for done in (2, len(whole)):
        first, second = plain(), plain()
        first.set_epoch(2)
        list(zip(range(done), first, strict=False))
        second.load_state_dict(first.state_dict())
        assert equal(one_pass(second), whole[done:] or following)
    second.load_state_dict(first.state_dict())
    assert one_pass(second, 2) == []


def test_other_held_out_data_can_be_tested_but_not_resumed_on(tmp_path):
    def module(test):
        source = {"train": [[0, 0], [0, 1], [1, 2], [2, 3]], "test": test}
        return freshbatch.BPRDataModule({name: np.array(rows) for name, rows in source.items()})

    trainer, model = quiet_trainer(max_epochs=1), MatrixFactorization(3, 4)
    trainer.fit(model, datamodule=module([[1, 0]]))
    trainer.save_checkpoint(path := tmp_path / "a.ckpt")
    assert quiet_trainer().test(model, module([[1, 1]]), ckpt_path=path, verbose=False)
    with pytest.raises(DataError, match="other values, features or held-out data"):
        quiet_trainer(max_epochs=2).fit(model, datamodule=module([[1, 1]]), ckpt_path=path)
