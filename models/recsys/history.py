"""The base classes of recommenders that need users' pairs to score."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor

from freshbatch import ops
from freshbatch.errors import DataError
from freshbatch.io.parts import HELD_OUT
from freshbatch.ops.tiles import DotProducts, ScoredRows, Scores
from freshbatch.recsys.tables import Interactions
from freshbatch.recsys.user_item import UserItemDataModule

from ..common import overrides
from .recommender import Recommender
from .scoring import spread
from .serving import Route


class HistoryRecommender(Recommender, ABC):
    """Takes the training pairs from the Trainer's DataModule. Checkpoints hold no copy of them."""

    _has_history = False
    _is_history_given = False

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._use_data(self._trainer_datamodule(), stage)

    def set_history(self, matrix: Any) -> None:
        """Give the model its users' pairs, sparse [num_users, num_items], without a Trainer.

        A Trainer then leaves them as they are. None lets it take the DataModule's again.
        """
        self._is_history_given = False
        if matrix is None:
            return
        if matrix.shape != (self.num_users, self.num_items):
            raise DataError(
                f"{type(self).__name__} was built for {self.num_users:,} users and "
                f"{self.num_items:,} items, but the data is {list(matrix.shape)}."
            )
        pairs = scipy.sparse.csr_array(matrix, dtype=np.float32, copy=True)
        pairs.sum_duplicates()
        pairs.data[:] = pairs.data > 0  # the others are dislikes
        pairs.eliminate_zeros()
        self._use_history(pairs)
        self._has_items = np.diff(pairs.indptr) > 0
        self._has_history = self._is_history_given = True
        self._derived.clear()

    @abstractmethod
    def _use_history(self, pairs: "scipy.sparse.csr_array[np.float32]") -> None:
        """Keep what the model needs of the 0/1 matrix."""

    def _use_data(self, datamodule: Any, stage: str = "fit") -> None:
        if self._is_history_given or not hasattr(datamodule, "matrix"):
            return
        matrix = datamodule.matrix("train")
        if self._SCORES_HISTORIES and isinstance(datamodule, UserItemDataModule):
            held_out = [datamodule._split_log.splits[name] for name in HELD_OUT]
            for part in [datamodule._split_log.inputs, *(held_out if stage == "predict" else [])]:
                matrix = matrix + part.to_scipy() if len(part) else matrix
        self.set_history(matrix)
        self._is_history_given = False

    def _has_own_scores(self) -> NDArray[np.bool_]:
        trained = super()._has_own_scores()
        if not self._has_history:
            return trained
        return self._derived.get("known users", None, [trained], lambda: trained | self._has_items)

    def _require_history(self) -> None:
        if not self._has_history:
            raise DataError(
                f"{type(self).__name__} scores from the training pairs. Run it with a Trainer and "
                "the DataModule, or call set_history(datamodule.matrix()) first."
            )


class PaddedHistory:
    """Rows of items on a device. A fixed width spares the wait for their lengths."""

    def __init__(self, pairs: NDArray[np.int32], shape: tuple[int, int]) -> None:
        self._table = ops.Ragged.from_sorted(pairs, shape, indexed=False)
        self.width = int(np.bincount(pairs[:, 0]).max(initial=1))

    def pad(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The items [B, width] of `rows`, and their mask."""
        if self._table.device != rows.device:
            self._table = self._table.to(rows.device)
        return self._table.pad(rows, self.width)

    def mask(self, rows: Tensor) -> Tensor:
        """bool [B, num_items]: the items of `rows`."""
        (ids, is_real), count = self.pad(rows), self._table.num_ids
        # Padding marks one spare column.
        items = rows.new_zeros(len(rows), count + 1, dtype=torch.bool)
        return items.scatter_(1, ids.where(is_real, count), True)[:, :-1]


class AutoEncoder(HistoryRecommender):
    """Scores a user from their items alone, so it needs no fold-in for a user that it never saw.

    Under a Trainer the items are those of training, and for prediction those of all splits.
    """

    _SCORES_HISTORIES = True
    _UNLEARNED_AXES = ("user",)
    _history: PaddedHistory

    def score_all(self, user: Tensor) -> Tensor:
        self._require_history()
        return self._score_rows(self._history, user)

    def _score_rows(self, history: PaddedHistory, rows: Tensor) -> Tensor:
        """The scores [B, num_items] for these rows of `history`."""
        scores: Tensor = self.forward(history.mask(rows))
        return scores

    def _dot_products_of_rows(self, history: PaddedHistory, rows: Tensor) -> DotProducts | None:
        """The same scores as dot products, if they are."""
        return None

    def _as_dot_products(self, user: Tensor) -> DotProducts | None:
        self._require_history()
        return self._dot_products_of_rows(self._history, user)

    def _scores_from(self, history: Interactions) -> Scores:
        table = PaddedHistory(history.pairs, history.shape)
        rows = torch.arange(history.shape[0], device=self.device)
        return self._dot_products_of_rows(table, rows) or ScoredRows(
            partial(self._score_rows, table), rows, self.num_items, self._rows_at_once()
        )

    def _sample_scores(self) -> Scores:
        """A checkpoint holds no histories, so these users have one item each."""
        items = spread(self._served_ids().trained["item"])
        pairs = np.stack([np.arange(len(items)), items], axis=1).astype(np.int32)
        return self._scores_from(Interactions(pairs, None, (len(items), self.num_items)))

    def _has_own_scores(self) -> NDArray[np.bool_]:
        return self._has_items if self._has_history else np.zeros(self.num_users, bool)

    def _routes(self, users: list[int], num_liked: list[int], has_data: bool) -> list[Route]:
        if not (has_data or self._has_history) and any(user >= 0 for user in users):
            raise DataError(
                f"{type(self).__name__} scores users from their items, which a checkpoint does not "
                "hold. Pass them as data=."
            )
        routes = super()._routes(users, num_liked, has_data)
        if not overrides.is_unchanged(self, "score_all"):  # it may read more of a user than items
            return routes
        return [
            Route.FROM_HISTORY if n else route for route, n in zip(routes, num_liked, strict=True)
        ]

    def _use_history(self, pairs: "scipy.sparse.csr_array[np.float32]") -> None:
        table = np.stack(pairs.nonzero(), axis=1).astype(np.int32)
        self._history = PaddedHistory(table, (self.num_users, self.num_items))
