"""One progress bar for the whole fit."""

from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.callbacks.progress.tqdm_progress import Tqdm

_STEPS_PER_REDRAW = 20  # a redraw costs about as much as a small model's step


class RunProgressBar(TQDMProgressBar):
    """Shows training only: evaluation is over before its bars could be read."""

    def __init__(self) -> None:
        super().__init__(refresh_rate=_STEPS_PER_REDRAW)

    def init_sanity_tqdm(self) -> Tqdm:
        return Tqdm(disable=True)

    init_validation_tqdm = init_test_tqdm = init_predict_tqdm = init_sanity_tqdm

    def get_metrics(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, Any]:
        metrics = super().get_metrics(trainer, pl_module)
        metrics.pop("v_num", None)
        return metrics
