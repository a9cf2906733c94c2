"""Decides what the Trainer gets when it evaluates: sparse batches, and each rank's share of them.

Both change what a step sees, so they are only for code that is known to expect them. Whoever else
asks for a loader, or iterates over the Trainer's, gets all the batches in their usual form.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any, Literal

import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import BasePredictionWriter, ThroughputMonitor
from lightning.pytorch.strategies import DDPStrategy

from ..compat.dataloader import is_trainer_asking
from ..compat.trainer import can_replace_predictions
from .loader import FixedLoader

Stage = Literal["val", "test", "predict"]
EvalLayout = Literal["auto", "dense", "sparse"]

_HOOK_NAMES = {"val": "validation", "test": "test", "predict": "predict"}
_TRANSFER_HOOKS = "on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"
_ABSENT = object()


class TrainerLoader:
    """Hands `own` to the Trainer's loop for this stage and model, and `usual` to all others."""

    def __init__(
        self,
        trainer: Trainer,
        stage: Stage,
        usual: FixedLoader[Any],
        own: FixedLoader[Any],
        ranks: int,
    ) -> None:
        self._trainer, self._stage, self._model = trainer, stage, trainer.lightning_module
        self._usual, self.own, self._ranks = usual, own, ranks
        self._is_taken = self._is_in_pass = False

    @property
    def ranks(self) -> int:
        """How many ranks share this pass. Rank r has the batches r, r + ranks, and so on."""
        return self._ranks if self._is_taken else 1

    def begin_pass(self) -> None:
        """The loop has its iterator by now, so any further one is a callback's or the model's."""
        self._is_in_pass = self._is_taken

    def end_pass(self) -> None:
        self._is_taken = self._is_in_pass = False

    def in_order(self, results: list[Any]) -> list[Any]:
        """Merge all ranks' results of the same steps into the order of one process's batches."""
        if self.ranks == 1:
            return results
        parts: list[Any] = [None] * self.ranks
        torch.distributed.all_gather_object(parts, results)
        merged = chain.from_iterable(zip_longest(*parts, fillvalue=_ABSENT))
        return [result for result in merged if result is not _ABSENT]

    def __len__(self) -> int:
        return len(self._chosen())

    def __iter__(self) -> Iterator[Any]:
        loader = self._chosen()
        self._is_taken |= loader is self.own
        return iter(loader)

    def _chosen(self) -> FixedLoader[Any]:
        # The Trainer's state cannot tell its loop from a hook that runs just before or after it.
        frame = inspect.currentframe()
        while frame is not None and frame.f_globals is globals():
            frame = frame.f_back
        is_lightning = frame is not None and _package(frame.f_globals) == "lightning"
        is_due = _stage_of(self._trainer) == self._stage and not self._is_in_pass
        is_same_model = self._trainer.lightning_module is self._model
        return self.own if is_lightning and is_due and is_same_model else self._usual


def in_layout(
    layout: EvalLayout,
    dense: Callable[[], FixedLoader[Any]],
    sparse: Callable[[], FixedLoader[Any]],
) -> FixedLoader[Any]:
    """The loader that `layout` names. "auto" is dense, and leaves the Trainer the choice."""
    loader = sparse() if layout == "sparse" else dense()
    loader.sparse = sparse if layout == "auto" else None
    return loader


