"""What all recommenders share: evaluation by ranking the whole catalogue."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from freshbatch import options
from freshbatch.models.base import BaseModel
from freshbatch.models.metrics import RankingMetrics
from freshbatch.recommender import RankingBatch


class Recommender(BaseModel, ABC):
    """Logs `val/` and `test/` metrics at each cut-off of the constructor's `k`."""

    def __init__(self, constructor_locals: Mapping[str, Any]) -> None:
        super().__init__(constructor_locals)
        self.num_users = options.whole_number("num_users", constructor_locals["num_users"], 1)
        self.num_items = options.whole_number("num_items", constructor_locals["num_items"], 1)
        self.val_metrics = RankingMetrics(constructor_locals["k"], prefix="val/")
        self.test_metrics = RankingMetrics(constructor_locals["k"], prefix="test/")

    @abstractmethod
    def score_all(self, user: Tensor) -> Tensor:
        """[B, num_items]: every item's score for each of `user` [B]. Higher is better."""

    def validation_step(self, batch: RankingBatch, batch_idx: int) -> None:
        self._evaluate(self.val_metrics, batch)

    def test_step(self, batch: RankingBatch, batch_idx: int) -> None:
        self._evaluate(self.test_metrics, batch)

    def on_validation_epoch_end(self) -> None:
        self._report(self.val_metrics)

    def on_test_epoch_end(self) -> None:
        self._report(self.test_metrics)

    def _evaluate(self, metrics: RankingMetrics, batch: RankingBatch) -> None:
        user, target, seen = batch
        metrics.update(self.score_all(user), target, seen)

    def _report(self, metrics: RankingMetrics) -> None:
        shown = f"val/ndcg@{metrics.k[0]}"
        for name, value in metrics.compute().items():
            # Already the same on all ranks; "max" says so to Lightning without rounding.
            self.log(name, value, prog_bar=name == shown, sync_dist=True, reduce_fx="max")
        metrics.reset()
