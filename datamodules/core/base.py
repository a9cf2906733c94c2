"""The contract with Lightning, once for all DataModules: device, epochs, ranks and checkpoints."""

import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from multiprocessing.reduction import ForkingPickler
from typing import Any, Generic, Literal, TypeVar

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, Trainer
from numpy.typing import NDArray
from torch import Tensor

from .. import ops, options
from ..compat.progress import is_cut_short, is_under_way
from ..errors import DataError
from ..formats import CHECKPOINT_FORMAT, check_format
from . import mining, spawning, storage, transfer
from .hooks import Hooks
from .loader import Batch, EpochLoader, FixedLoader, RankShard, StreamLoader

log = logging.getLogger("freshbatch")

EvalSplit = Literal["val", "test"]
_Loader = TypeVar("_Loader", FixedLoader[Any], StreamLoader[Any])

# Small enough for a CPU's allocator to reuse, large enough to keep an accelerator busy.
_CPU_CHUNK = 1 << 18
_ACCELERATOR_CHUNK = 1 << 22


class BaseDataModule(LightningDataModule, ABC, Generic[Batch]):
    """A subclass spells out its keywords, passes on `locals()`, and fills in the abstract methods.

    Attributes:
        notes: What reading and splitting merged, skipped or left out, each with its count.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        ForkingPickler.register(cls, spawning.reduce_by_value)

    def __init__(self, constructor_locals: Mapping[str, Any]) -> None:
        super().__init__()
        self._arguments = given = options.normalize(constructor_locals)
        # Not save_hyperparameters: it would store data, and clash with a model's `seed` in loggers.
        self.hparams.update(options.storable(given))
        self.batch_size = options.whole_number("batch_size", given["batch_size"], 1)
        self.shuffle = options.flag("shuffle", given["shuffle"])
        self.drop_last = options.flag("drop_last", given["drop_last"])
        self.seed = options.whole_number("seed", given["seed"])
        self.resample_every = options.whole_number(
            "resample_every", given.get("resample_every", 1), 0
        )
        self.notes: list[str] = []
        self._chunk_size = options.optional_whole_number("chunk_size", given["chunk_size"], 1)
        self._backend_name = options.one_of("backend", given["backend"], ops.BackendName)
        self._requested_device = options.optional_device(given["device"])
        self._storage = options.one_of("storage", given["storage"], storage.Storage)
        self._batch_device: torch.device | None = None
        self._table_device = storage.HOST
        self._storage_line = ""
        self._is_loaded = False
        self._next_epoch = 0
        self._resampled_epoch: int | None = None
        # A subclass that mines names the model's method, as in "score(a, b) -> [n]".
        self._scoring_signature: str | None = None
        self._mined: Tensor | None = None
        self._mined_epoch = 0
        self._miners = mining.Miners()
        self._checkpoint_fingerprint: str | None = None

    @abstractmethod
    def _load(self) -> None:
        """Read and split the source on the host. Called once."""

    @abstractmethod
    def _move_to(self, device: torch.device) -> None:
        """Put the loaded tables on `device`, which then is `_table_device`. Make batches there."""

    @abstractmethod
    def _num_examples(self) -> int:
        """The examples in one epoch, over all ranks."""

    @abstractmethod
    def _make_chunk(self, epoch: int, positions: range, sizes: list[int]) -> Iterable[Batch]:
        """One chunk: the examples at `positions` of the epoch, in batches of `sizes`."""

    @abstractmethod
    def _eval_loader(self, split: EvalSplit) -> FixedLoader[Any] | None:
        """The split's batches, or None if it is empty."""

    @abstractmethod
    def _describe(self) -> list[str]:
        """Lines on the source and its sizes."""

    @abstractmethod
    def _identity(self) -> Iterable[NDArray[Any] | bytes]:
        """What must be equal for a checkpoint to apply: the ids and the training data."""

    @abstractmethod
    def _resume_identity(self) -> Iterable[NDArray[Any] | bytes]:
        """What else must be equal to train on: the values, features and held-out splits."""

    def _mine(self, epoch: int, score: mining.ScoreFunction) -> Tensor:
        """The model's choices for `epoch`, as compactly as can be: checkpoints store them.

        Score only the parts that `_miners` hands out, and have it merge the result.
        """
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        """Where the batches are: the `device` argument, else the Trainer's, else the CPU."""
        if self._requested_device is not None:
            return self._requested_device
        if self.trainer is not None:
            return self.trainer.strategy.root_device
        return torch.device("cpu")

    def setup(self, stage: str | None = None) -> None:
        """Read the source, on the first call only, and move the data to the device."""
        trainer = self.trainer
        if trainer is not None:
            Hooks.attach(self, trainer)  # Lightning calls no epoch hook on a DataModule
        if trainer is not None and stage == "fit" and self._scoring_signature:
            mining.scoring_method(trainer.lightning_module, self._scoring_signature)
        self._ensure_on_device()

    def summary(self) -> str:
        """The source, its sizes and split counts, and everything left out, with the reason."""
        self._ensure_loaded()
        return "\n".join(filter(None, [*self._describe(), self._storage_line, *self.notes]))

    def __str__(self) -> str:
        # Lightning's own assumes DataLoaders.
        return "\n".join([type(self).__name__, self.summary() if self._is_loaded else "not set up"])

    def __getstate__(self) -> dict[str, Any]:
        # A copy belongs to no Trainer, which would bring its model and loggers along.
        return vars(self) | {"trainer": None}

    def train_dataloader(self) -> EpochLoader[Batch]:
        self._ensure_on_device()
        return EpochLoader(self, self._shard())

    def val_dataloader(self) -> FixedLoader[Any] | list[Any]:
        self._ensure_on_device()
        return self._delivering(loader) if (loader := self._eval_loader("val")) else []

    def test_dataloader(self) -> FixedLoader[Any] | list[Any]:
        self._ensure_on_device()
        return self._delivering(loader) if (loader := self._eval_loader("test")) else []

    def on_train_epoch_end(self) -> None:
        """Fires once after each training epoch, with no callback to add, and calls `resample`."""
        trainer = self.trainer
        if trainer is None or not trainer.training:
            self.resample(self._next_epoch)
        elif not is_cut_short(trainer):  # else a checkpoint needs this epoch's negatives
            self._resample_for(trainer, _unless_overfitting(trainer, trainer.current_epoch + 1))

    def resample(self, epoch: int, scorer: Any = None) -> None:
        """Switch to the order and negatives of `epoch`, which the next pass then hands out.

        They are drawn on the device, a chunk at a time as the loader reaches them, so memory does
        not grow with the epoch. Calling this twice changes nothing. Overrides call `super()`.

        Args:
            scorer: The model that mines negatives, where they are mined. By default the Trainer's.
        """
        epoch = options.whole_number("epoch", epoch, 0)
        if self._scoring_signature and self._draw_epoch(epoch) != self._mined_epoch:
            self._mined, self._mined_epoch = None, 0
            if self._draw_epoch(epoch) > 0:  # an untrained model has nothing to say
                if scorer is None and self.trainer is not None:
                    scorer = self.trainer.lightning_module
                score = mining.scoring_method(scorer, self._scoring_signature)
                self._ensure_on_device()
                with mining.evaluating(scorer):
                    bridged = mining.bridged(score, scorer, self._table_device)
                    self._mined = self._mine(epoch, bridged)
                self._mined_epoch = self._draw_epoch(epoch)
        self._next_epoch = self._resampled_epoch = epoch

    def state_dict(self) -> dict[str, Any]:
        # No position: the Trainer's counters give it, and a saved one is off after an exception.
        return {
            "format": CHECKPOINT_FORMAT,
            "fingerprint": self._fingerprint,
            "mined": None if self._mined is None else self._mined.cpu(),
            "mined_epoch": self._mined_epoch,
            "mined_with": self._mining_settings(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_format(state_dict["format"])
        self._expect_fingerprint(state_dict["fingerprint"])
        self._mined, self._mined_epoch, self._resampled_epoch = None, 0, None
        if state_dict["mined"] is not None and state_dict["mined_with"] == self._mining_settings():
            self._mined = state_dict["mined"].to(self._table_device)
            self._mined_epoch = state_dict["mined_epoch"]

    def _mining_settings(self) -> list[Any]:
        """What gives `_mine`'s result its meaning. Under other settings it is mined afresh."""
        return [self._scoring_signature, self.seed]

    def _shard(self) -> RankShard:
        """This rank's batches. A subclass with uneven batches can count each as one example."""
        batch_size = options.whole_number("batch_size", self.batch_size, 1)
        return RankShard.of(self._num_examples(), batch_size, self.drop_last, *self._ranks())

    def _begin_epoch(self, epoch: int | None, trainer: Trainer | None = None) -> int:
        """`trainer` is given if it is the one that asks, as it then does on every rank."""
        if trainer is None and (held := self._epoch_for_onlooker(epoch)) is not None:
            return held
        epoch = _unless_overfitting(trainer, self._next_epoch if epoch is None else epoch)
        if epoch != self._resampled_epoch:
            self._resample_for(trainer, epoch)
        self._next_epoch = epoch + 1
        return epoch

    def _epoch_for_onlooker(self, epoch: int | None) -> int | None:
        """A pass beside a running fit, as a callback's, must leave its mined negatives alone."""
        trainer = self.trainer
        is_fitting = trainer and trainer.state.fn == "fit" and trainer.state.status == "running"
        if trainer is None or not is_fitting or not self._scoring_signature:
            return None
        current = self._mined_epoch if self._resampled_epoch is None else self._resampled_epoch
        if epoch is None or self._draw_epoch(epoch) == self._mined_epoch:
            return current if epoch is None else epoch
        if self._resampled_epoch is not None and is_under_way(trainer):
            raise DataError(
                f"The Trainer is using the negatives that were mined for epoch {current}, and a "
                f"pass over epoch {epoch} would replace them. Leave out set_epoch, or take the "
                "pass from a copy.deepcopy of the DataModule, after its resample(epoch, model)."
            )
        return None

    def _resample_for(self, trainer: Trainer | None, epoch: int) -> None:
        """Ranks share the mining only here: elsewhere one of them may be calling alone."""
        self._miners = mining.Miners(None if trainer is None else trainer.strategy)
        try:
            self.resample(epoch)
        finally:
            self._miners = mining.Miners()

    def _permutation(self, epoch: int, size: int) -> ops.Permutation:
        """The order of `size` examples in `epoch`."""
        key = ops.derive_key(self.seed, "order", epoch) if self.shuffle else None
        return ops.Permutation.keyed(size, key)

    def _draw_epoch(self, epoch: int) -> int:
        """The epoch in which the negatives that `epoch` uses were new."""
        return epoch - epoch % self.resample_every if self.resample_every else 0

    def _draw_key(self, epoch: int, purpose: str = "negatives") -> int:
        return ops.derive_key(self.seed, purpose, self._draw_epoch(epoch))

    @property
    def _backend(self) -> ops.Backend:
        return ops.get_backend(self._backend_name, self._table_device)

    @property
    def _pads_with_numba(self) -> bool:
        return self._table_device.type == "cpu" and self._backend_name in ("auto", "numba")

    def _examples_per_chunk(self) -> int:
        """Subclasses with wide examples divide this by the width."""
        on_host = self._table_device.type == "cpu"
        return self._chunk_size or (_CPU_CHUNK if on_host else _ACCELERATOR_CHUNK)

    def _deliver(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Batches that were made beside the tables, on the device."""
        if self._batch_device in (None, self._table_device):
            return iter(batches)
        return transfer.copied_ahead(batches, self._batch_device)

    def _delivering(self, loader: _Loader) -> _Loader:
        loader.deliver = self._deliver
        return loader

    def _ranks(self) -> tuple[int, int]:
        if self.trainer is not None:
            return self.trainer.global_rank, self.trainer.world_size
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return 0, 1

    def _ensure_loaded(self) -> None:
        if self._is_loaded:
            return
        self.notes = []
        self._load()
        self._is_loaded = True
        if self._ranks()[0] == 0:
            for line in self._describe():
                log.info(line)
            for note in self.notes:
                log.warning(note)
        self._check_same_data()

    def _ensure_on_device(self) -> None:
        self._ensure_loaded()
        if (device := _with_index(self.device)) == self._batch_device:
            return
        try:
            torch.empty(0, device=device)
        except (AssertionError, RuntimeError) as error:  # torch raises either, by device type
            raise DataError(f"device={str(device)!r} is not available: {error}") from error
        tables = [value for name, value in vars(self).items() if name != "_arguments"]
        on_host, reason = storage.choose(self._storage, device, tables)
        try:
            self._place_tables(storage.HOST if on_host else device)
        except torch.OutOfMemoryError as error:
            if self._storage != "auto":
                raise DataError(
                    f"The data does not fit on {device}. Set storage='host'."
                ) from error
            self._place_tables(storage.HOST)
            reason = f"storage='auto': {device} ran out of memory"
        self._batch_device = device
        copied = "" if self._table_device == device else f", and batches are copied to {device}"
        self._storage_line = f"The tables are on {self._table_device}{copied} ({reason})"
        if self._ranks()[0] == 0:
            log.info(self._storage_line)

    def _place_tables(self, device: torch.device) -> None:
        ops.get_backend(self._backend_name, device)  # refuses a wrong choice before training
        self._batch_device, self._table_device = None, device
        self._move_to(device)
        self._mined = None if self._mined is None else self._mined.to(device)

    @cached_property
    def _fingerprint(self) -> str:
        self._ensure_loaded()
        return _digest(self._identity())

    @cached_property
    def _resume_fingerprint(self) -> str:
        self._ensure_loaded()
        return _digest(self._resume_identity())

    def _expect_fingerprint(self, expected: str | None) -> None:
        """Refuse a checkpoint of other data: now, or as soon as the data is loaded."""
        self._checkpoint_fingerprint = expected
        if self._is_loaded:
            self._check_same_data()

    def _check_same_data(self) -> None:
        expected, self._checkpoint_fingerprint = self._checkpoint_fingerprint, None
        if expected is not None and expected != self._fingerprint:
            raise DataError(
                f"The checkpoint was trained on other data, or another split, than this "
                f"{type(self).__name__} holds. Use the source and split options of that run, or "
                "take only its weights with the model's load_from_checkpoint."
            )


def _with_index(device: torch.device) -> torch.device:
    """Plain "cuda" is the current GPU, which DDP changes after the data may have been set up."""
    if device.type == "cuda" and device.index is None and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return device


def _digest(parts: Iterable[NDArray[Any] | bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else np.ascontiguousarray(part).reshape(-1)
        digest.update(hashlib.sha256(data).digest())  # type: ignore[arg-type]
    return digest.hexdigest()


def _unless_overfitting(trainer: Trainer | None, epoch: int) -> int:
    """`overfit_batches` asks for the same batches again and again, which are epoch 0's."""
    return 0 if getattr(trainer, "overfit_batches", 0) else epoch
