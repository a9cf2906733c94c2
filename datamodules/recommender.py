"""What all user-item DataModules share: the source, the split and evaluation batches."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor

from freshbatch import ops, options
from freshbatch.base import BaseDataModule, EvalSplit
from freshbatch.loader import Batch, FixedLoader
from freshbatch.sources.columns import ReadOptions
from freshbatch.sources.interactions import read_interactions
from freshbatch.tables.interactions import SplitName
from freshbatch.tables.splits import SplitOptions, split_log

# The cells of one default evaluation batch: 16 MB of float32 scores.
_EVAL_CELLS = 1 << 22


class RankingBatch(NamedTuple):
    """Users to rank the whole catalogue for.

    Attributes:
        user: int64 [B].
        target: bool [B, num_items], the items to find. Every row has at least one.
        seen: bool [B, num_items], the items to mask: training ones, and at test validation ones.
    """

    user: Tensor
    target: Tensor
    seen: Tensor


class RecommenderDataModule(BaseDataModule[Batch]):
    """The base of the DataModules over a log of (user, item) pairs."""

    def __init__(self, constructor_locals: Mapping[str, Any]) -> None:
        super().__init__(constructor_locals)
        self._read_options = options.pick(ReadOptions, self._arguments)
        self._split_options = options.pick(SplitOptions, self._arguments)
        self.eval_batch_size = options.optional_whole_number(
            "eval_batch_size", self._arguments["eval_batch_size"], 1
        )

    @property
    def num_users(self) -> int:
        self._ensure_loaded()
        return len(self._user_ids)

    @property
    def num_items(self) -> int:
        self._ensure_loaded()
        return len(self._item_ids)

    @property
    def user_ids(self) -> NDArray[Any]:
        """[num_users]: the source's id of each user index. Text files give strings."""
        self._ensure_loaded()
        return self._user_ids.to_numpy()

    @property
    def item_ids(self) -> NDArray[Any]:
        """[num_items]: the source's id of each item index. Text files give strings."""
        self._ensure_loaded()
        return self._item_ids.to_numpy()

    def matrix(self, split: str = "train") -> "scipy.sparse.csr_array[np.float32]":
        """A copy of the "train", "val" or "test" pairs and their values: [num_users, num_items]."""
        self._ensure_loaded()
        return self._splits[options.one_of("split", split, SplitName)].to_scipy()

    def _load(self) -> None:
        log = read_interactions(self._arguments["source"], self._read_options, self.notes)
        self._origin, self._user_ids, self._item_ids = log.origin, log.user_ids, log.item_ids
        self._splits = split_log(log, self._split_options, self.notes)

    def _move_to(self, device: torch.device) -> None:
        self._tables = {
            name: ops.RowSets.from_pairs(split.pairs, split.shape, indexed=name == "train").to(
                device
            )
            for name, split in self._splits.items()
        }

    def _describe(self) -> list[str]:
        users, items = len(self._user_ids), len(self._item_ids)
        pairs = sum(map(len, self._splits.values()))
        counts = ", ".join(f"{len(split):,} {name}" for name, split in self._splits.items())
        return [
            f"Data: {self._origin}",
            f"{users:,} users, {items:,} items, {pairs:,} pairs "
            f"({pairs / users / items * 100:.3g}% dense): {counts}",
        ]

    def _identity(self) -> Iterator[NDArray[Any] | bytes]:
        yield self._user_ids.to_bytes()
        yield self._item_ids.to_bytes()
        yield self._splits["train"].pairs

    def _eval_loader(self, split: EvalSplit) -> FixedLoader[RankingBatch] | None:
        users = np.flatnonzero(self._splits[split].degrees())
        if len(users) == 0:
            return None
        names = ("train", "val") if split == "val" else ("train", "val", "test")
        degrees = {name: self._splits[name].degrees()[users] for name in names}
        make = partial(self._ranking_batch, split, torch.from_numpy(users).to(self.device), degrees)
        batch_size = self.eval_batch_size or max(1, _EVAL_CELLS // self.num_items)
        return FixedLoader(len(users), batch_size, make)

    def _ranking_batch(
        self, split: str, users: Tensor, degrees: Mapping[str, NDArray[np.int64]], part: slice
    ) -> RankingBatch:
        user = users[part].clone()
        target, seen = (
            torch.zeros(len(user), self.num_items, dtype=torch.bool, device=user.device)
            for _ in range(2)
        )
        for name, degree in degrees.items():
            self._tables[name].mark(
                target if name == split else seen, user, int(degree[part].sum())
            )
        return RankingBatch(user, target, seen)
