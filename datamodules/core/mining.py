"""Mining: the model scores candidate negatives, and the DataModule keeps its choices."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import Strategy
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, nn

from ..compat.progress import is_under_way
from ..errors import DataError
from .copying import OwnState
from .epochs import Epoch

ScoreFunction = Callable[..., Any]
_Part = TypeVar("_Part")


class Mining(OwnState):
    """The mined negatives of one DataModule.

    Args:
        signature: The model's method that scores, such as "score(a, b) -> [n]". None mines nothing.
        settings: The options that give `result` its meaning. Under others it is mined afresh.

    Attributes:
        result: The model's choices, or None while the negatives are not mined.
        epoch: The number of the epoch that they were mined for.
    """

    def __init__(self, signature: str | None = None, settings: Sequence[Any] = ()) -> None:
        self.signature, self._settings = signature, settings
        self.result: Tensor | None = None
        self.epoch = 0
        self._strategy: Strategy | None = None

    def check_model(self, model: Any) -> None:
        """Refuse a model that cannot mine, before it has trained for an epoch."""
        if self.signature:
            _scoring_method(model, self.signature)

    def is_due(self, epoch: Epoch) -> bool:
        return bool(self.signature) and epoch.drawn_in != self.epoch

    def mine(
        self,
        epoch: Epoch,
        model: Any,
        device: torch.device,
        choose: Callable[[Epoch, ScoreFunction], Tensor],
    ) -> None:
        """Replace the result with what `choose` makes of the scores, which it gets on `device`.

        `choose` scores only `own_parts` of the work, and returns the `merged` result.
        """
        self.result, self.epoch = None, 0
        if self.signature and epoch.drawn_in > 0:  # the scores of an untrained model mean nothing
            score = _scoring_method(model, self.signature)
            with _evaluating(model):
                self.result = choose(epoch, _across_devices(score, model, device))
            self.epoch = epoch.drawn_in

    @contextmanager
    def shared_by(self, trainer: Trainer | None) -> Iterator[None]:
        """Let the Trainer's ranks divide the work. At other times one of them may mine alone."""
        self._strategy = trainer.strategy if trainer and trainer.world_size > 1 else None
        try:
            yield
        finally:
            self._strategy = None

    def own_parts(self, parts: Sequence[_Part]) -> Sequence[_Part]:
        """This rank's parts. They are cut as for one process, so each is scored as it is there."""
        strategy: Any = self._strategy
        return parts if strategy is None else parts[strategy.global_rank :: strategy.world_size]

    def merged(self, result: Tensor) -> Tensor:
        """The results of all ranks in one. Each must have zeros outside of its own parts."""
        if self._strategy is None:
            return result
        # NCCL has no int16, so bytes are summed. Adding zeros never carries into the next byte.
        own = result.view(torch.uint8).to(self._strategy.root_device)
        merged: Tensor = self._strategy.reduce(own, reduce_op="sum")
        return merged.to(result.device).view(result.dtype)

    def is_in_use(self, trainer: Trainer | None) -> bool:
        """Whether `trainer` is running a fit on mined negatives."""
        if trainer is None or not self.signature:
            return False
        return trainer.state.fn == "fit" and trainer.state.status == "running"

    def epoch_to_peek_at(
        self, asked: Epoch | None, resampled: int | None, trainer: Trainer | None
    ) -> int | None:
        """The epoch for a callback that iterates during `fit`, which must not replace the result.

        Args:
            asked: The epoch that the callback named with `set_epoch`, if it did.
            resampled: The number of the epoch that the fit is in, if it has begun.

        Returns:
            None if the fit is between epochs, where mining another epoch does no harm.
        """
        if asked is None:
            return self.epoch if resampled is None else resampled
        if asked.drawn_in == self.epoch:
            return asked.number
        if resampled is not None and trainer is not None and is_under_way(trainer):
            raise DataError(
                f"The Trainer is using the negatives that were mined for epoch {resampled}, and a "
                f"pass over epoch {asked.number} would replace them. Leave out set_epoch, or take "
                "the pass from a copy.deepcopy of the DataModule, after its resample(epoch, model)."
            )
        return None

    def move_to(self, device: torch.device) -> None:
        self.result = None if self.result is None else self.result.to(device)

    def state_dict(self, seed: int) -> dict[str, Any]:
        return {
            "mined": None if self.result is None else self.result.cpu(),
            "mined_epoch": self.epoch,
            "mined_with": [self.signature, seed, *self._settings],
        }

    def load_state_dict(self, state: Mapping[str, Any], seed: int, device: torch.device) -> None:
        self.result, self.epoch = None, 0
        if (
            state["mined"] is not None
            and state["mined_with"] == self.state_dict(seed)["mined_with"]
        ):
            self.result, self.epoch = state["mined"].to(device), state["mined_epoch"]


def _scoring_method(scorer: Any, signature: str) -> ScoreFunction:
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


def _across_devices(score: ScoreFunction, scorer: Any, data_device: torch.device) -> ScoreFunction:
    """`score` for a model that may be on another device than the data."""
    weight = next(scorer.parameters(), None) if isinstance(scorer, nn.Module) else None
    if weight is None or weight.device == data_device:
        return score
    return lambda *inputs: move_data_to_device(
        score(*move_data_to_device(inputs, weight.device)), data_device
    )


@contextmanager
def _evaluating(scorer: Any) -> Iterator[None]:
    """Turn gradients and dropout off. Afterwards each submodule gets its own mode back."""
    modes = [(m, m.training) for m in scorer.modules()] if isinstance(scorer, nn.Module) else []
    try:
        if modes:
            scorer.eval()
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training
