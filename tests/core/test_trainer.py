"""The contract with a plain Lightning Trainer and a stranger's LightningModule."""

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import CSVLogger
from omegaconf import OmegaConf

from freshbatch import BPRDataModule, DataError, ObservationDataModule
from tests.helpers import epoch, quiet_trainer, random_matrix, same


class Recorder(lightning.LightningModule):
    def __init__(self, seed=123, folder=None):
        super().__init__()
        self.save_hyperparameters(ignore="folder")
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.epochs, self.folder = {}, folder

    def training_step(self, batch, batch_idx):
        self.epochs.setdefault(self.current_epoch, []).append(tuple(batch))
        return (self.weight - batch[2].float().mean()) ** 2

    def validation_step(self, batch, batch_idx):
        self.log("val/targets", batch.target.sum(1).float().mean())

    def on_train_end(self):
        if self.folder:
            torch.save(self.columns(1), self.folder / f"{self.global_rank}.pt")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def columns(self, number):
        return [torch.cat(column) for column in zip(*self.epochs[number], strict=True)]


def small(module=BPRDataModule, **options):
    return module(random_matrix(), batch_size=256, **options)


@pytest.mark.parametrize("module", [BPRDataModule, ObservationDataModule])
@pytest.mark.parametrize(
    "flags", [{}, {"reload_dataloaders_every_n_epochs": 1, "num_sanity_val_steps": 2}], ids=str
)
def test_the_hook_fires_once_an_epoch_and_resamples_for_the_next(module, flags):
    calls = []

    class Watched(module):
        def on_train_epoch_end(self):
            calls.append("end")
            super().on_train_epoch_end()

        def resample(self, epoch):
            calls.append(epoch)
            super().resample(epoch)

    model, datamodule = Recorder(), small(Watched)
    trainer = quiet_trainer(max_epochs=2, **flags)
    trainer.fit(model, datamodule=datamodule)
    trainer.validate(model, datamodule=datamodule, verbose=False)
    trainer.fit_loop.max_epochs = 3
    trainer.fit(model, datamodule=datamodule)
    assert calls == [0, "end", 1, "end", 2, "end", 3]
    for number in range(3):
        assert same(model.columns(number), epoch(small(module), number))


def test_epochs_stay_fresh_when_an_override_skips_super():
    class Silent(BPRDataModule):
        def on_train_epoch_end(self):
            pass

    model = Recorder()
    quiet_trainer(max_epochs=2).fit(model, datamodule=small(Silent))
    assert same(model.columns(1), epoch(small(), 1))


def test_a_callback_may_peek_at_any_epoch():
    model, datamodule, peeks = Recorder(), small(), []
    peek = LambdaCallback(on_train_batch_end=lambda *_: peeks.append(epoch(datamodule, 9)))
    quiet_trainer(max_epochs=2, callbacks=[peek]).fit(model, datamodule=datamodule)
    assert same(peeks[-1], epoch(small(), 9))
    assert same(model.columns(1), epoch(small(), 1))


def test_checkpoints_hold_settings_and_a_version_but_no_data(tmp_path):
    datamodule = BPRDataModule(random_matrix(), batch_size=np.int64(256), seed=5)
    trainer = quiet_trainer(max_epochs=1, logger=CSVLogger(tmp_path), log_every_n_steps=1)
    trainer.fit(Recorder(seed=6), datamodule=datamodule)
    trainer.save_checkpoint(path := tmp_path / "a.ckpt")
    checkpoint = torch.load(path, weights_only=True)
    assert checkpoint["datamodule_hyper_parameters"]["batch_size"] == 256
    assert "source" not in checkpoint["datamodule_hyper_parameters"]
    assert checkpoint["BPRDataModule"]["format"] == 1

    assert same(
        epoch(BPRDataModule.load_from_checkpoint(path, source=random_matrix())), epoch(datamodule)
    )
    with pytest.raises(DataError, match="other data, or another split"):
        BPRDataModule.load_from_checkpoint(path).setup()
    with pytest.raises(DataError, match="other data, or another split"):
        quiet_trainer().validate(Recorder(), datamodule=small(split_seed=1), ckpt_path=path)
    other_class = small(ObservationDataModule, split_seed=1)
    with pytest.raises(DataError, match="other data, or another split"):
        quiet_trainer().validate(Recorder(), datamodule=other_class, ckpt_path=path)
    with pytest.raises(DataError, match="Upgrade freshbatch"):
        small().load_state_dict({"format": 99})


def test_paths_and_hydra_containers_are_stored_plainly(tmp_path):
    for source in ({"train": tmp_path}, OmegaConf.create({"train": str(tmp_path)})):
        stored = BPRDataModule(source).hparams["source"]
        assert (type(stored), stored) == (dict, {"train": str(tmp_path)})


@pytest.mark.filterwarnings("ignore:Total length of `list`")
def test_fit_without_a_validation_set():
    model, datamodule = Recorder(), small(split="none")
    quiet_trainer(max_epochs=1, num_sanity_val_steps=2).fit(model, datamodule=datamodule)
    assert datamodule.val_dataloader() == datamodule.test_dataloader() == []
    assert len(model.columns(0)[0]) == 4 * random_matrix().nnz


def test_a_loader_that_was_made_before_the_ranks_splits_the_epoch(tmp_path):
    trainer = quiet_trainer(max_epochs=2, devices=2, strategy="ddp_spawn")
    trainer.fit(Recorder(folder=tmp_path), small(num_negatives=3).train_dataloader())
    whole = epoch(small(num_negatives=3), 1)
    for rank in range(2):
        assert same(torch.load(tmp_path / f"{rank}.pt"), [column[rank::2] for column in whole])
