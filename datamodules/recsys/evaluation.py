"""Builds the batches on which recommenders are validated, tested and asked to recommend."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops
from ..core.evaluation import EvalLayout, in_layout
from ..core.loader import FixedLoader
from ..io.parts import HELD_OUT, SPLIT_NAMES
from ..limits import EVAL_CELLS, SPARSE_EVAL_ROWS, Limits
from .batches import (
    CandidateBatch,
    PredictBatch,
    RankingBatch,
    SparsePredictBatch,
    SparseRankingBatch,
)
from .tables import Interactions, SplitLog

# The candidates in a batch of the default size. This is less than EVAL_CELLS, because a model
# gathers a whole embedding for each candidate.
_CANDIDATE_CELLS = 1 << 16


class Evaluation:
    """Holds the splits on the device, and makes loaders that never wait for the device."""

    def __init__(
        self, data: SplitLog, device: torch.device, limits: Limits, layout: EvalLayout
    ) -> None:
        self._data, self._device, self._limits, self._layout = data, device, limits, layout
        self._num_users, self._num_items = data.shape
        self.tables: dict[str, ops.Ragged] = {}
        self._degrees: dict[str, NDArray[np.int64]] = {}
        self._negatives: dict[str, Tensor] = {}
        self._targets: dict[str, str] = {}  # the name of the table that holds a split's positives
        for name, split in data.splits.items():
            self._add(name, split)
        self._inputs = ["input"] if len(data.inputs) else []
        if self._inputs:
            self._add("input", data.inputs)
        for name in HELD_OUT:
            is_liked = data.splits[name].is_liked()
            self._targets[name] = name
            if not is_liked.all():
                self._targets[name] = f"liked {name}"
                self._add(f"liked {name}", data.splits[name].liked())
            if (negatives := data.negatives.get(name)) is not None:
                kept = negatives if is_liked.all() else negatives[is_liked]
                self._negatives[name] = torch.from_numpy(kept).to(device)

    def held_out_loader(
        self, split: str, batch_size: int | None, mask_seen: bool
    ) -> FixedLoader[Any]:
        """Rank a split's items among its sampled negatives if it has any, or among all items."""
        targets = self._targets[split]
        if (negatives := self._negatives.get(split)) is not None:
            batch_size = batch_size or max(1, _CANDIDATE_CELLS // negatives.shape[1])
            self._check_batch_size(min(batch_size, len(negatives)), 1 + negatives.shape[1], 8 + 4)
            make = partial(_candidate_batch, self.tables[targets].pairs, negatives)
            return FixedLoader.of_slices(len(negatives), batch_size, make)
        earlier = [*SPLIT_NAMES[: SPLIT_NAMES.index(split)], *self._inputs] if mask_seen else []
        users = np.flatnonzero(self._degrees[targets])
        if not self._data.holds_out_items:
            return self._users_loader(users, [[targets], earlier], batch_size)
        others = torch.from_numpy(~self._data.items_of(split)).to(self._device)
        return self._users_loader(users, [[targets], earlier], batch_size, others)

    def prediction_loader(self, batch_size: int | None, mask_seen: bool) -> FixedLoader[Any]:
        """Serve the source's users. With `mask_seen`, `seen` has their items of any value."""
        data, seen = self._data, [*SPLIT_NAMES, *self._inputs]
        if mask_seen and data.left_out is not None:
            if "left out" not in self.tables:
                self._add("left out", data.left_out_pairs(data.user_ids, data.item_ids))
            seen.append("left out")
        # Nothing is known of what the users whom only `ids` has kept have seen.
        users = np.arange(self._num_users) if data.source_users is None else data.source_users
        fields = [seen if mask_seen else []]
        return self._users_loader(users.astype(np.int64), fields, batch_size)

    def _add(self, name: str, pairs: Interactions) -> None:
        table = ops.Ragged.from_sorted(pairs.pairs, pairs.shape, name == "train")
        self.tables[name], self._degrees[name] = table.to(self._device), pairs.degrees()

    def _users_loader(
        self,
        users: NDArray[np.int64],
        fields: Sequence[Sequence[str]],
        batch_size: int | None,
        unranked: Tensor | None = None,
    ) -> FixedLoader[Any]:
        """Serve `users` with their items. Each of `fields` names the splits of one field.

        The items that `unranked` [num_items] marks count as seen by every user.
        """
        chosen = users, torch.from_numpy(users).to(self._device), fields
        is_ranking = len(fields) == 2
        sparse_type = SparseRankingBatch if is_ranking else SparsePredictBatch
        make = partial(self._batch, sparse_type, self._rows, *chosen)
        size = batch_size or max(1, EVAL_CELLS // self._num_items)
        sparse_size = batch_size or max(size, SPARSE_EVAL_ROWS)
        sparse = partial(FixedLoader.of_slices, len(users), sparse_size, make)

        def dense() -> FixedLoader[Any]:
            self._check_batch_size(min(size, len(users)), self._num_items, len(fields))
            dense_type: Any = RankingBatch if is_ranking else PredictBatch
            if unranked is not None:
                dense_type = partial(_among_few_items, unranked)
            make = partial(self._batch, dense_type, self._mask, *chosen)
            return FixedLoader.of_slices(len(users), size, make)

        return in_layout(self._layout if unranked is None else "dense", dense, sparse)

    def _check_batch_size(self, users: int, items: int, cell_bytes: int) -> None:
        batch = f"An evaluation batch of {users:,} users by {items:,} items"
        self._limits.check_batch(users * items * cell_bytes, batch, "Lower eval_batch_size")

    def _batch(
        self,
        batch_type: Callable[..., Any],
        items_of: Callable[[Tensor, NDArray[np.int64], Sequence[str]], Any],
        users: NDArray[np.int64],
        on_device: Tensor,
        fields: Sequence[Sequence[str]],
        part: slice,
    ) -> Any:
        user = on_device[part].clone()
        return batch_type(user, *(items_of(user, users[part], splits) for splits in fields))

    def _mask(self, user: Tensor, on_host: NDArray[np.int64], splits: Sequence[str]) -> Tensor:
        """bool [B, num_items], true at the items that each user has in `splits`."""
        mask = user.new_zeros(len(user), self._num_items, dtype=torch.bool)
        for name in splits:
            self.tables[name].mark(mask, user, int(self._degrees[name][on_host].sum()))
        return mask

    def _rows(self, user: Tensor, on_host: NDArray[np.int64], splits: Sequence[str]) -> ops.Ragged:
        """The items that each user has in `splits`."""
        parts = [(self.tables[name], self._degrees[name][on_host]) for name in splits]
        return ops.Ragged.union_of(parts, user, self._num_items)


def _among_few_items(unranked: Tensor, user: Tensor, target: Tensor, seen: Tensor) -> RankingBatch:
    return RankingBatch(user, target, seen.logical_or_(unranked))


def _candidate_batch(pairs: Tensor, negatives: Tensor, part: slice) -> CandidateBatch:
    candidates = torch.cat([pairs[part, 1:], negatives[part]], dim=1).long()
    label = torch.zeros_like(candidates, dtype=torch.float32)
    label[:, 0].fill_(1)
    return CandidateBatch(pairs[part, 0].long(), candidates, label)
