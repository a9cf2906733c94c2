"""The base class of recommenders that read a user's latest items in order."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from freshbatch import ops, options
from freshbatch.core.numbering import Numbering
from freshbatch.errors import DataError
from freshbatch.ops.runs import upload
from freshbatch.ops.tiles import DotProducts, Scores
from freshbatch.recsys.sequences.batches import SequenceEvalBatch
from freshbatch.recsys.tables import Interactions, Sequences

from ..common.embedding import row_dots
from .cold_users import ColdUsers, MendedScores
from .feature_recommender import FeatureRecommender
from .scoring import spread
from .serving import Route

_POSITIONS = 1 << 16  # how many are encoded at once


class SequenceRecommender(FeatureRecommender, ABC):
    """Has no weights for users, so it scores a session that it never saw like any other."""

    _SIDES = ("item",)
    _SCORES_HISTORIES = True
    _UNLEARNED_AXES = ("user",)

    def __init__(
        self, num_items: int, max_length: int, *, k: int | Sequence[int], top_k: int
    ) -> None:
        super().__init__(1, num_items, k=k, top_k=top_k)
        self.max_length = options.whole_number("max_length", max_length, 1)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._use_data(self._trainer_datamodule())

    @abstractmethod
    def history_vectors(self, items: Tensor, mask: Tensor) -> Tensor:
        """[B, dim] for the histories `items` [B, L], whose padding comes first."""

    def score_next(self, items: Tensor, mask: Tensor) -> Tensor:
        """Each item's score as the next one after `items` [B, L], as [B, num_items]."""
        return self.history_vectors(items, mask) @ self.item_vectors().T

    def user_vectors(self, user: Tensor) -> Tensor:
        raise DataError(
            f"{type(self).__name__} scores histories and not users. Give the Trainer a "
            "SequenceDataModule, or call recommend or score_next."
        )

    def _tiled_scores(self, batch: Any) -> Scores:
        if not isinstance(batch, SequenceEvalBatch):
            return super()._tiled_scores(batch)
        self._check_catalogue(batch.seen)
        scores = DotProducts(self.history_vectors(batch.items, batch.mask), self._item_table())
        if batch.target is not None or self._numbering is None:
            return scores
        # In prediction, a user may have no event. Each row stands for a user of its own here.
        rows = torch.arange(len(batch.user), device=batch.user.device)
        return MendedScores(scores, rows, ColdUsers.without(batch.mask[:, -1], self._popularity()))

    def _candidate_scores(self, batch: Any, candidates: Tensor) -> Tensor:
        if not isinstance(batch, SequenceEvalBatch):
            return super()._candidate_scores(batch, candidates)
        vectors = self.history_vectors(batch.items, batch.mask)
        return row_dots(vectors, self._item_table(), candidates)

    def _checked_ids(self, data: Any = None) -> Numbering:
        self.num_users = len(self._served_ids(data).ids.get("user", ()))
        return super()._checked_ids(data)

    def _has_own_scores(self) -> NDArray[np.bool_]:
        return np.zeros(len(self._served_ids().ids["user"]), bool)

    def _hides_seen(self) -> bool:
        return bool(self._served_ids().facts["reading"].get("masks", True))

    def _routes(self, users: list[int], num_liked: list[int], has_data: bool) -> list[Route]:
        if not has_data and any(user >= 0 for user in users):
            raise DataError(
                f"{type(self).__name__} scores users from their items, which a checkpoint does not "
                "hold. Pass them as data=."
            )
        return [Route.FROM_HISTORY if count else Route.POPULAR for count in num_liked]

    def _scores_by(self, route: Route, users: list[int], seen: Interactions) -> Scores:
        if route is not Route.FROM_HISTORY:
            return super()._scores_by(route, users, seen)
        if seen.sequences is None:
            raise DataError(
                f"{type(self).__name__} reads items in order, and data has none. Pass a "
                "SequenceDataModule, a source of events, or {user: [first, ..., latest]}."
            )
        return self._scores_after(seen.sequences)

    def _scores_after(self, sequences: Sequences) -> DotProducts:
        window = self._served_ids().facts["reading"].get("window", self.max_length)
        lengths = np.diff(sequences.offsets).clip(max=min(window, self.max_length))
        items = upload(sequences.items.astype(np.int64), self.device)
        pad, vectors = ops.get_backend("auto", self.device).padding.pad_windows, []
        for first in range(0, len(lengths), step := max(1, _POSITIONS // self.max_length)):
            part = np.stack([sequences.offsets[1:], lengths])[:, first : first + step]
            stops, own = upload(np.ascontiguousarray(part), self.device)
            padded, _, mask = pad(items, stops, own, int(part[1].max(initial=1)), 0)
            vectors.append(self.history_vectors(padded, mask))
        return DotProducts(torch.cat(vectors), self._item_table())

    def _item_table(self) -> Tensor:
        """Evaluation and serving reuse the items' vectors while the weights stay the same."""
        return self._derived.get("item vectors", self, [], self.item_vectors)

    def _sample_scores(self) -> Scores:
        """A checkpoint holds no histories, so these users have one item each."""
        items = spread(self._served_ids().trained["item"]).astype(np.int32)
        return self._scores_after(Sequences(items, np.arange(len(items) + 1)))
