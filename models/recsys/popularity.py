"""The baseline that every recommender should beat."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
import torch
from lightning.pytorch.strategies import ParallelStrategy
from torch import Tensor

from freshbatch.errors import DataError
from freshbatch.ops.tiles import DotProducts

from .history import HistoryRecommender


class Popularity(HistoryRecommender):
    """Ranks items by how many users have them in training. It needs no `fit`.

    Example:
        >>> model = Popularity(num_users=2, num_items=3)
        >>> model.set_history(scipy.sparse.csr_array([[0, 1, 1], [0, 1, 0]]))
        >>> model.score_all(torch.tensor([0])).argsort(descending=True)
        tensor([[1, 2, 0]])
    """

    place: Tensor

    def __init__(
        self, num_users: int, num_items: int, *, k: int | Sequence[int] = (10, 20), top_k: int = 10
    ) -> None:
        super().__init__(num_users, num_items, k=k, top_k=top_k)
        self.automatic_optimization = False
        self.register_buffer("place", torch.zeros(self.num_items, dtype=torch.int64), False)

    def setup(self, stage: str) -> None:
        if stage == "fit" and isinstance(self.trainer.strategy, ParallelStrategy):
            raise DataError(
                "Popularity has no weights for a distributed fit to share, and needs no fit. Call "
                "the Trainer's validate, test or predict straight away."
            )
        super().setup(stage)

    def score_all(self, user: Tensor) -> Tensor:
        self._require_history()
        return self.place.float().expand(len(user), -1)

    def _as_dot_products(self, user: Tensor) -> DotProducts | None:
        self._require_history()
        if torch.is_autocast_enabled(user.device.type):  # it would round the places
            return None
        # The places are the bias, because a product in TensorFloat-32 would round them too.
        places = self.place.float()
        return DotProducts(places.new_zeros(len(user), 1), places.new_zeros(len(places), 1), places)

    def training_step(self, batch: Any, batch_idx: int) -> None:
        self.trainer.should_stop = True  # `setup` has done all the learning

    def configure_optimizers(self) -> None:
        return None

    def _use_history(self, pairs: "scipy.sparse.csr_array[np.float32]") -> None:
        counts = torch.from_numpy(np.bincount(pairs.indices, minlength=self.num_items))
        # An item scores its place in the order, not its count, because ties count against a model.
        self.place.copy_(counts.argsort(stable=True).argsort())
