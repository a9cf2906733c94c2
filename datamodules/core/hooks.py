"""The callback that a DataModule adds to its Trainer, to hear of each epoch's end and to resume."""

import logging
import math
from dataclasses import asdict
from typing import Any, NamedTuple, Protocol

from lightning.pytorch import Callback, LightningModule, Trainer

from ..compat.plateau import PlateauSteps
from ..compat.progress import (
    TrainingProgress,
    align_logger_step,
    can_resume_exactly,
    forget_validation,
    has_counters,
    total_batches_begun,
)
from ..errors import DataError
from ..formats import CHECKPOINT_FORMAT, check_format
from .evaluation_hooks import EvaluationHooks
from .numbering import CHECKPOINT_KEY, numbering_of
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
    """The state from which a validation must start if a resumed run repeats it."""

    total_batches: int
    side_effects: dict[str, Any]
    stoppers: dict[str, dict[str, Any]]


class Hooks(EvaluationHooks):
    """Calls the DataModule's `on_train_epoch_end`, and saves and restores what Lightning does not.

    It writes into the checkpoint directly and has no `state_dict`. Otherwise Lightning would ask
    for this callback whenever such a checkpoint is loaded.
    """

    def __init__(self) -> None:
        self._datamodule: Resumable | None = None
        self._is_training = False
        # This stays None if Lightning's counters cannot be read, which turns exact resuming off.
        self._side_effects: SideEffects | None = None
        self._validated_after: int | None = None
        self._to_restore: dict[str, Any] | None = None  # it is empty after an inexact resume
        self._was_resumed = False
        self._snapshot: tuple[int, dict[str, Any]] | None = None
        self._validations: list[_BeforeValidation] = []  # those that began after the snapshot
        self._plateaus = PlateauSteps()

    @classmethod
    def attach(cls, datamodule: Resumable, trainer: Trainer) -> None:
        """Add the callback to `trainer` unless it is there, and point it at `datamodule`.

        It goes first, so that it hears of each event before another callback saves a checkpoint.
        """
        callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
        if not (hooks := next((c for c in callbacks if isinstance(c, cls)), None)):
            callbacks.insert(0, hooks := cls())
        hooks._datamodule, hooks._is_training, hooks._to_restore = datamodule, False, None

    @classmethod
    def is_attached(cls, trainer: Any) -> bool:
        return any(isinstance(callback, cls) for callback in getattr(trainer, "callbacks", ()))

    @classmethod
    def warn_unless_attached(cls, datamodule: Resumable, trainer: Any) -> None:
        """A subclass that overrides `setup` and never calls it still trains, but not exactly."""
        if trainer is None or not trainer.training or trainer.datamodule is not datamodule:
            return
        if not cls.is_attached(trainer):
            log.warning(
                "%s.setup does not call super().setup(stage). Without that, its epoch-end hook "
                "does not fire, and resuming from a checkpoint may skip batches.",
                type(datamodule).__name__,
            )

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._datamodule is not trainer.datamodule:  # type: ignore[attr-defined]
            self._datamodule = None  # the Trainer has gone on to other data
        # Our models check the ids in their own `setup` too, but a subclass may not call that.
        elif meet := getattr(pl_module, "_meet", None):
            meet(self._datamodule, stage == "fit")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._is_training, self._snapshot, self._validations = True, None, []
        saved, self._to_restore = self._to_restore, None
        self._was_resumed = saved is not None
        if not has_counters(trainer):
            return
        self._plateaus.start(trainer)
        self._side_effects = SideEffects(pl_module, trainer.strategy.root_device)
        if saved:
            self._side_effects.restore(saved)
            forget_validation(trainer)
            self._plateaus.restore(trainer, saved.get("plateaus"))

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A run that resumes from the first batch calls this hook again, and other callbacks may
        # draw random numbers in it.
        if self._side_effects:
            self._take_snapshot(self._side_effects, total_batches_begun(trainer))

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self._plateaus.finish_batch()
        if self._was_resumed and pl_module.automatic_optimization:
            align_logger_step(trainer)
            # A GradientAccumulationScheduler acts at an epoch's start, which may have been skipped.
            for callback in trainer.callbacks:  # type: ignore[attr-defined]
                if scheduled := getattr(callback, "get_accumulate_grad_batches", None):
                    trainer.accumulate_grad_batches = scheduled(trainer.current_epoch)
        self._was_resumed = False
        if self._side_effects and batch_idx and batch_idx % trainer.accumulate_grad_batches == 0:
            self._take_snapshot(self._side_effects, total_batches_begun(trainer) - 1)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self._side_effects:
            self._plateaus.due_after = total_batches_begun(trainer)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_validation_start(trainer, pl_module)
        if self._is_training and self._side_effects and not trainer.sanity_checking:
            stoppers = {c.state_key: c.state_dict() for c in trainer.early_stopping_callbacks}
            total = total_batches_begun(trainer)
            self._validations.append(_BeforeValidation(total, self._side_effects.save(), stoppers))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_validation_end(trainer, pl_module)
        if self._is_training and self._side_effects and not trainer.sanity_checking:
            self._validated_after = total_batches_begun(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._plateaus.finish_batch()
        if self._datamodule is not None:
            if math.isfinite(trainer.num_training_batches):
                self._plateaus.allow_epoch_step(trainer)
            self._datamodule.on_train_epoch_end()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        # Lightning answers SIGTERM only after the schedulers have stepped on the latest batch.
        if trainer.received_sigterm and isinstance(exception, SystemExit):
            self._plateaus.finish_batch()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # The user may save a checkpoint later, after other code has drawn random numbers.
        if self._side_effects:
            progress = TrainingProgress.of(trainer, self._validated_after)
            self._snapshot = progress.total_batches, self._side_effects_at(progress)
        self._is_training = False

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._datamodule is None:
            return
        checkpoint["freshbatch_format"] = CHECKPOINT_FORMAT  # a user's model does not write it
        # Lightning stores a DataModule's state under its class name, where a DataModule of
        # another class would not look.
        checkpoint["freshbatch_fingerprint"] = self._datamodule._fingerprint
        if (numbering := numbering_of(self._datamodule)) is not None:
            checkpoint[CHECKPOINT_KEY] = numbering.stored  # for `ids=`, whatever the model is
        if not math.isfinite(trainer.num_training_batches):  # a stream has no position to save
            return
        if self._side_effects:
            checkpoint["freshbatch_resume"] = {
                "fingerprint": self._datamodule._resume_fingerprint,
                **self._exact_state(trainer, checkpoint),
            }
        elif not has_counters(trainer):
            checkpoint["freshbatch_resume"] = {"fingerprint": self._datamodule._resume_fingerprint}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._datamodule is None:
            return
        check_format(checkpoint.get("freshbatch_format", CHECKPOINT_FORMAT))
        self._datamodule._expect_fingerprint(checkpoint.get("freshbatch_fingerprint"))
        saved = checkpoint.get("freshbatch_resume")
        # The Tuner's callbacks load a checkpoint of their own into a loop that is running.
        if saved is None or trainer.state.fn != "fit" or self._is_training:
            return
        if saved["fingerprint"] != self._datamodule._resume_fingerprint:
            raise DataError(
                "The checkpoint's run had the same ids and training examples, but other values, "
                "features or held-out data. Resume with the source and split options of that run, "
                "or start a new run from its weights with init_from."
            )
        if "place" not in saved or not can_resume_exactly(trainer, checkpoint):
            self._to_restore = {}  # Lightning's own counters decide where the run goes on
            return
        progress = TrainingProgress(**saved["place"])
        progress.write_into(checkpoint)
        self._to_restore = saved
        self._validated_after = None if progress.validate else progress.total_batches
        is_mid_epoch = progress.batches > 0 and not progress.is_last
        if is_mid_epoch and saved["order"] != (now := self._order(trainer)):
            log.warning(
                "The checkpoint is from the middle of an epoch with %s, and this run has %s. The "
                "rest of that epoch will repeat some examples and skip others.",
                saved["order"],
                now,
            )

    def _exact_state(self, trainer: Trainer, checkpoint: dict[str, Any]) -> dict[str, Any]:
        """Return what exact resuming needs, and rewind early stopping's state in `checkpoint`."""
        progress = TrainingProgress.of(trainer, self._validated_after)
        state: dict[str, Any] = {"place": asdict(progress), "order": self._order(trainer)}
        state |= self._side_effects_at(progress)
        if trainer.world_size > 1:
            # Each rank has generators of its own, and after an exception none can be asked.
            state["generators"] = {}
        if (repeated := self._first_repeated(progress)) and "callbacks" in checkpoint:
            checkpoint["callbacks"] |= repeated.stoppers
        if (plateaus := self._plateaus.save(trainer, progress)) is not None:
            state["plateaus"] = plateaus
        return state

    def _take_snapshot(self, side_effects: SideEffects, total_batches: int) -> None:
        """Keep this moment's state, for a checkpoint that is saved before the optimiser steps."""
        self._snapshot, self._validations = (total_batches, side_effects.save()), []

    def _first_repeated(self, progress: TrainingProgress) -> _BeforeValidation | None:
        """The first validation that has begun and that a run resumed at `progress` would repeat."""
        first = progress.total_batches + (not progress.validate)
        return next((v for v in self._validations if v.total_batches >= first), None)

    def _side_effects_at(self, progress: TrainingProgress) -> dict[str, Any]:
        """The generators and batch statistics as they were when the fit was at `progress`."""
        repeated = self._first_repeated(progress)
        if repeated and repeated.total_batches == progress.total_batches:
            return repeated.side_effects
        if self._snapshot is not None and self._snapshot[0] == progress.total_batches:
            return self._snapshot[1]
        assert self._side_effects is not None
        return self._side_effects.save()

    def _order(self, trainer: Trainer) -> str:
        """Describe the settings that decide which examples each batch of an epoch holds."""
        data = self._datamodule
        assert data is not None
        return (
            f"batch_size={data.batch_size}, seed={data.seed}, shuffle={data.shuffle} and "
            f"world size {trainer.world_size}"
        )
