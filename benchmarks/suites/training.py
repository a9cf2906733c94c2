"""Training epochs in a Trainer: the loader's share of them, and the fast step."""

import inspect
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from plan import BATCH_SIZE, NEGATIVES, OURS, Case, Contender, Settings, short
from synthetic import Pairs
from timing import Turns

from freshbatch import BPRDataModule
from suites.loader import DATAMODULES

SHARE, FAST_STEP, DEFAULT_STEP = "loader's share", f"{OURS}, fast_step", f"{OURS}, default step"
_FAST_STEP_PAIRS = 1_000_000


class Rounds(Callback):
    """After one to warm up, each epoch of a single fit is a round. Mining comes after its end."""

    def __init__(self, turns: Turns) -> None:
        self.turns = turns
        self.loader_seconds = 0.0
        self._shares: list[float] = []

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.turns.result.batches = int(trainer.num_training_batches)
        if trainer.current_epoch:
            self.turns.begin()
        self._start = self.turns.now()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        result = self.turns.result
        if trainer.current_epoch == 0:
            result.facts["first epoch, seconds"] = self.turns.now() - self._start
        else:
            self.turns.end()
            if self.loader_seconds:
                self._shares.append(self.loader_seconds / result.seconds[-1])
                result.facts[SHARE] = statistics.median(self._shares)
        self.loader_seconds = 0.0

    def fit(self, model: LightningModule, datamodule: Any, **options: Any) -> None:
        device = self.turns.device
        trainer = Trainer(
            accelerator=device.type,
            devices=1 if device.index is None else [device.index],
            max_epochs=-1,
            limit_val_batches=0,
            callbacks=[self],
            **options,
        )
        trainer.fit(model, datamodule=datamodule)


def defaults(name: str, *overrides: str) -> tuple[Any, LightningModule]:
    """The DataModule and the model of `train.py datamodule=name`."""
    from hydra import compose, initialize_config_module
    from hydra.utils import get_object, instantiate

    with initialize_config_module("freshbatch.conf", version_base="1.3"):
        config = compose("config", [f"datamodule={name}", *overrides])
    datamodule = instantiate(config.datamodule, _convert_="all")
    sizes = {
        size: getattr(datamodule, size)
        for size in inspect.signature(get_object(config.model._target_)).parameters
        if size not in config.model and size.startswith(("num_", "vocab_"))
        if hasattr(datamodule, size)
    }
    return datamodule, instantiate(config.model, _convert_="all", **sizes)


def _share(turns: Turns, name: str, **options: Any) -> None:
    """The loader is timed between the steps, whose work has then pushed it out of the caches."""
    datamodule, model = defaults(name)
    rounds, loader_type = Rounds(turns), type(datamodule.train_dataloader())
    untimed = loader_type.__iter__

    def timed(loader: Any) -> Iterator[Any]:
        start = turns.now()
        for batch in untimed(loader):
            rounds.loader_seconds += turns.now() - start
            yield batch
            start = turns.now()

    loader_type.__iter__ = timed  # the process is this contender's alone
    turns.result.facts["model"] = type(model).__name__
    # The leanest Trainer, in which the loader's share is largest.
    lean = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    rounds.fit(model, datamodule, **lean, **options)


def share(settings: Settings) -> Iterator[Case]:
    few: dict[str, Any] = {"limit_train_batches": 2} if settings.quick else {}
    contenders = [Contender(name, partial(_share, name=name, **few)) for name in DATAMODULES]
    yield Case("share", "A training epoch of each default model", contenders, compares=False)


def _train_bpr(turns: Turns, pairs: Pairs, **options: Any) -> None:
    from freshbatch.models import MatrixFactorization  # here, so that start-up inherits no Numba

    with turns.setting_up():
        datamodule = BPRDataModule(
            pairs.array(), batch_size=BATCH_SIZE, num_negatives=NEGATIVES, split="none"
        )
        model = MatrixFactorization(datamodule.num_users, datamodule.num_items, **options)
    Rounds(turns).fit(model, datamodule)


def fast_step(settings: Settings) -> Iterator[Case]:
    """Both in a default Trainer, with its progress bar and its logger."""
    pairs = Pairs.like_movielens(settings.scratch, min(settings.sizes[0], _FAST_STEP_PAIRS))
    contenders = [
        Contender(FAST_STEP, partial(_train_bpr, pairs=pairs, fast_step=True)),
        Contender(DEFAULT_STEP, partial(_train_bpr, pairs=pairs)),
    ]
    yield Case("fast_step", f"Training BPR, {short(pairs.count)} pairs", contenders, pairs.write)
