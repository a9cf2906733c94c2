"""Replaces the innermost of Lightning's loops, which runs forward, backward and the optimiser."""

from collections.abc import Callable, Mapping
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor
from torch.optim import Optimizer

from .feature import Feature, look_up

# Trains on a batch, given with its number in the epoch, and returns the loss.
TrainingStep = Callable[[Any, int], Tensor]

_LOOP = "fit_loop.epoch_loop.automatic_optimization"
REPLACEABLE_STEP = Feature(
    "fast_step has no effect, and the model trains with Lightning's ordinary steps.",
    (
        "lightning_module._compiler_ctx",
        f"{_LOOP}.run(optimizer, batch_idx, kwargs)",
        f"{_LOOP}.optim_progress.optimizer.step.increment_ready()",
        f"{_LOOP}.optim_progress.optimizer.step.increment_completed()",
        f"{_LOOP}.optim_progress.optimizer.zero_grad.increment_ready()",
        f"{_LOOP}.optim_progress.optimizer.zero_grad.increment_started()",
        f"{_LOOP}.optim_progress.optimizer.zero_grad.increment_completed()",
    ),
)


def can_replace_step(trainer: Trainer) -> bool:
    return REPLACEABLE_STEP.is_available(trainer)


def is_compiled(trainer: Trainer) -> bool:
    """Whether the model is known to have gone through `torch.compile`."""
    return can_replace_step(trainer) and trainer.lightning_module._compiler_ctx is not None


def replace_step(trainer: Trainer, step: TrainingStep) -> None:
    """Have the current fit call `step` for each batch. Check `can_replace_step` first."""
    restore_step(trainer)  # a fit that ended in an exception has left its own replacement
    loop: Any = trainer.fit_loop.epoch_loop.automatic_optimization
    loop.run = _Replacement(loop, trainer.optimizers[0], step)


def restore_step(trainer: Trainer) -> None:
    """Undo `replace_step`, if it was called."""
    if isinstance(look_up(trainer, f"{_LOOP}.run"), _Replacement):
        del trainer.fit_loop.epoch_loop.automatic_optimization.run


class _Replacement:
    """Stands in for the loop's `run`, and advances the counters behind `global_step` as it does."""

    def __init__(self, loop: Any, optimizer: Optimizer, step: TrainingStep) -> None:
        self._loop, self._ordinary_run = loop, loop.run
        self._optimizer, self._step = optimizer, step

    def __call__(self, optimizer: Optimizer, batch_idx: int, kwargs: Mapping[str, Any]) -> Any:
        # After an exception, the Trainer may go on to fit another model.
        if optimizer is not self._optimizer:
            return self._ordinary_run(optimizer, batch_idx, kwargs)
        batch, *_ = kwargs.values()  # these are the arguments of `training_step`, in order
        progress = self._loop.optim_progress.optimizer
        progress.step.increment_ready()
        loss = self._step(batch, batch_idx)
        progress.zero_grad.increment_ready()
        progress.zero_grad.increment_started()
        progress.zero_grad.increment_completed()
        progress.step.increment_completed()
        return {"loss": loss}
