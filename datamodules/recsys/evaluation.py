"""Builds the batches on which recommenders are validated, tested and asked to recommend."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops
from ..core.loader import Batch, FixedLoader
from ..io.parts import SPLIT_NAMES
from ..limits import EVAL_CELLS, Limits
from .batches import CandidateBatch, PredictBatch, RankingBatch
from .tables import Interactions

# The candidates in a batch of the default size. This is less than EVAL_CELLS, because a model
# gathers a whole embedding for each candidate.
_CANDIDATE_CELLS = 1 << 16


class Evaluation:
    """Holds the splits on the device, and makes loaders that never wait for the device."""

    def __init__(
        self,
        splits: Mapping[str, Interactions],
        negatives: Mapping[str, NDArray[np.int32]],
        device: torch.device,
        limits: Limits,
    ) -> None:
        self.tables = {
            name: ops.Ragged.from_sorted(split.pairs, split.shape, name == "train").to(device)
            for name, split in splits.items()
        }
        self._degrees = {name: split.degrees() for name, split in splits.items()}
        self._negatives = {name: torch.from_numpy(n).to(device) for name, n in negatives.items()}
        self._device, self._limits = device, limits
        self._num_users, self._num_items = splits["train"].shape

    def held_out_loader(
        self, split: str, batch_size: int | None, mask_seen: bool
    ) -> FixedLoader[Any]:
        """Rank a split's items among its sampled negatives if it has any, or among all items."""
        if (negatives := self._negatives.get(split)) is not None:
            batch_size = batch_size or max(1, _CANDIDATE_CELLS // negatives.shape[1])
            self._check_batch_size(min(batch_size, len(negatives)), 1 + negatives.shape[1], 8 + 4)
            make = partial(_candidate_batch, self.tables[split].pairs, negatives)
            return FixedLoader.of_slices(len(negatives), batch_size, make)
        earlier = SPLIT_NAMES[: SPLIT_NAMES.index(split)] if mask_seen else ()
        users = np.flatnonzero(self._degrees[split])
        return self._masks_loader(RankingBatch, users, [[split], earlier], batch_size)

    def prediction_loader(
        self, batch_size: int | None, mask_seen: bool
    ) -> FixedLoader[PredictBatch]:
        """Serve every user. With `mask_seen`, `seen` marks their items in all splits."""
        users = np.arange(self._num_users)
        return self._masks_loader(
            PredictBatch, users, [SPLIT_NAMES if mask_seen else ()], batch_size
        )

    def _masks_loader(
        self,
        batch_type: Callable[..., Batch],
        users: NDArray[np.int64],
        splits_of_masks: Sequence[Sequence[str]],
        batch_size: int | None,
    ) -> FixedLoader[Batch]:
        """Serve `users` in batches that have one mask for each entry of `splits_of_masks`.

        A mask is bool [B, num_items], and marks the items that each user has in those splits.
        """
        batch_size = batch_size or max(1, EVAL_CELLS // self._num_items)
        self._check_batch_size(min(batch_size, len(users)), self._num_items, len(splits_of_masks))
        on_device = torch.from_numpy(users).to(self._device)
        make = partial(self._masks_batch, batch_type, users, on_device, splits_of_masks)
        return FixedLoader.of_slices(len(users), batch_size, make)

    def _check_batch_size(self, users: int, items: int, cell_bytes: int) -> None:
        batch = f"An evaluation batch of {users:,} users by {items:,} items"
        self._limits.check_batch(users * items * cell_bytes, batch, "Lower eval_batch_size")

    def _masks_batch(
        self,
        batch_type: Callable[..., Batch],
        users: NDArray[np.int64],
        on_device: Tensor,
        splits_of_masks: Sequence[Sequence[str]],
        part: slice,
    ) -> Batch:
        user = on_device[part].clone()
        masks = [
            user.new_zeros(len(user), self._num_items, dtype=torch.bool) for _ in splits_of_masks
        ]
        for mask, names in zip(masks, splits_of_masks, strict=True):
            for name in names:
                self.tables[name].mark(mask, user, int(self._degrees[name][users[part]].sum()))
        return batch_type(user, *masks)


def _candidate_batch(pairs: Tensor, negatives: Tensor, part: slice) -> CandidateBatch:
    candidates = torch.cat([pairs[part, 1:], negatives[part]], dim=1).long()
    label = torch.zeros_like(candidates, dtype=torch.float32)
    label[:, 0].fill_(1)
    return CandidateBatch(pairs[part, 0].long(), candidates, label)
