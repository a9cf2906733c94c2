"""The baseline that every recommender should beat."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
import torch
from lightning.pytorch.strategies import ParallelStrategy
from numpy.typing import NDArray
from torch import Tensor

from freshbatch.errors import DataError
from freshbatch.ops.tiles import DotProducts
from freshbatch.recsys.tables import Interactions

from .history import HistoryRecommender
from .scoring import places_by_count, same_for_all


class Popularity(HistoryRecommender):
    """Ranks items by how many users have them in training. It needs no `fit`.

    Example:
        >>> model = Popularity(num_users=2, num_items=3)
        >>> model.set_history(scipy.sparse.csr_array([[0, 1, 1], [0, 1, 0]]))
        >>> model.score_all(torch.tensor([0])).argsort(descending=True)
        tensor([[1, 2, 0]])
    """

    _LEARNS_IDS = False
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
        if torch.is_autocast_enabled(user.device.type):  # it would round the places
            return None
        return same_for_all(self._popularity(), len(user))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self._numbering is not None and not self._has_history:
            self.place.copy_(places_by_count(self._numbering.facts["item_counts"]))
            self._has_history = True

    def _popularity(self) -> Tensor:
        self._require_history()
        return self.place.float()

    def _has_own_scores(self) -> NDArray[np.bool_]:
        return np.ones(self.num_users, bool)

    def _scores_from(self, history: Interactions) -> DotProducts:
        return same_for_all(self._popularity(), history.shape[0])

    def _item_space(self) -> Tensor:
        raise DataError("Popularity knows nothing of which items are alike. Use another model.")

    def training_step(self, batch: Any, batch_idx: int) -> None:
        self.trainer.should_stop = True  # `setup` has done all the learning

    def configure_optimizers(self) -> None:
        return None

    def _use_history(self, pairs: "scipy.sparse.csr_array[np.float32]") -> None:
        counts = torch.from_numpy(np.bincount(pairs.indices, minlength=self.num_items))
        self.place.copy_(places_by_count(counts))
