"""Stops a trial of a search whose validation metric has fallen behind the finished trials'."""

import json
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer

from .. import options
from .files import write_json

_CURVE_FILE = "validations.json"
_LEAST_VALIDATIONS = 2


@dataclass(frozen=True)
class Bar:
    """What a trial's best figure so far must reach at each validation. The last one holds on."""

    heights: list[float | None] = field(default_factory=list)
    maximizes: bool = True

    def is_missed_by(self, curve: Sequence[float]) -> bool:
        height = self.heights[min(len(curve), len(self.heights)) - 1] if self.heights else None
        sign = 1 if self.maximizes else -1
        return height is not None and _best_so_far(curve, sign, len(curve))[-1] < sign * height


@dataclass(frozen=True)
class PruningOptions:
    """The options under `hydra.sweeper.pruning`, which docs/sweeps.md describes."""

    top: float
    grace: float
    min_trials: int

    def __post_init__(self) -> None:
        options.fraction("hydra.sweeper.pruning.top", self.top)
        options.fraction("hydra.sweeper.pruning.grace", self.grace)
        options.whole_number("hydra.sweeper.pruning.min_trials", self.min_trials, 1)

    def bar(self, curves: Sequence[Sequence[float]], maximizes: bool) -> Bar:
        """The bar that the `curves` of the finished trials set."""
        curves = [curve for curve in curves if len(curve) and math.isfinite(curve[0])]
        if len(curves) < self.min_trials:
            return Bar()
        sign, length = 1 if maximizes else -1, max(map(len, curves))
        best = np.stack([_best_so_far(curve, sign, length) for curve in curves])
        heights: list[float | None] = (sign * np.quantile(best, 1 - self.top, axis=0)).tolist()
        first = max(_LEAST_VALIDATIONS, round(self.grace * statistics.median(map(len, curves))))
        return Bar([None] * (first - 1) + heights[first - 1 :], maximizes)


class Pruner(Callback):
    """Notes the monitored metric at each validation, and ends training when it misses the bar."""

    def __init__(self, bar: Bar, monitor: str, folder: Path) -> None:
        self._bar, self._monitor, self._folder = bar, monitor, folder
        # By the step, so that a validation that runs again after resuming counts once.
        self._figures: dict[int, float] = {}
        self._is_pruned = False

    def state_dict(self) -> dict[str, Any]:
        return {"figures": self._figures, "is_pruned": self._is_pruned}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._figures, self._is_pruned = dict(state_dict["figures"]), state_dict["is_pruned"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= self._is_pruned

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        figure = trainer.callback_metrics.get(self._monitor)
        if trainer.state.fn != "fit" or trainer.sanity_checking or figure is None:
            return
        self._figures[trainer.global_step] = float(figure)
        has_last_epoch = trainer.is_last_batch and trainer.current_epoch + 1 == trainer.max_epochs
        may_stop = trainer.current_epoch + 1 >= (trainer.min_epochs or 0) and not has_last_epoch
        is_missed = may_stop and self._bar.is_missed_by(list(self._figures.values()))
        if trainer.strategy.broadcast(is_missed):
            trainer.should_stop = self._is_pruned = True

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and trainer.is_global_zero:  # a file, as this may be a spawned rank
            outcome = {"curve": list(self._figures.values()), "is_pruned": self._is_pruned}
            write_json(self._folder / _CURVE_FILE, outcome)

    def outcome(self) -> tuple[list[float | None], bool]:
        """After the fit: the figures, with None for NaN, and whether the trial was pruned."""
        stored = json.loads((self._folder / _CURVE_FILE).read_bytes())
        return stored["curve"], stored["is_pruned"]


def _best_so_far(curve: Sequence[float], sign: int, length: int) -> Any:
    """[length], with higher as better. A trial that has ended keeps its best."""
    best = np.maximum.accumulate(np.nan_to_num(sign * np.array(curve, float), nan=-np.inf))
    return np.pad(best, (0, length - len(best)), mode="edge")
