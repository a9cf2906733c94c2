"""Alternating least squares for implicit feedback (Hu et al. 2008; Takács et al. 2011)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

from freshbatch import options
from freshbatch.recsys.tables import Interactions
from freshbatch.recsys.user_item import UserItemDataModule

from .least_squares import LeastSquares, WeightedRows
from .solved import SolvedRecommender

# A new user starts from zeros and gets one solve, which must therefore converge.
_FOLD_IN_STEPS = 20


class ALS(SolvedRecommender):
    """Fits a user's and an item's dot product to 1 for each training pair, and to 0 for all others.

    It takes any user-item DataModule. A pair counts `1 + alpha * w` times as much as an absent one,
    where w is its weight, or else its value.

    Args:
        dim: The width of the vectors.
        l2: The weight of their squared norms.
        alpha: How much more the pairs count.
        iterations: How often the users' and then the items' vectors are solved for.
        steps: The steps of conjugate gradients for each vector in each iteration.
        k: The cut-offs of the validation and test metrics.
        top_k: The length of the lists that `trainer.predict` gives.

    Example:
        >>> from freshbatch import BPRDataModule
        >>> dm = BPRDataModule()
        >>> model = ALS(dm.num_users, dm.num_items, dim=8, iterations=2).solve(dm)
        >>> model.recommend(dm.user_ids[:2], k=3, data=dm).shape
        (6, 4)
    """

    def __init__(
        self,
        num_users: int,
        num_items: int,
        *,
        dim: int = 256,
        l2: float = 50.0,
        alpha: float = 10.0,
        iterations: int = 10,
        steps: int = 3,
        k: int | Sequence[int] = (10, 20),
        top_k: int = 10,
    ) -> None:
        super().__init__(num_users, num_items, k=k, top_k=top_k)
        self.automatic_optimization = False
        dim = options.whole_number("dim", dim, 1)
        self.l2, self.alpha = options.number("l2", l2, 0), options.number("alpha", alpha, 0)
        self.iterations = options.whole_number("iterations", iterations, 1)
        self.steps = options.whole_number("steps", steps, 1)
        self.users = nn.Parameter(torch.zeros(self.num_users, dim), requires_grad=False)
        self.items = nn.Parameter(0.01 * torch.randn(self.num_items, dim), requires_grad=False)

    def user_vectors(self, user: Tensor) -> Tensor:
        return self.users[user]

    def item_vectors(self) -> Tensor:
        return self.items

    def _solve(self, datamodule: UserItemDataModule[Any]) -> None:
        extra = self._extra_confidence(datamodule._split_log.splits["train"].liked())
        by_user, by_item = (WeightedRows.of(m, self.device) for m in (extra, extra.T.tocsr()))
        users, items = self.users.float(), self.items.float()
        for _ in range(self.iterations):
            users = LeastSquares(items, self.l2).solve(by_user, self.steps, users)
            items = LeastSquares(users, self.l2).solve(by_item, self.steps, items)
        self.users.copy_(users)
        self.items.copy_(items)
        # Unlike a gradient step, solving leaves nothing of the users and items that have no pairs.
        self._tie_to(datamodule._numbering)

    def _fold_in(self, history: Interactions) -> tuple[Tensor, Tensor]:
        """Solve for these users as training does."""
        solver = self._derived.get(
            "fold-in", self, [], lambda: LeastSquares(self.item_vectors(), self.l2)
        )
        rows = WeightedRows.of(self._extra_confidence(history), self.device)
        return solver.solve(rows, _FOLD_IN_STEPS), solver.vectors

    def _extra_confidence(self, pairs: Interactions) -> "scipy.sparse.csr_array[np.float32]":
        extra = (
            pairs if pairs.weights is None else replace(pairs, values=pairs.weights)
        ).to_scipy()
        extra.data *= np.float32(self.alpha)
        return extra