def loader_for_trainer(datamodule: LightningDataModule, stage: Stage, usual: Any) -> Any:
    """`usual`, or a `TrainerLoader` if the Trainer itself is asking and can do with less."""
    trainer = datamodule.trainer
    if trainer is None or not isinstance(usual, FixedLoader) or not is_trainer_asking():
        return usual
    # Another stage's hook, or another DataModule's, may be passing this one's loader on.
    if _stage_of(trainer) != stage or trainer.datamodule is not datamodule:  # type: ignore[attr-defined]
        return usual
    if not are_stock(datamodule, [f"{stage}_dataloader"]):  # the override may read the batches
        return usual
    # A limit counts batches, so sparse ones or a rank's share would make it cover other examples.
    limit = getattr(trainer, f"limit_{stage}_batches")
    if not (isinstance(limit, float) and limit == 1):
        return usual
    model, own, ranks = trainer.lightning_module, usual, 1
    is_ours = _on_all_ranks(trainer, _only_we_read_batches(trainer, datamodule, stage))
    if is_ours and usual.sparse and getattr(model, "_takes_sparse_batches", False):
        own = usual.sparse()
        own.deliver = usual.deliver
    declared: bool | None = getattr(model, "shares_evaluation", None)
    may_share = (is_ours if declared is None else declared) and _can_share(trainer, stage)
    if may_share and (share := own.share(trainer.global_rank, trainer.world_size)):
        own, ranks = share, trainer.world_size
    return usual if own is usual else TrainerLoader(trainer, stage, usual, own, ranks)


def shares_evaluation(model: LightningModule, stage: Stage) -> bool:
    """Whether the model's figures stay right when each rank sees a part of the batches."""
    declared: bool | None = getattr(model, "shares_evaluation", None)
    return _evaluates_as_shipped(model, stage) if declared is None else declared


def _stage_of(trainer: Trainer) -> Stage | None:
    if trainer.validating or trainer.sanity_checking:
        return "val"
    return "test" if trainer.testing else "predict" if trainer.predicting else None


def _can_share(trainer: Trainer, stage: Stage) -> bool:
    # Other strategies, such as FSDP, need the same number of steps on each rank.
    if trainer.world_size == 1 or not isinstance(trainer.strategy, DDPStrategy):
        return False
    if stage != "predict":
        return True
    can_join = not _writes_each_batch(trainer) and can_replace_predictions(trainer)
    return _on_all_ranks(trainer, can_join)


def _on_all_ranks(trainer: Trainer, holds: bool) -> bool:
    """Shares fit together only if the ranks choose alike, though one may have more callbacks."""
    return trainer.strategy.reduce_boolean_decision(holds, all=True)


def _only_we_read_batches(trainer: Trainer, datamodule: LightningDataModule, stage: Stage) -> bool:
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return (
        _evaluates_as_shipped(trainer.lightning_module, stage)
        and are_stock(datamodule, _TRANSFER_HOOKS)
        and all(are_stock(callback, _batch_hooks(stage)) for callback in callbacks)
        # These two callbacks of Lightning's pass the batches on to the user's functions.
        and not any(isinstance(callback, ThroughputMonitor) for callback in callbacks)
        and not (stage == "predict" and _writes_each_batch(trainer))
    )


def _evaluates_as_shipped(model: LightningModule, stage: Stage) -> bool:
    """Whether the model's step is one of ours, and none of its own hooks sees the batches."""
    steps = [f"{_HOOK_NAMES[stage]}_step", *["validation_step"] * (stage == "test")]
    is_ours = all(_package_of(getattr(model, step)) == "freshbatch" for step in steps)
    return is_ours and are_stock(model, [*_batch_hooks(stage), *_TRANSFER_HOOKS])


def _batch_hooks(stage: Stage) -> list[str]:
    return [f"on_{_HOOK_NAMES[stage]}_batch_{moment}" for moment in ("start", "end")]


def _writes_each_batch(trainer: Trainer) -> bool:
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return any(isinstance(c, BasePredictionWriter) and c.interval.on_batch for c in callbacks)


def are_stock(owner: object, names: Sequence[str]) -> bool:
    """Whether these methods of `owner` are all ours or Lightning's."""
    return all(_package_of(getattr(owner, name)) in ("freshbatch", "lightning") for name in names)


def _package_of(method: object) -> str:
    """Where `method` was written. Its `__module__` would not do, as `functools.wraps` copies it."""
    return _package(getattr(method, "__globals__", {}))


def _package(module_globals: dict[str, Any]) -> str:
    return str(module_globals.get("__name__")).partition(".")[0]
