"""What all recommenders share: evaluation and top-k lists."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from freshbatch import options
from freshbatch.errors import DataError
from freshbatch.ops.top_k import top_unseen
from freshbatch.recsys.batches import CandidateBatch, PredictBatch, RankingBatch
from freshbatch.recsys.predictions import Recommendations

from ..common.base import BaseModel
from ..common.metrics import RankingMetrics
from .coverage import Coverage


class Recommender(BaseModel, ABC):
    """Logs `val/` and `test/` metrics at each cut-off of `k`, and predicts `top_k` items."""

    def __init__(self, constructor_locals: Mapping[str, Any]) -> None:
        super().__init__(constructor_locals)
        self.num_users = options.whole_number("num_users", constructor_locals["num_users"], 1)
        self.num_items = options.whole_number("num_items", constructor_locals["num_items"], 1)
        self.top_k = options.whole_number("top_k", constructor_locals["top_k"], 1)
        self.ranking_metrics = RankingMetrics(constructor_locals["k"])
        self.coverage = Coverage(self.num_items, constructor_locals["k"])

    @abstractmethod
    def score_all(self, user: Tensor) -> Tensor:
        """[B, num_items]: every item's score for each of `user` [B]. Higher is better."""

    def score_items(self, user: Tensor, items: Tensor) -> Tensor:
        """[B, M]: the scores of `items` [B, M] for `user` [B]. Hard negatives are mined with it."""
        return self.score_all(user).gather(1, items)

    def validation_step(self, batch: RankingBatch | CandidateBatch, batch_idx: int) -> None:
        if batch[1].dtype == torch.bool:
            user, target, seen = batch
            scores = self.score_all(user)
            self.coverage.update(scores, seen)
            self.ranking_metrics.update(scores, target, seen)
        else:
            user, candidates, label = batch
            scores = self.score_items(user, candidates)
            self.ranking_metrics.update(scores, label)
            self.coverage.update(scores, candidates=candidates)

    def test_step(self, batch: RankingBatch | CandidateBatch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_validation_epoch_end(self) -> None:
        self._report("val")

    def on_test_epoch_end(self) -> None:
        self._report("test")

    def on_predict_start(self) -> None:
        datamodule = self.trainer.datamodule  # type: ignore[attr-defined]
        self._user_ids = getattr(datamodule, "user_ids", np.arange(self.num_users))
        # The index -1 finds the None.
        item_ids = getattr(datamodule, "item_ids", np.arange(self.num_items))
        self._item_ids = np.append(item_ids.astype(object), np.array([None]))

    def predict_step(self, batch: PredictBatch, batch_idx: int) -> Recommendations:
        user, seen = batch
        scores = self.score_all(user).float()
        if scores.isnan().any():
            raise DataError(f"{type(self).__name__} gives NaN scores. Train it with a lower lr.")
        score, item = top_unseen(scores, seen, self.top_k)
        user_id, item_id = self._user_ids[user.cpu().numpy()], self._item_ids[item.cpu().numpy()]
        return Recommendations(user, item, score, user_id, item_id)

    def _report(self, stage: str) -> None:
        shown = f"ndcg@{self.ranking_metrics.k[0]}"
        for metric in (self.ranking_metrics, self.coverage):
            self._log_metrics(metric, shown, f"{stage}/")


class HistoryRecommender(Recommender):
    """A recommender that scores from the training pairs. Checkpoints hold no copy of them."""

    def __init__(self, constructor_locals: Mapping[str, Any]) -> None:
        super().__init__(constructor_locals)
        self._has_history = False

    def setup(self, stage: str) -> None:
        if hasattr(datamodule := self.trainer.datamodule, "matrix"):  # type: ignore[attr-defined]
            self.set_history(datamodule.matrix("train"))

    def set_history(self, matrix: Any) -> None:
        """Give the training pairs, sparse [num_users, num_items]. A Trainer does this itself."""
        if matrix.shape != (self.num_users, self.num_items):
            raise DataError(
                f"{type(self).__name__} was built for {self.num_users:,} users and "
                f"{self.num_items:,} items, but the data is {list(matrix.shape)}."
            )
        pairs = scipy.sparse.csr_array(matrix, dtype=np.float32, copy=True)
        pairs.sum_duplicates()
        pairs.data[:] = 1
        self._use_history(pairs)
        self._has_history = True

    @abstractmethod
    def _use_history(self, pairs: "scipy.sparse.csr_array[np.float32]") -> None:
        """Keep what the model needs of the 0/1 matrix."""

    def _require_history(self) -> None:
        if not self._has_history:
            raise DataError(
                f"{type(self).__name__} scores from the training pairs. Run it with a Trainer and "
                "the DataModule, or call set_history(datamodule.matrix()) first."
            )
