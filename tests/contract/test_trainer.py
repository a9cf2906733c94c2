"""Every DataModule works with the rest of the Trainer, and with Python's own machinery."""

import copy
import gc
import pickle
import sys
from multiprocessing.reduction import ForkingPickler
from unittest import mock

import lightning
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.tuner import Tuner

from tests.contract.cases import CASES, Recorder, equal, one_pass, tensors, weights
from tests.helpers import quiet_trainer

pytestmark = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def epoch_of(seen, number):
    return [batch for (epoch, _), batch in seen.items() if epoch == number]


@pytest.mark.filterwarnings("error", "ignore:.*LeafSpec")
def test_a_trainer_sees_the_loaders_epochs_and_has_nothing_to_warn_of(case):
    trainer = quiet_trainer(max_epochs=2, callbacks=[recorder := Recorder()])
    model, datamodule = case.fresh_model(), case.unmined()
    trainer.fit(model, datamodule=datamodule)
    trainer.test(model, datamodule=datamodule, verbose=False)
    first, second = (one_pass(case.unmined().train_dataloader(), epoch) for epoch in (0, 1))
    assert equal(list(recorder.seen.values()), first + second)
    assert not equal(first, second)


def test_fast_dev_run(case):
    trainer = case.fit(fast_dev_run=True)
    assert list(trainer.seen) == [(0, 0)]
    assert trainer.test(trainer.lightning_module, trainer.datamodule, verbose=False)[0]


@pytest.mark.parametrize("overfit", [2, 0.4])
def test_overfit_batches_are_the_same_in_each_epoch(case, overfit):
    flags = {"options": {"eval_batch_size": 1}} if overfit < 1 else {}
    seen = case.fit(overfit_batches=overfit, **flags).seen
    assert len(epoch_of(seen, 0)) == 2
    assert equal(epoch_of(seen, 0), epoch_of(seen, 1))
    assert equal(epoch_of(seen, 0), epoch_of(seen, 2))


def test_sanity_checks_and_reloading_change_nothing(case):
    plain = case.fit()
    for every in (1, 2):
        other = case.fit(num_sanity_val_steps=2, reload_dataloaders_every_n_epochs=every)
        assert equal(other.seen, plain.seen)
        assert equal(weights(other), weights(plain))


def test_the_tuner_finds_a_batch_size_and_leaves_no_trace(case, tmp_path):
    flags = {"max_epochs": 2, "default_root_dir": tmp_path}
    trainer = quiet_trainer(callbacks=[recorder := Recorder()], **flags)
    model, datamodule = case.fresh_model(), case.datamodule()
    tuner = Tuner(trainer)
    size = tuner.scale_batch_size(model, datamodule=datamodule, init_val=3, max_trials=3)
    # Before 2.6, Lightning doubled the size once more after its last trial, whatever the data.
    expected = 24 if lightning.__version__.startswith("2.5.") else 12
    assert size == datamodule.batch_size == datamodule.hparams["batch_size"] == expected
    found = tuner.lr_find(model, datamodule=datamodule, num_training=12, update_attr=False)
    assert len(found.results["loss"]) > 1
    trainer.fit(model, datamodule=datamodule)
    assert equal(recorder.seen, case.fit(options={"batch_size": size}, **flags).seen)


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true"])
def test_bf16(case, precision):
    trainer = case.fit(max_epochs=2, precision=precision)
    assert all(value.isfinite() for value in trainer.callback_metrics.values())
    assert all(weight.isfinite().all() for weight in weights(trainer).values())
    indices = [t for t in trainer.seen[0, 0] if not t.is_floating_point()]
    wanted = tensors(next(iter(case.datamodule().train_dataloader())))
    assert equal(indices, [t for t in wanted if not t.is_floating_point()])


def test_fit_twice(case):
    once = case.fit(max_epochs=2)
    again = quiet_trainer(max_epochs=2, callbacks=[recorder := Recorder()])
    again.fit(case.fresh_model(), datamodule=once.datamodule)
    assert equal(recorder.seen, once.seen)

    again.fit_loop.max_epochs = 3
    again.fit(again.lightning_module, datamodule=once.datamodule)
    assert equal(recorder.seen, case.fit().seen)


def test_a_model_that_was_validated_can_be_fitted(case):
    trainer, model, datamodule = quiet_trainer(max_epochs=1), case.fresh_model(), case.datamodule()
    trainer.validate(model, datamodule, verbose=False)
    trainer.fit(model, datamodule=datamodule)
    assert equal(weights(trainer), weights(case.fit(max_epochs=1)))


