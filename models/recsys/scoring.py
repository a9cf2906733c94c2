"""How a recommender scores all items: for a user it knows, from a history, or by popularity."""

from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from freshbatch.compat import attached_trainer
from freshbatch.limits import EVAL_CELLS
from freshbatch.ops.runs import upload
from freshbatch.ops.tiles import DotProducts, ScoredRows, Scores
from freshbatch.recsys.tables import Interactions

from ..common import overrides
from ..common.base import BaseModel
from .least_squares import LeastSquares, WeightedRows

# This was chosen on the validation users of Online Retail, with split="users".
_FOLD_IN_L2 = 1.0
# A model that has no item vectors describes an item by the scores that this many users give it.
_PROFILE_USERS = 256


class ItemScorer(BaseModel):
    """The part of `Recommender` that serving and evaluation share."""

    # Whether the model reads nothing of a user but their items, so that a newer history is better.
    _SCORES_HISTORIES: ClassVar[bool] = False
    num_users: int
    num_items: int

    def score_all(self, user: Tensor) -> Tensor:
        raise NotImplementedError

    def _as_dot_products(self, user: Tensor) -> DotProducts | None:
        """Our own `score_all` as dot products, or None if it is something else."""
        raise NotImplementedError

    def _dot_products(self, user: Tensor) -> DotProducts | None:
        return self._as_dot_products(user) if overrides.is_unchanged(self, "score_all") else None

    def _scores_of(self, user: Tensor) -> Scores:
        """The scores of `score_all`, in tiles."""
        return self._dot_products(user) or ScoredRows(
            self.score_all, user, self.num_items, self._rows_at_once()
        )

    def _rows_at_once(self) -> int:
        trainer = attached_trainer(self)
        rows = trainer and getattr(self._trainer_datamodule(), "eval_batch_size", None)
        return rows or max(1, EVAL_CELLS // self.num_items)

    def _has_own_scores(self) -> NDArray[np.bool_]:
        """[num_users]: the users of whom `score_all` knows anything. The others' would be noise."""
        return self._served_ids().trained["user"]

    def _has_item_vectors(self) -> NDArray[np.bool_]:
        """[num_items]: the items whose place in `_item_space` is not noise."""
        return self._served_ids().trained["item"]

    def _scores_from(self, history: Interactions) -> Scores:
        """The scores of users of whom nothing is known but their row of items in `history`."""
        return DotProducts(*self._fold_in(history))

    def _fold_in(self, history: Interactions) -> tuple[Tensor, Tensor]:
        """The users' vectors that best tell their items from the rest, and the items' vectors."""

        def prepare() -> LeastSquares:
            return LeastSquares(self._item_space(), _FOLD_IN_L2, relative=True)

        solver = self._derived.get("fold-in", self, [self._numbering], prepare)
        extra = history.to_scipy()
        extra.data[:] = 0  # more weight on the user's items did not help, and one step is now exact
        return solver.solve(WeightedRows.of(extra, self.device), steps=1), solver.vectors

    def _item_space(self) -> Tensor:
        """float32 [num_items, d], in which items that the same users want are close together."""
        if isinstance(scores := self._sample_scores(), DotProducts):
            return scores.operands[1].float()
        rows: list[Tensor] = []
        scores.scan(lambda tile: rows.append(tile.scores.float().nan_to_num(torch.nan, 0, 0)))
        profiles = torch.cat(rows)
        return (profiles - profiles.mean(1, keepdim=True)).T.contiguous()

    def _sample_scores(self) -> Scores:
        """The scores of a few users who stand for all."""
        return self._scores_of(upload(spread(self._served_ids().trained["user"]), self.device))

    def _popularity(self) -> Tensor:
        """float32 [num_items]: each item's score for a user of whom nothing is known."""
        numbering, device = self._served_ids(), self.device
        places = self._derived.get(
            "popularity", None, [numbering], lambda: places_by_count(numbering.facts["item_counts"])
        )
        return upload(places.float().numpy(), device)


def spread(is_eligible: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Up to `_PROFILE_USERS` of the marked indices, at even steps."""
    eligible = np.flatnonzero(is_eligible)
    return eligible[:: -(-len(eligible) // _PROFILE_USERS) or 1].copy()


def places_by_count(counts: Tensor) -> Tensor:
    """An item scores its place in the order, not its count, because ties count against a model."""
    return counts.argsort(stable=True).argsort()


def same_for_all(scores: Tensor, users: int) -> DotProducts:
    """`scores` [N] for each user. They are the bias, as a product in TensorFloat-32 would round."""
    with torch.autocast(scores.device.type, enabled=False):
        return DotProducts(scores.new_zeros(users, 1), scores.new_zeros(len(scores), 1), scores)
