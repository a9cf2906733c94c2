"""Borrowing the model to score candidate negatives."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from lightning.pytorch.strategies import Strategy
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, nn

from ..errors import DataError

ScoreFunction = Callable[..., Any]
_Part = TypeVar("_Part")


@dataclass(frozen=True)
class Miners:
    """The ranks that mine an epoch together. With no `strategy`, this process mines it all."""

    strategy: Strategy | None = None

    def own(self, parts: Sequence[_Part]) -> Sequence[_Part]:
        """This rank's parts. They are cut as for one process, so each is scored as it is there."""
        if self.strategy is None or self._count == 1:
            return parts
        return parts[self.strategy.global_rank :: self._count]  # type: ignore[attr-defined]

    def merge(self, result: Tensor) -> Tensor:
        """All ranks' results in one. Each has zeros outside its own parts."""
        if self.strategy is None or self._count == 1:
            return result
        # As bytes, since NCCL has no int16. Adding zeros carries nothing.
        own = result.view(torch.uint8).to(self.strategy.root_device)
        merged: Tensor = self.strategy.reduce(own, reduce_op="sum")
        return merged.to(result.device).view(result.dtype)

    @property
    def _count(self) -> int:
        return getattr(self.strategy, "world_size", 1)


def scoring_method(scorer: Any, signature: str) -> ScoreFunction:
    """The method of `scorer` that `signature`, such as "score(a, b) -> [n]", describes."""
    if scorer is None:
        raise DataError(
            "Mined negatives need a model. With no Trainer, call resample(epoch, scorer=model) "
            "before each epoch after the first."
        )
    method: ScoreFunction | None = getattr(scorer, signature.partition("(")[0], None)
    if not callable(method):
        raise DataError(
            f"{type(scorer).__name__} cannot mine negatives. Give it the method {signature}, "
            "or choose negatives that are not mined."
        )
    return method


def bridged(score: ScoreFunction, scorer: Any, data_device: torch.device) -> ScoreFunction:
    """`score` for a model that may be on another device than the data."""
    weight = next(scorer.parameters(), None) if isinstance(scorer, nn.Module) else None
    if weight is None or weight.device == data_device:
        return score
    return lambda *inputs: move_data_to_device(
        score(*move_data_to_device(inputs, weight.device)), data_device
    )


@contextmanager
def evaluating(scorer: Any) -> Iterator[None]:
    """No gradients and no dropout. Each submodule gets its own mode back, frozen ones too."""
    modes = [(m, m.training) for m in scorer.modules()] if isinstance(scorer, nn.Module) else []
    try:
        if modes:
            scorer.eval()
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training
