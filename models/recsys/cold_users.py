"""Gives the users that a model never trained on the same scores under a Trainer as in serving."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from freshbatch.ops import host
from freshbatch.ops.runs import upload
from freshbatch.ops.tiles import Scores, Tile
from freshbatch.recsys.tables import Interactions

from .scoring import ItemScorer

_KNOWN, _NO_HISTORY = -2, -1


@dataclass(frozen=True)
class ColdUsers:
    """Replaces scores. It never waits for the device, so it scores whole batches and then chooses.

    Attributes:
        row: int64 [num_users], each user's row of `folded`, or `_KNOWN` or `_NO_HISTORY`.
        folded: The vectors of the cold users who have a history, and those of all items.
    """

    row: Tensor
    folded: tuple[Tensor, Tensor] | None
    popularity: Tensor

    @classmethod
    def of(cls, model: ItemScorer, history: Callable[[], Interactions]) -> Self | None:
        """None if no user is cold."""
        if not (is_cold := ~model._has_own_scores()).any():
            return None
        row, folded = np.where(is_cold, _NO_HISTORY, _KNOWN), None
        pairs = history().liked()
        users = np.flatnonzero(is_cold & (pairs.degrees() > 0))
        if len(users) and not model._SCORES_HISTORIES:
            row[users], shape = np.arange(len(users)), (len(users), model.num_items)
            folded = model._fold_in(pairs.renumbered(row, np.arange(shape[1]), shape)[0])
        return cls(upload(row, model.device), folded, model._popularity())

    @classmethod
    def without(cls, has_history: Tensor, popularity: Tensor) -> Self:
        """Give the popular items to the users that `has_history` does not mark."""
        return cls(torch.where(has_history, _KNOWN, _NO_HISTORY), None, popularity)

    def replace(self, scores: Tensor, user: Tensor, first: int = 0) -> Tensor:
        """`scores` [B, t] of `user` [B] for the items from `first` on, with cold users' mended."""
        row, columns = self.row[user][:, None], slice(first, first + scores.shape[1])
        if host.is_readable(row) and (row == _KNOWN).all():
            return scores
        cold = self.popularity[columns]
        if self.folded is not None:
            users, items = self.folded
            cold = (users[row[:, 0].clamp(min=0)] @ items[columns].T).float().where(row >= 0, cold)
        return scores.to(torch.promote_types(scores.dtype, cold.dtype)).where(row == _KNOWN, cold)

    def replace_chosen(self, scores: Tensor, user: Tensor, items: Tensor) -> Tensor:
        """The same for the `scores` [B, M] of `items` [B, M]."""
        row, cold = self.row[user][:, None], self.popularity[items]
        if self.folded is not None:
            users, table = self.folded
            cold = (users[row.clamp(min=0)] * table[items]).sum(-1).where(row >= 0, cold)
        return scores.to(torch.promote_types(scores.dtype, cold.dtype)).where(row == _KNOWN, cold)


class MendedScores:
    """The tiles of `scores` for `user` [B], with the cold users' rows replaced."""

    def __init__(self, scores: Scores, user: Tensor, cold: ColdUsers) -> None:
        self._scores, self._user, self._cold = scores, user, cold
        self.shape, self.device, self.dtype = scores.shape, scores.device, scores.dtype

    def scan(self, read: Callable[[Tile], None]) -> None:
        def mend(tile: Tile) -> None:
            rows, first, scores = tile
            read(Tile(rows, first, self._cold.replace(scores, self._user[rows], first)))

        self._scores.scan(mend)
