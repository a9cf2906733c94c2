"""`fast_step=True` puts a `CapturedStep` in place of the innermost of Lightning's loops.

The loops around it stay Lightning's, so batches, schedulers, callbacks, validation, `global_step`
and checkpoints behave as in an ordinary run.
"""

import logging
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from lightning.pytorch import Callback, LightningModule, Trainer, plugins
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning_utilities import is_overridden
from torch import Tensor
from torch.optim import Optimizer

from freshbatch.compat import optimization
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
    """Mark a `training_step` that launches the same kernels for all batches of one shape."""
    training_step.is_replayable = True  # type: ignore[attr-defined]
    return training_step


def start(model: LightningModule) -> None:
    """Take over the steps of the fit that is starting, or say why that cannot be done."""
    trainer = model.trainer
    for obstacle in _obstacles(trainer, model):
        raise _refusal(obstacle)
    if not optimization.can_replace_step(trainer):
        return
    if model.device.type != "cuda":
        log.info("fast_step captures a graph on CUDA only. On %s it gains little.", model.device)
    _fuse(trainer.optimizers[0], model.device)
    optimization.replace_step(trainer, _captured_step(trainer, model))


def stop(trainer: Trainer) -> None:
    """Free the CUDA graphs, whose addresses mean nothing once the model leaves the device."""
    optimization.restore_step(trainer)


def _captured_step(trainer: Trainer, model: LightningModule) -> optimization.TrainingStep:
    precision, current_batch_idx = trainer.precision_plugin, 0

    def loss(batch: Batch) -> Any:
        with precision.train_step_context():
            return model.training_step(batch, current_batch_idx)

    captured = CapturedStep(loss, trainer.optimizers[0], model.device)

    def step(batch: Any, batch_idx: int) -> Tensor:
        nonlocal current_batch_idx
        if trainer.accumulate_grad_batches != 1:  # a callback can raise it at any time
            raise _refusal("gradient accumulation")
        if not isinstance(batch, tuple | list) or not all(isinstance(c, Tensor) for c in batch):
            raise _refusal("batches other than tuples of tensors")
        current_batch_idx = batch_idx
        return captured(batch)

    return step


def _obstacles(trainer: Trainer, model: LightningModule) -> Iterator[str]:
    """Name each setting of this fit that a replayed CUDA graph could not honour."""
    precision = trainer.precision_plugin
    if not isinstance(trainer.strategy, SingleDeviceStrategy):
        yield f"{type(trainer.strategy).__name__}, only on a single device"
    if trainer.gradient_clip_val:
        yield "gradient clipping"
    if type(precision) not in _PRECISIONS or getattr(precision, "scaler", None) is not None:
        yield f"precision={precision.precision}, only with 32-true, bf16-mixed or bf16-true"
    if torch.is_anomaly_enabled():
        yield "detect_anomaly"
    if optimization.is_compiled(trainer):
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
    """Switch to the fused optimiser step, which a resumed checkpoint may have switched off."""
    if device.type not in ("cpu", "cuda"):
        return
    for group in optimizer.param_groups:
        group.update(fused=True, foreach=None)
    for state in optimizer.state.values():
        if "step" in state:
            state["step"] = state["step"].to(device, torch.float32)
