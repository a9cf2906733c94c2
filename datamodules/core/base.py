"""The base of all DataModules. It deals with Lightning: devices, epochs, ranks and checkpoints."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain
from multiprocessing.reduction import ForkingPickler
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

import torch
from lightning.pytorch import LightningDataModule, Trainer
from torch import Tensor

from .. import ops, options
from ..compat.progress import is_cut_short
from ..errors import DataError
from ..formats import DATAMODULE_FORMAT, check_format
from ..io.source_files import SourceFiles
from ..io.writer import PredictionFile
from ..ops.devices import Form
from . import copying
from .epochs import Chunk, Epoch
from .evaluation import Stage, loader_for_trainer
from .hooks import Hooks
from .loader import Batch, EpochLoader, FixedLoader, RankShard, StreamLoader
from .mining import Mining, ScoreFunction
from .samplers import SamplerChoice
from .settings import BatchOptions, save_options
from .storage import DeviceOptions, Placement, Storage
from .subclasses import call_unshadowed
from .tables import Identity, LoadedTables, fingerprint

log = logging.getLogger("freshbatch")

EvalSplit = Literal["val", "test"]
_Loader = TypeVar("_Loader", FixedLoader[Any], StreamLoader[Any])
_Made = TypeVar("_Made")


class BaseDataModule(LightningDataModule, ABC, Generic[Batch]):
    """A DataModule whose batches are made on the training device, with new draws in every epoch.

    Override `load`, `num_examples` and `make_batch`. Shuffling, exact resuming, DDP and host
    storage then need no more code. docs/extending.md describes the other methods and the options.

    Attributes:
        notes: What `load` merged, skipped or left out. Each note is logged as a warning.

    Example:
        >>> from freshbatch import Ragged
        >>> class Baskets(BaseDataModule):
        ...     def load(self):
        ...         self.baskets = Ragged.from_lists([[0, 1], [2, 0], [1]], num_ids=3)
        ...     def num_examples(self):
        ...         return len(self.baskets)
        ...     def make_batch(self, index, key):
        ...         items, mask = self.baskets.pad(index, width=2)
        ...         return items, mask, self.baskets.draw_absent(index, 1, key)
        >>> loader = Baskets(batch_size=2, shuffle=False).train_dataloader()
        >>> items, mask, negatives = next(iter(loader))
        >>> items.tolist(), negatives.tolist()
        ([[0, 1], [2, 0]], [[2], [1]])
    """

    # The suffixes that `write_predictions` accepts, or None if it accepts any.
    _prediction_suffixes: ClassVar[tuple[str, ...] | None] = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        ForkingPickler.register(cls, copying.reduce_by_value)

    def __init__(
        self,
        *,
        batch_size: int = 256,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int = 0,
        device: str | torch.device | None = None,
        storage: Storage = "auto",
        resample_every: int = 1,
        eval_batch_size: int | None = None,
        chunk_size: int | None = None,
        backend: ops.BackendName = "auto",
    ) -> None:
        super().__init__()
        given = BatchOptions(batch_size, shuffle, drop_last, seed, resample_every, eval_batch_size)
        # These are plain attributes, because callers such as Lightning's Tuner change them.
        self.batch_size, self.eval_batch_size = given.batch_size, given.eval_batch_size
        self.shuffle, self.drop_last = given.shuffle, given.drop_last
        self.seed, self.resample_every = given.seed, given.resample_every
        self.notes: list[str] = []
        self._placement = Placement(DeviceOptions(device, storage, chunk_size, backend))
        self._save_options(BaseDataModule, given, self._placement.options)
        self._mining, self._sampler_choice = Mining(), SamplerChoice(None)
        self._loaded_tables, self._source_files = LoadedTables(), SourceFiles()
        self._is_loading = self._is_loaded = False
        self._next_epoch = 0
        self._resampled_epoch: int | None = None
        self._checkpoint_fingerprint: str | None = None

    @abstractmethod
    def load(self) -> None:
        """Read the data on the host. The DataModule calls this once, when it first needs to.

        The tensors and `Ragged` tables that it sets as attributes, also within lists, tuples and
        dicts, are moved to the device and enter the fingerprint that ties a checkpoint to its data.
        """

    @abstractmethod
    def num_examples(self) -> int:
        """The number of examples in one training epoch, over all ranks."""

    def make_batch(self, index: Tensor, key: ops.Key) -> Batch:
        """Make the training batch of the examples `index`, int64 [B] on the tables' device.

        `key` stands for the seed, the epoch and these examples. Take all random draws from it.
        """
        raise NotImplementedError(f"{type(self).__name__} must override make_batch(index, key).")

    def make_batches(self, chunk: Chunk) -> Iterable[Batch]:
        """Make many batches at once. Overriding this in place of `make_batch` saves launches."""
        for index, examples in chunk.split(chunk.index, chunk.key.examples):
            yield self.make_batch(index, ops.Key(chunk.key.value, examples, chunk.key.epoch))

    def example_width(self) -> int:
        """About how many ids `make_batches` holds per example. Wider ones get shorter chunks."""
        return 1

    def held_out_loader(self, split: EvalSplit) -> FixedLoader[Any] | None:
        """The batches of "val" or "test", as from `fixed_loader`, or None if there are none."""
        return None

    def move_tables(self, device: torch.device) -> None:
        """Move to `device` the data that `load` keeps in objects of other kinds than tables."""

    def summary_lines(self) -> list[str]:
        """Describe the loaded data, for the log and for `summary`."""
        return [f"Data: {self._count_examples():,} training examples"]

    def training_identity(self) -> Identity:
        """Arrays and bytes that, beside the tables, must be equal for a checkpoint to apply."""
        return [str(self._count_examples()).encode()]

    def resume_identity(self) -> Identity:
        """What else must be equal to train on from a checkpoint, such as the held-out data."""
        return []

    def fixed_loader(
        self, count: int, make_batch: Callable[[Tensor, ops.Key], _Made], name: str = "evaluation"
    ) -> FixedLoader[_Made]:
        """A loader that calls `make_batch(index, key)` on `count` examples, in their order.

        The key depends on the seed and on `name`, so every pass and every rank gets the same draws.
        """
        self._ensure_on_device()
        key, device = ops.derive_key(self.seed, f"fixed {name}"), self._placement.table_device
        count, size = (
            options.whole_number("count", count, 0),
            self.eval_batch_size or self.batch_size,
        )
        return self._delivering(FixedLoader.of_keyed(count, size, make_batch, key, device))

    @property
    def device(self) -> torch.device:
        """Where the batches are: the `device` argument, else the Trainer's, else the CPU."""
        if self._placement.requested_device is not None:
            return self._placement.requested_device
        if self.trainer is not None:
            return self.trainer.strategy.root_device
        return torch.device("cpu")

    def setup(self, stage: str | None = None) -> None:
        """Read the source, on the first call only, and move the data to the device."""
        if self.trainer is not None:
            Hooks.attach(self, self.trainer)  # Lightning calls no epoch hook on a DataModule
            if stage == "fit":
                self._mining.check_model(self.trainer.lightning_module)
        self._ensure_on_device()

    def summary(self) -> str:
        """The source, its sizes and split counts, and everything left out, with the reason."""
        self._ensure_loaded()
        lines = [*self.summary_lines(), self._placement.description, *self.notes]
        return "\n".join(filter(None, lines))

    def __str__(self) -> str:
        # Lightning's own method assumes that the loaders are DataLoaders.
        return "\n".join([type(self).__name__, self.summary() if self._is_loaded else "not set up"])

    def __getstate__(self) -> dict[str, Any]:
        # A copy belongs to no Trainer, which would bring its model and loggers along.
        return vars(self) | {"trainer": None}

    def __copy__(self) -> Self:
        return copying.shallow_copy(self)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if vars(self).get("_is_loading"):
            self._loaded_tables.note_assignment(name)

    def train_dataloader(self) -> EpochLoader[Batch]:
        Hooks.warn_unless_attached(self, self.trainer)
        self._ensure_on_device()
        return EpochLoader(self, self._shard())

    def val_dataloader(self) -> FixedLoader[Any] | list[Any]:
        self._ensure_on_device()
        return self._served("val", loader) if (loader := self.held_out_loader("val")) else []

    def test_dataloader(self) -> FixedLoader[Any] | list[Any]:
        self._ensure_on_device()
        return self._served("test", loader) if (loader := self.held_out_loader("test")) else []

    def on_train_epoch_end(self) -> None:
        """Fires once after each training epoch, with no callback to add, and calls `resample`."""
        trainer = self.trainer
        if trainer is None or not trainer.training:
            self.resample(self._next_epoch)
        elif not is_cut_short(trainer):  # if it is, a checkpoint needs this epoch's negatives
            with self._mining.shared_by(trainer):
                self.resample(_unless_overfitting(trainer, trainer.current_epoch + 1))

    def resample(self, epoch: int, scorer: Any = None) -> None:
        """Switch to the order and negatives of `epoch`, which the next pass then hands out.

        They are drawn on the device, a chunk at a time as the loader reaches them, so memory does
        not grow with the epoch. Calling this twice changes nothing. Overrides call `super()`.

        Args:
            scorer: The model that mines negatives, where they are mined. By default the Trainer's.
        """
        wanted = self._epoch_numbered(epoch)
        if self._mining.is_due(wanted):
            if scorer is None and self.trainer is not None:
                scorer = self.trainer.lightning_module
            self._ensure_on_device()
            self._mining.mine(wanted, scorer, self._placement.table_device, self._mine)
        self._next_epoch = self._resampled_epoch = wanted.number

    def state_dict(self) -> dict[str, Any]:
        # The position is left out. The Trainer's counters give it, even after an exception.
        state = {"format": DATAMODULE_FORMAT, "fingerprint": self._fingerprint}
        return state | self._mining.state_dict(self.seed) | self._sampler_choice.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_format(state_dict["format"], DATAMODULE_FORMAT)
        self._expect_fingerprint(state_dict["fingerprint"])
        self._resampled_epoch = None
        if self.trainer is None or self.trainer.state.fn == "fit":
            self._sampler_choice.warn_if_other(state_dict)
        self._mining.load_state_dict(state_dict, self.seed, self._placement.table_device)

    def _save_options(self, owner: type, *groups: options.Options) -> None:
        save_options(self.hparams, owner, groups)

    def _predictions_path(self, path: str | os.PathLike[str]) -> PredictionFile:
        """Refuse a path that cannot take the predictions. The command line asks before training."""
        self._ensure_loaded()
        return PredictionFile(path, self._source_files, self._prediction_suffixes)

    def _mine(self, epoch: Epoch, score: ScoreFunction) -> Tensor:
        """Mine the negatives for `epoch`. Checkpoints store the result, so keep it small."""
        raise NotImplementedError

    def _epoch_numbered(self, number: int) -> Epoch:
        number = options.whole_number("epoch", number, 0)
        return Epoch(number, self.seed, self.shuffle, self.resample_every)

    def _ranks(self) -> tuple[int, int]:
        """This process's rank, and the number of ranks."""
        if self.trainer is not None:
            return self.trainer.global_rank, self.trainer.world_size
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return 0, 1

    def _count_examples(self) -> int:
        name = f"{type(self).__name__}.num_examples()"
        return options.whole_number(name, call_unshadowed(self, "num_examples"), 1)

    def _shard(self) -> RankShard:
        """This rank's batches. A subclass with uneven batches can count each as one example."""
        batch_size = options.whole_number("batch_size", self.batch_size, 1)
        return RankShard.of(self._count_examples(), batch_size, self.drop_last, *self._ranks())

    def _begin_epoch(self, epoch: int | None, trainer: Trainer | None = None) -> int:
        """Start a pass. `trainer` is given if the pass is its own, and so runs on every rank."""
        if trainer is None and self._mining.is_in_use(self.trainer):
            asked = None if epoch is None else self._epoch_numbered(epoch)
            kept = self._mining.epoch_to_peek_at(asked, self._resampled_epoch, self.trainer)
            if kept is not None:
                return kept
        epoch = _unless_overfitting(trainer, self._next_epoch if epoch is None else epoch)
        if epoch != self._resampled_epoch:
            with self._mining.shared_by(trainer):
                self.resample(epoch)
        self._next_epoch = epoch + 1
        return epoch

    def _examples_per_chunk(self) -> int:
        return self._placement.chunk_size // max(1, self.example_width())

    def _make_chunk(self, epoch: int, positions: range, sizes: list[int]) -> Iterable[Batch]:
        backend, device = self._placement.backend, self._placement.table_device
        count = self._count_examples()
        return self.make_batches(
            Chunk(self._epoch_numbered(epoch), sizes, positions, count, backend, device)
        )

    def _deliver(self, batches: Iterable[Any]) -> Iterator[Any]:
        if self._ranks()[0] == 0:
            self._placement.log_once()
        return self._placement.deliver(batches)

    def _delivering(self, loader: _Loader) -> _Loader:
        """Have `loader` copy its batches to the device, if the tables stay on the host."""
        loader.deliver = self._deliver
        return loader

    def _served(self, stage: Stage, loader: _Loader) -> _Loader:
        """The result of a `*_dataloader` hook. The Trainer may get sparse batches, or a share."""
        if Hooks.is_attached(self.trainer):
            return loader_for_trainer(self, stage, self._delivering(loader))  # type: ignore[no-any-return]
        return self._delivering(loader)

    def _ensure_loaded(self) -> None:
        if self._is_loaded or self._is_loading:  # a subclass's `load` may ask for our properties
            return
        self.notes, self._is_loading = [], True
        try:
            with self._source_files.recording(), self._loaded_tables.recording(self):
                call_unshadowed(self, "load")
        finally:
            self._is_loading, self._placement.batch_device = False, None
        self._is_loaded = True
        if self._ranks()[0] == 0:
            for line in self.summary_lines():
                log.info(line)
            for note in self.notes:
                log.warning(note)
        self._check_same_data()

    def _ensure_on_device(self) -> None:
        placement, device = self._placement, self.device
        if not placement.is_ready_for(device):
            if placement.has_narrowed_tables:  # only the source still has the exact values
                self._is_loaded, placement.substitutions = False, []
            self._ensure_loaded()
            data, forms = vars(self).values(), self._delivered_forms()
            placement.place(device, data, self._move_everything, forms)
        # Until there is a Trainer or a `device`, the tables may be on the CPU in passing only.
        if (self.trainer or placement.requested_device) and self._ranks()[0] == 0:
            placement.log_once()

    def _delivered_forms(self) -> set[Form]:
        """The dtypes and layouts that batches have although no table does, if MPS lacks them."""
        return set()

    def _move_everything(self, device: torch.device) -> None:
        if self._placement.has_narrowed_tables:  # a checkpoint must fit the data on every device
            _ = self._fingerprint, self._resume_fingerprint
        self._placement.move_attributes(self, self._loaded_tables.names)
        self.move_tables(device)
        self._sampler_choice.move(self._placement)
        self._mining.move_to(device)

    @cached_property
    def _fingerprint(self) -> str:
        self._ensure_loaded()
        return fingerprint(chain(self.training_identity(), self._loaded_tables.identity))

    @cached_property
    def _resume_fingerprint(self) -> str:
        self._ensure_loaded()
        return fingerprint(self.resume_identity())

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
                f"{type(self).__name__} holds. Use the source and split options of that run. For "
                "new data, see init_from, ids= and recommend in docs/serving.md."
            )


def _unless_overfitting(trainer: Trainer | None, epoch: int) -> int:
    """`overfit_batches` asks for the same batches again and again, which are those of epoch 0."""
    return 0 if getattr(trainer, "overfit_batches", 0) else epoch
