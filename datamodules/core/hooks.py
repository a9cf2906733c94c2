"""The callback that a DataModule adds to its Trainer: the epoch's end, and exact resuming."""

import logging
import math
from dataclasses import asdict
from typing import Any, NamedTuple, Protocol

from lightning.pytorch import Callback, LightningModule, Trainer

from ..compat.plateau import Plateaus
from ..compat.progress import Place
from ..errors import DataError
from .snapshot import SideEffects

log = logging.getLogger("freshbatch")


class Resumable(Protocol):
    """What the callback needs from its DataModule."""

    batch_size: int
    seed: int
    shuffle: bool

    @property
    def _fingerprint(self) -> str: ...

    @property
    def _resume_fingerprint(self) -> str: ...

    def _expect_fingerprint(self, expected: str | None) -> None: ...

    def on_train_epoch_end(self) -> None: ...


class _BeforeValidation(NamedTuple):
    """What a validation that runs again must start from."""

    total_batches: int
    side_effects: dict[str, Any]
    stoppers: dict[str, dict[str, Any]]


class Hooks(Callback):
    """Has no `state_dict`, so that Lightning never asks for it when a checkpoint is loaded."""

    def __init__(self) -> None:
        self._datamodule: Resumable | None = None
        self._side_effects: SideEffects | None = None
        self._is_training = False
        self._validated_after: int | None = None
        self._to_restore: dict[str, Any] | None = None
        self._was_resumed = False
        self._snapshot: tuple[int, dict[str, Any]] | None = None
        self._validations: list[_BeforeValidation] = []  # those since the snapshot
        self._plateaus = Plateaus()

    @classmethod
    def attach(cls, datamodule: Resumable, trainer: Trainer) -> None:
        """Once for each Trainer, and first, so that it has heard of what a checkpoint follows."""
        callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
        if not (hooks := next((c for c in callbacks if isinstance(c, cls)), None)):
            callbacks.insert(0, hooks := cls())
        hooks._datamodule, hooks._is_training, hooks._to_restore = datamodule, False, None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._datamodule is not trainer.datamodule:  # type: ignore[attr-defined]
            self._datamodule = None  # the Trainer has gone on to other data

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._is_training, self._snapshot, self._validations = True, None, []
        self._plateaus.pass_batch()
        self._side_effects = SideEffects(pl_module, trainer.strategy.root_device)
        self._was_resumed = self._to_restore is not None
        if self._to_restore is not None:
            self._side_effects.restore(self._to_restore)
            # Left over in a Trainer that has run before, this would cost the next epoch.
            trainer.fit_loop.epoch_loop.val_loop._has_run = False
            if "plateaus" in self._to_restore:
                self._plateaus.restore(trainer, self._to_restore["plateaus"])
            self._to_restore = None

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Resuming from the first batch runs this hook again, in which others may draw numbers.
        self._take_snapshot(trainer.fit_loop.total_batch_idx + 1)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self._plateaus.pass_batch()
        if self._was_resumed and pl_module.automatic_optimization:
            trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step  # for loggers
            # A GradientAccumulationScheduler acts at an epoch's start, which may have been skipped.
            for callback in trainer.callbacks:  # type: ignore[attr-defined]
                if scheduled := getattr(callback, "get_accumulate_grad_batches", None):
                    trainer.accumulate_grad_batches = scheduled(trainer.current_epoch)
        self._was_resumed = False
        if batch_idx and batch_idx % trainer.accumulate_grad_batches == 0:
            self._take_snapshot(trainer.fit_loop.total_batch_idx)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._plateaus.due_after = trainer.fit_loop.total_batch_idx + 1

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_training and self._side_effects and not trainer.sanity_checking:
            stoppers = {c.state_key: c.state_dict() for c in trainer.early_stopping_callbacks}
            total = trainer.fit_loop.total_batch_idx + 1
            self._validations.append(_BeforeValidation(total, self._side_effects.save(), stoppers))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_training and not trainer.sanity_checking:
            self._validated_after = trainer.fit_loop.total_batch_idx + 1

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._plateaus.pass_batch()
        if self._datamodule is not None:
            if math.isfinite(trainer.num_training_batches):
                trainer.fit_loop._restarting = False  # else plateau schedulers miss this epoch
            self._datamodule.on_train_epoch_end()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if trainer.received_sigterm and isinstance(exception, SystemExit):
            self._plateaus.pass_batch()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # For a checkpoint that is saved later, after other code has drawn random numbers.
        place = Place.of(trainer, self._validated_after)
        self._snapshot = place.total_batches, self._side_effects_at(place)
        self._is_training = False

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._datamodule is None:
            return
        # Lightning files a DataModule's state under its class name, where another would not look.
        checkpoint["freshbatch_fingerprint"] = self._datamodule._fingerprint
        if self._side_effects and math.isfinite(trainer.num_training_batches):  # not a stream
            place = Place.of(trainer, self._validated_after)
            saved = self._side_effects_at(place)
            if trainer.world_size > 1:
                # Each rank has generators of its own, and after an exception none can be asked.
                saved = saved | {"generators": {}}
            if (repeated := self._first_repeated(place)) and "callbacks" in checkpoint:
                checkpoint["callbacks"] |= repeated.stoppers
            checkpoint["freshbatch_resume"] = {
                "place": asdict(place),
                "fingerprint": self._datamodule._resume_fingerprint,
                "order": self._order(trainer),
                "plateaus": self._plateaus.save(trainer, place),
                **saved,
            }

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._datamodule is None:
            return
        self._datamodule._expect_fingerprint(checkpoint.get("freshbatch_fingerprint"))
        saved = checkpoint.get("freshbatch_resume")
        # The Tuner's callbacks load a checkpoint of their own into a loop that is running.
        if saved is None or trainer.state.fn != "fit" or self._is_training:
            return
        if saved["fingerprint"] != self._datamodule._resume_fingerprint:
            raise DataError(
                "The checkpoint's run had the same ids and training examples, but other values, "
                "features or held-out data. Resume with the source and split options of that run, "
                "or take only its weights with the model's load_from_checkpoint."
            )
        place = Place(**saved["place"])
        place.write_into(checkpoint["loops"]["fit_loop"])
        self._to_restore = saved
        self._validated_after = None if place.validate else place.total_batches
        if place.batches and not place.is_last and saved["order"] != (now := self._order(trainer)):
            log.warning(
                "The checkpoint is from the middle of an epoch with %s, and this run has %s. The "
                "rest of that epoch will repeat some examples and skip others.",
                saved["order"],
                now,
            )

    def _take_snapshot(self, total_batches: int) -> None:
        """A checkpoint from before the next optimiser step will resume from here."""
        if self._side_effects:
            self._snapshot, self._validations = (total_batches, self._side_effects.save()), []

    def _first_repeated(self, place: Place) -> _BeforeValidation | None:
        """Of the validations that have begun, the first that resuming from `place` runs again."""
        first = place.total_batches + (not place.validate)
        return next((v for v in self._validations if v.total_batches >= first), None)

    def _side_effects_at(self, place: Place) -> dict[str, Any]:
        repeated = self._first_repeated(place)
        if repeated and repeated.total_batches == place.total_batches:
            return repeated.side_effects
        if self._snapshot is not None and self._snapshot[0] == place.total_batches:
            return self._snapshot[1]
        assert self._side_effects is not None
        return self._side_effects.save()

    def _order(self, trainer: Trainer) -> str:
        """What decides which examples the first so many batches hold."""
        data = self._datamodule
        assert data is not None
        return (
            f"batch_size={data.batch_size}, seed={data.seed}, shuffle={data.shuffle} and "
            f"world size {trainer.world_size}"
        )
