"""Reads how far a fit has come, and sets the counters that make Lightning go on from there.

When Lightning resumes on its own, it loses the rest of an epoch that `max_steps` ended, the
gradients that were being accumulated, and the validation that was due or under way. So we read its
counters as one `TrainingProgress`, and write them back in one of the two forms that it resumes
correctly: between two epochs, or just after a batch.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

from lightning.pytorch import Trainer

from .feature import Feature

# These name attributes of the fit loop, and also keys of its state in a checkpoint.
_EPOCHS = "epoch_progress"
_BATCHES = "epoch_loop.batch_progress"
_VALIDATION = "epoch_loop.val_loop.batch_progress"

_INEXACT = (
    "Exact resuming is off. Each epoch still gets its own order and negatives, but a resumed run "
    "may repeat or skip batches and validations, and does not get its random generators back. A "
    "stream may not notice that a checkpoint is from mid-epoch."
)
COUNTERS = Feature(
    _INEXACT,
    (
        f"fit_loop.{_EPOCHS}.current.started",
        f"fit_loop.{_EPOCHS}.current.processed",
        f"fit_loop.{_BATCHES}.current.ready",
        f"fit_loop.{_BATCHES}.current.processed",
        f"fit_loop.{_BATCHES}.total.ready",
        f"fit_loop.{_BATCHES}.total.processed",
        "fit_loop.epoch_loop.val_loop._has_run",
        "fit_loop.restarting",
        "fit_loop.state_dict",
    ),
)
STORED_COUNTERS = Feature(
    _INEXACT,
    (
        *(
            f"loops/fit_loop/{counter}/{span}/{stage}"
            for counter in (_EPOCHS, _BATCHES, _VALIDATION)
            for span in ("total", "current")
            for stage in ("ready", "started", "processed", "completed")
        ),
        f"loops/fit_loop/{_BATCHES}/is_last_batch",
        f"loops/fit_loop/{_VALIDATION}/is_last_batch",
    ),
)
LOGGER_STEP = Feature(
    "After resuming, the step numbers that loggers record may be off by a few.",
    ("fit_loop.epoch_loop._batches_that_stepped",),
)


@dataclass(frozen=True)
class TrainingProgress:
    """How much training a checkpoint's weights hold. Checkpoints store these fields by name.

    Attributes:
        epoch: The number of epochs that are over, including their hooks.
        batches: The number of batches of the next epoch that the optimiser has stepped on.
        total_batches: The same number over all epochs.
        is_last: Whether that epoch has had its last batch, so that only its end is left.
        validate: Whether a validation that is due after the latest batch has yet to run.
    """

    epoch: int
    batches: int
    total_batches: int
    is_last: bool = False
    validate: bool = False

    @classmethod
    def of(cls, trainer: Trainer, validated_after: int | None) -> Self:
        """Read the progress of a Trainer that `has_counters`.

        Args:
            validated_after: The total number of batches when a validation last finished.
        """
        loop: Any = trainer.fit_loop
        epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
        done, total = batches.current.processed, batches.total.processed
        is_last = trainer.is_last_batch and done == batches.current.ready
        has_ended = epochs.started == epochs.processed
        if has_ended and (is_last or done == 0):
            return cls(epochs.processed, 0, total)
        epoch = epochs.started - 1
        if not is_last and (unstepped := done % trainer.accumulate_grad_batches):
            return cls(epoch, done - unstepped, total - unstepped)
        # With these two settings, callbacks read the validation metrics at the epoch's end, and
        # Lightning's own checkpoint does not hold them.
        is_read_later = trainer.val_check_interval == 1 and trainer.check_val_every_n_epoch == 1
        return cls(
            epoch, done, total, is_last, validated_after != total or (is_last and is_read_later)
        )

    def write_into(self, checkpoint: dict[str, Any]) -> None:
        """Rewrite the counters of a checkpoint that `can_resume_exactly`, as it is being loaded."""
        state = checkpoint["loops"]["fit_loop"]
        epochs_begun = self.epoch + (self.batches > 0)
        _set_counts(state[_EPOCHS]["total"], epochs_begun, self.epoch)
        _set_counts(state[_EPOCHS]["current"], epochs_begun, self.epoch)
        _set_counts(state[_BATCHES]["total"], self.total_batches, self.total_batches)
        _set_counts(state[_BATCHES]["current"], self.batches, self.batches)
        state[_BATCHES]["is_last_batch"] = self.is_last
        # A validation batch that was begun and not finished makes Lightning validate again.
        _set_counts(state[_VALIDATION]["total"], int(self.validate and self.batches > 0), 0)
        _set_counts(state[_VALIDATION]["current"], 0, 0)
        state[_VALIDATION]["is_last_batch"] = False


def has_counters(trainer: Trainer) -> bool:
    """Whether the counters of the Trainer's loops are where we expect them."""
    return COUNTERS.is_available(trainer)


def can_resume_exactly(trainer: Trainer, checkpoint: dict[str, Any]) -> bool:
    """Whether the checkpoint has the counters that we rewrite, and the Trainer would read them."""
    return (
        has_counters(trainer)
        and STORED_COUNTERS.is_available(checkpoint)
        and STORED_COUNTERS.is_available({"loops": {"fit_loop": trainer.fit_loop.state_dict()}})
    )


def total_batches_begun(trainer: Trainer) -> int:
    """The batches begun over all epochs. Each step calls this, so check `has_counters` once."""
    return trainer.fit_loop.epoch_loop.batch_progress.total.ready


def forget_validation(trainer: Trainer) -> None:
    """Make a Trainer that `has_counters` forget that it validated in an earlier fit.

    Otherwise it would skip an epoch after resuming from the last batch of one.
    """
    trainer.fit_loop.epoch_loop.val_loop._has_run = False


def align_logger_step(trainer: Trainer) -> None:
    """Make loggers count on from `global_step`, which Lightning only estimates after resuming."""
    if LOGGER_STEP.is_available(trainer):
        trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step


def batches_begun(trainer: Trainer) -> int | None:
    """The batches that the Trainer has begun in this epoch, or None if we cannot tell."""
    if not has_counters(trainer):
        return None
    return trainer.fit_loop.epoch_loop.batch_progress.current.ready


def is_restarting(trainer: Trainer) -> bool:
    """Whether the Trainer is known to be picking up an epoch that a checkpoint left unfinished."""
    return has_counters(trainer) and trainer.fit_loop.restarting


def is_cut_short(trainer: Trainer) -> bool:
    """Whether the epoch that is ending has batches left, as after `max_steps`."""
    return math.isfinite(trainer.num_training_batches) and not trainer.is_last_batch


def is_under_way(trainer: Trainer) -> bool:
    """Whether an epoch may have had some of its batches, and is not at its last."""
    return batches_begun(trainer) != 0 and not trainer.is_last_batch


def _set_counts(counts: dict[str, int], begun: int, finished: int) -> None:
    counts.update(ready=begun, started=begun, processed=finished, completed=finished)
