"""`fast_step=True`: a `CapturedStep` in place of the innermost of Lightning's loops.

The loops around it stay Lightning's, so batches, schedulers, callbacks, validation, `global_step`
and checkpoints behave as in an ordinary run.
"""

import logging
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from lightning.pytorch import Callback, LightningModule, Trainer, plugins
from lightning.pytorch.loops.optimization.automatic import _AutomaticOptimization
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.optim import Optimizer

from freshbatch.errors import DataError

from .captured_step import Batch, CapturedStep
from .table_adam import TableAdam

log = logging.getLogger("freshbatch")

_Method = TypeVar("_Method", bound=Callable[..., Any])

_PRECISIONS = plugins.Precision, plugins.MixedPrecision, plugins.HalfPrecision
# Lightning calls these within a step, where a replay runs no Python.
_CALLBACK_HOOKS = (
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
)
_MODEL_HOOKS = "backward", "optimizer_step", "optimizer_zero_grad", "configure_gradient_clipping"


def replayable(training_step: _Method) -> _Method:
    """Marks a `training_step` that launches the same kernels for all batches of one shape."""
    training_step.is_replayable = True  # type: ignore[attr-defined]
    return training_step


def start(model: LightningModule) -> None:
    """Take over the steps of the fit that is starting, or say why that cannot be done."""
    trainer = model.trainer
    for obstacle in _obstacles(trainer, model):
        raise _refusal(obstacle)
    if model.device.type != "cuda":
        log.info("fast_step captures a graph on CUDA only. On %s it gains little.", model.device)
    _fuse(trainer.optimizers[0], model.device)
    epoch_loop = trainer.fit_loop.epoch_loop
    epoch_loop.automatic_optimization = _FastOptimization(epoch_loop.automatic_optimization)


def stop(trainer: Trainer) -> None:
    """Free the graphs, whose addresses mean nothing once the model leaves the device."""
    if isinstance(loop := trainer.fit_loop.epoch_loop.automatic_optimization, _FastOptimization):
        loop.step = None


class _FastOptimization(_AutomaticOptimization):
    def __init__(self, ordinary: _AutomaticOptimization) -> None:
        super().__init__(ordinary.trainer)
        vars(self).update(vars(ordinary))  # shares its counters
        self._optimizer = self.trainer.optimizers[0]
        model, precision = self.trainer.lightning_module, self.trainer.precision_plugin

        def loss(batch: Batch) -> Any:
            with precision.train_step_context():
                return model.training_step(batch, model.trainer.fit_loop.batch_idx)

        self.step: CapturedStep | None = CapturedStep(loss, self._optimizer, model.device)

    def run(self, optimizer: Optimizer, batch_idx: int, kwargs: OrderedDict[str, Any]) -> Any:
        # After an exception, the Trainer may go on to fit another model.
        if self.step is None or optimizer is not self._optimizer:
            return super().run(optimizer, batch_idx, kwargs)
        if self.trainer.accumulate_grad_batches != 1:  # a callback can raise it at any time
            raise _refusal("gradient accumulation")
        batch = kwargs["batch"]
        if not isinstance(batch, tuple | list) or not all(isinstance(c, Tensor) for c in batch):
            raise _refusal("batches other than tuples of tensors")
        progress = self.optim_progress.optimizer
        progress.step.increment_ready()
        loss = self.step(batch)
        progress.zero_grad.increment_ready()
        progress.zero_grad.increment_started()
        progress.zero_grad.increment_completed()
        progress.step.increment_completed()
        return {"loss": loss}


def _obstacles(trainer: Trainer, model: LightningModule) -> Iterator[str]:
    precision = trainer.precision_plugin
    if not isinstance(trainer.strategy, SingleDeviceStrategy):
        yield f"{type(trainer.strategy).__name__}, only on a single device"
    if trainer.gradient_clip_val:
        yield "gradient clipping"
    if type(precision) not in _PRECISIONS or getattr(precision, "scaler", None) is not None:
        yield f"precision={precision.precision}, only with 32-true, bf16-mixed or bf16-true"
    if torch.is_anomaly_enabled():
        yield "detect_anomaly"
    if model._compiler_ctx is not None:
        yield "torch.compile"
    if not model.automatic_optimization or not hasattr(model.training_step, "is_replayable"):
        yield f"{type(model).__name__}'s own training_step"
    for optimizer in trainer.optimizers:
        if type(optimizer) not in (torch.optim.Adam, torch.optim.AdamW, TableAdam):
            yield f"the optimiser {type(optimizer).__name__}"
    hooked: list[tuple[object, type, tuple[str, ...]]] = [
        (model, LightningModule, _MODEL_HOOKS + _CALLBACK_HOOKS),
        *((callback, Callback, _CALLBACK_HOOKS) for callback in trainer.callbacks),  # type: ignore[attr-defined]
    ]
    for owner, base, hooks in hooked:
        for hook in hooks:
            if is_overridden(hook, owner, base):
                yield f"{type(owner).__name__}.{hook}, which it would never call"


def _refusal(obstacle: str) -> DataError:
    return DataError(f"fast_step does not work with {obstacle}. Set fast_step=False.")


def _fuse(optimizer: Optimizer, device: torch.device) -> None:
    """A resumed optimiser takes its settings from the checkpoint, whose run may not have fused."""
    if device.type not in ("cpu", "cuda"):
        return
    for group in optimizer.param_groups:
        group.update(fused=True, foreach=None)
    for state in optimizer.state.values():
        if "step" in state:
            state["step"] = state["step"].to(device, torch.float32)
