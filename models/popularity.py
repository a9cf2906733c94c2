"""The baseline that every recommender should beat."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from freshbatch.models.recommender import Recommender


class Popularity(Recommender):
    """Ranks items by how many users have them in the DataModule's training split."""

    counts: Tensor

    def __init__(
        self, num_users: int, num_items: int, *, k: int | Sequence[int] = (10, 20)
    ) -> None:
        super().__init__(locals())
        self.register_buffer("counts", torch.zeros(self.num_items, dtype=torch.int64))

    def setup(self, stage: str) -> None:
        train = self.trainer.datamodule.matrix("train")  # type: ignore[attr-defined]
        self.counts.copy_(torch.from_numpy(np.bincount(train.indices, minlength=self.num_items)))

    def score_all(self, user: Tensor) -> Tensor:
        # Distinct scores, as the metrics count a tie against the model.
        place = self.counts.argsort(stable=True).argsort()
        return place.float().expand(len(user), -1)
