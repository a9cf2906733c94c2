"""Borrowing the model to score candidate negatives."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import nn

from freshbatch.errors import DataError

ScoreFunction = Callable[..., Any]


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
