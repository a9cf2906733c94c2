"""The base class of recommenders that need the training pairs to score."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy.sparse

from freshbatch.errors import DataError

from .recommender import Recommender


class HistoryRecommender(Recommender, ABC):
    """Takes the training pairs from the Trainer's DataModule. Checkpoints hold no copy of them."""

    _has_history = False

    def setup(self, stage: str) -> None:
        if hasattr(datamodule := self._trainer_datamodule(), "matrix"):
            self.set_history(datamodule.matrix("train"))

    def set_history(self, matrix: Any) -> None:
        """Give the model its training pairs, sparse [num_users, num_items], without a Trainer."""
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