def test_str_before_and_after_setup(case):
    datamodule = case.datamodule()
    assert str(datamodule) == f"{case.module.__name__}\nnot set up"
    datamodule.setup("fit")
    assert str(datamodule).startswith(f"{case.module.__name__}\nData: ")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_give_the_same_batches(case, clone):
    fresh = case.unmined()
    assert equal(one_pass(clone(fresh).train_dataloader()), one_pass(fresh.train_dataloader()))
    trained = case.fit(max_epochs=1).datamodule
    twin = clone(trained)
    assert twin.trainer is None
    assert trained.trainer is not None
    assert equal(one_pass(twin.train_dataloader(), 1), one_pass(trained.train_dataloader(), 1))
    for loader in (fresh.train_dataloader(), fresh.val_dataloader()):
        assert equal(one_pass(clone(loader)), one_pass(loader))


def test_sending_it_to_a_spawned_rank_moves_none_of_its_memory(case):
    # Moving a tensor to shared memory frees what NumPy's views of it read.
    datamodule = case.datamodule()
    datamodule.model = model = torch.nn.Identity()
    wanted = one_pass(datamodule.train_dataloader(), 0)
    with mock.patch.object(torch.UntypedStorage, "_share_fd_cpu_", side_effect=AssertionError):
        sent, sent_model = pickle.loads(ForkingPickler.dumps((datamodule, model)))
    assert sent.model is sent_model
    assert equal(one_pass(sent.train_dataloader(), 0), wanted)


def test_a_callback_that_peeks_at_the_training_batches_changes_nothing(case):
    def peek(trainer, *_):
        next(iter(trainer.datamodule.train_dataloader()))

    peeking = LambdaCallback(on_train_batch_end=peek, on_train_epoch_end=peek)
    flags = {"options": {"chunk_size": 39}, "max_epochs": 2, "limit_val_batches": 0}
    assert equal(case.fit(callbacks=[peeking], **flags).seen, case.fit(**flags).seen)


def test_a_step_may_overwrite_its_batch(case):
    datamodule = case.datamodule()
    for loader, epoch in ((datamodule.train_dataloader(), 0), (datamodule.val_dataloader(), None)):
        before = copy.deepcopy(one_pass(loader, epoch))
        for batch in one_pass(loader, epoch):
            for tensor in batch:
                tensor.untyped_storage().fill_(1)
        assert equal(one_pass(loader, epoch), before)


def test_the_global_generator_is_left_alone(case):
    datamodule, before = case.datamodule(), torch.get_rng_state()
    one_pass(datamodule.train_dataloader())
    one_pass(datamodule.val_dataloader())
    assert torch.equal(torch.get_rng_state(), before)


def test_memory_is_flat_over_200_epochs(case):
    objects = {}

    def count(trainer, _):
        if trainer.current_epoch in (99, 199):
            gc.collect()
            sys._clear_type_cache()  # bounded, but it keeps attribute names alive
            objects[trainer.current_epoch] = sys.getallocatedblocks()

    flags = {"max_epochs": 200, "limit_train_batches": 1, "check_val_every_n_epoch": 10}
    trainer = quiet_trainer(callbacks=[LambdaCallback(on_train_epoch_start=count)], **flags)
    trainer.fit(case.fresh_model(), datamodule=case.datamodule())
    assert objects[199] - objects[99] < 100  # not even one tensor or array an epoch


def stranger(package):
    class Stranger(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))
            self.seen = []

        def training_step(self, batch, batch_idx):
            self.seen.append(tensors(batch))
            loss = (self.weight - self.seen[-1][0].float().mean()) ** 2
            self.log("loss", loss, on_epoch=True)
            return loss

        def validation_step(self, batch, batch_idx):
            self.log("val", tensors(batch)[0].float().mean())

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    return Stranger()


@pytest.mark.filterwarnings("error", "ignore:.*LeafSpec", "ignore:Trying to infer the `batch_size`")
@pytest.mark.parametrize("package", [lightning, pytorch_lightning], ids=lambda p: p.__name__)
def test_a_strangers_module_trains_and_resumes(case, package, tmp_path):
    class Both(case.module, pytorch_lightning.LightningDataModule):
        pass

    def fit(checkpoint=None, **flags):
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = package.Trainer(accelerator="cpu", **quiet, **flags)
        module = Both if package is pytorch_lightning else case.module
        datamodule = type(case)(**vars(case) | {"module": module}).unmined()
        trainer.fit(stranger(package), datamodule=datamodule, ckpt_path=checkpoint)
        return trainer

    fit(max_steps=7).save_checkpoint(path := tmp_path / "a.ckpt")
    second_epoch = one_pass(case.unmined().train_dataloader(), 1)
    assert equal(fit(path, max_epochs=2).lightning_module.seen, second_epoch[2:])
