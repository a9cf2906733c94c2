"""Where in a fit a checkpoint was saved, and the counters that make Lightning go on from there.

Left to itself, Lightning loses the rest of an epoch that `max_steps` ended, the gradients that
were being accumulated, and the validation that was due or under way. So its counters are read as
one `Place`, and are written back in one of two forms that it resumes correctly: between epochs,
or just after a batch.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from lightning.pytorch import Trainer

_EPOCHS = "epoch_progress"
_BATCHES = "epoch_loop.batch_progress"
_VALIDATION = "epoch_loop.val_loop.batch_progress"


@dataclass(frozen=True)
class Place:
    """The work that a checkpoint's weights hold.

    Attributes:
        epoch: The epochs that are over, hooks and all.
        batches: The batches of the next epoch that the optimiser has stepped on.
        total_batches: The same, over all epochs.
        is_last: Whether only the end of that epoch is left.
        validate: Whether a validation that is due after the last batch has yet to run.
    """

    epoch: int
    batches: int
    total_batches: int
    is_last: bool = False
    validate: bool = False

    @classmethod
    def of(cls, trainer: Trainer, validated_after: int | None) -> Self:
        """`validated_after` is the total number of batches when a validation last finished."""
        counters = trainer.fit_loop.state_dict()
        epochs, batches = counters[_EPOCHS]["current"], counters[_BATCHES]
        done, total = batches["current"]["processed"], batches["total"]["processed"]
        is_last = batches["is_last_batch"] and done == batches["current"]["ready"]
        has_ended = epochs["started"] == epochs["processed"]
        if has_ended and (is_last or done == 0):
            return cls(epochs["processed"], 0, total)
        epoch = epochs["started"] - 1
        if not is_last and (unstepped := done % trainer.accumulate_grad_batches):
            return cls(epoch, done - unstepped, total - unstepped)
        # With these two settings, callbacks read the validation metrics at the epoch's end, and
        # Lightning's own checkpoint does not hold them.
        is_read_later = trainer.val_check_interval == 1 and trainer.check_val_every_n_epoch == 1
        return cls(
            epoch, done, total, is_last, validated_after != total or (is_last and is_read_later)
        )

    def write_into(self, counters: dict[str, Any]) -> None:
        """Rewrite `counters`, the state of the fit loop in a checkpoint."""
        begun = self.epoch + (self.batches > 0)
        epochs = _counts(begun, self.epoch)
        counters[_EPOCHS] = {"total": epochs, "current": dict(epochs)}
        counters[_BATCHES] = {
            "total": _counts(self.total_batches, self.total_batches),
            "current": _counts(self.batches, self.batches),
            "is_last_batch": self.is_last,
        }
        # A batch that was begun and not finished has Lightning validate again, from the start.
        counters[_VALIDATION] = {
            "total": _counts(int(self.validate and self.batches > 0), 0),
            "current": _counts(0, 0),
            "is_last_batch": False,
        }


def is_cut_short(trainer: Trainer) -> bool:
    """Whether the epoch that is ending has batches left, as after `max_steps`."""
    progress = trainer.fit_loop.epoch_loop.batch_progress
    return math.isfinite(trainer.num_training_batches) and not progress.is_last_batch


def is_under_way(trainer: Trainer) -> bool:
    """Whether an epoch has had some of its batches, and is not at its last."""
    progress = trainer.fit_loop.epoch_loop.batch_progress
    return progress.current.ready > 0 and not progress.is_last_batch


def _counts(begun: int, finished: int) -> Mapping[str, int]:
    return {"ready": begun, "started": begun, "processed": finished, "completed": finished}
