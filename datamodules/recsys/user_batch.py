"""Batches of users with all their items, for auto-encoders."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from .. import ops, options
from ..core.loader import RankShard
from ..core.storage import Storage
from ..errors import DataError
from ..limits import MAX_BATCH_BYTES, MAX_LINE_BYTES
from ..ops import BackendName
from ..ops.runs import upload
from .batches import ObservationBatch, UserBatch
from .prepare import RepeatRule
from .readers.columns import TextFormat
from .splits import SplitMethod
from .user_item import RecommenderDataModule

UserLayout = Literal["dense", "coo", "csr", "flat"]


class UserBatchDataModule(RecommenderDataModule[UserBatch]):
    """Each user once an epoch, with all their training items and values. No items is an empty row.

    docs/user-batch.md describes every option.

    Args:
        source: A file, folder, table, array, sparse matrix or data set's name, or a mapping of
            train, val and test; see docs/sources.md. None gives synthetic data.
        batch_size: Users per batch.
        layout: "dense", sparse "coo" or "csr", or "flat". See `UserBatch`.
        binarize: Give 1 for each item rather than its value.

    Example:
        >>> ratings = np.array([[0, 0, 5], [0, 2, 1], [2, 1, 3]])
        >>> dm = UserBatchDataModule(ratings, split="none", shuffle=False)
        >>> dm.setup("fit")
        >>> next(iter(dm.train_dataloader())).items
        tensor([[5., 0., 1.],
                [0., 0., 0.],
                [0., 3., 0.]])
    """

    def __init__(
        self,
        source: Any = None,
        *,
        batch_size: int = 256,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int = 0,
        device: str | torch.device | None = None,
        storage: Storage = "auto",
        layout: UserLayout = "dense",
        binarize: bool = False,
        num_negatives: int = 0,
        negatives: str | None = None,
        split: SplitMethod = "random",
        val_size: float = 0.1,
        test_size: float = 0.1,
        val_time: Any = None,
        test_time: Any = None,
        val_from_train: bool = False,
        split_seed: int = 0,
        repeats: RepeatRule = "max",
        keep_zeros: bool = False,
        min_value: float | None = None,
        k_core: int | Sequence[int] = 1,
        user_column: str | int | None = None,
        item_column: str | int | None = None,
        value_column: str | int | None = None,
        time_column: str | int | None = None,
        split_column: str | int | None = None,
        format: TextFormat = "auto",
        header: bool | None = None,
        decimal: str | None = None,
        day_first: bool | None = None,
        eval_negatives: Any = None,
        mask_seen: bool = True,
        eval_batch_size: int | None = None,
        cache: bool = True,
        max_line_bytes: int = MAX_LINE_BYTES,
        max_unpacked_bytes: int | None = None,
        max_batch_bytes: int = MAX_BATCH_BYTES,
        chunk_size: int | None = None,
        backend: BackendName = "auto",
    ) -> None:
        if num_negatives or negatives is not None:
            raise DataError(
                "UserBatchDataModule draws no negatives: a batch holds each user's whole row, so "
                "every item that is missing from it already is one. For sampled negatives use "
                "BPRDataModule or ObservationDataModule."
            )
        super().__init__(locals())
        self._layout = options.one_of("layout", layout, UserLayout)
        self._binarize = options.flag("binarize", self._arguments["binarize"])

    def _move_to(self, device: torch.device) -> None:
        super()._move_to(device)
        train = self._splits["train"]
        self._degrees = train.degrees()
        values = None if self._binarize else train.values
        self._values = None if values is None else torch.from_numpy(values).to(device)

    def _num_examples(self) -> int:
        return self.num_users

    def _shard(self) -> RankShard:
        share = super()._shard()
        if self._layout == "dense":
            users = min(share.batch_size, len(share.positions))
            self._limits.check_batch(
                4 * users * self.num_items,
                f"A dense batch of {users:,} users by {self.num_items:,} items",
                "Lower batch_size, set layout='csr'",
            )
        return share

    def _examples_per_chunk(self) -> int:
        return super()._examples_per_chunk() // (1 + len(self._splits["train"]) // self.num_users)

    def _make_chunk(self, epoch: int, positions: range, sizes: list[int]) -> Iterator[UserBatch]:
        table, cpu = self._evaluation.tables["train"], torch.device("cpu")
        permutation = self._permutation(epoch, self.num_users)
        users = on_host = self._backend.permute(permutation, positions, table.device)
        if self._layout == "dense" and self._pads_with_numba:
            from ..ops.pad_kernels import dense_rows  # imports Numba

            for (user,) in ops.cut([users], sizes):
                yield UserBatch(user, dense_rows(table, self._values, user.numpy()))
            return
        if table.device != cpu:  # the same bits, so the host knows the sizes without waiting
            on_host = ops.get_backend("auto", cpu).permute(permutation, positions, cpu)
        starts = np.cumsum([0, *sizes[:-1]])
        totals = np.add.reduceat(self._degrees[on_host.numpy()], starts).tolist()
        row, entry = ops.flatten_rows(table.offsets, users, sum(totals))
        item = table.pairs[entry, 1].long()
        value = (
            torch.ones_like(item, dtype=torch.float32)
            if self._values is None
            else self._values[entry]
        )
        # All that can be is done once a chunk, which leaves a dense batch two launches.
        if self._layout == "flat":
            row = users[row]
        else:
            row -= upload(starts.repeat(sizes), table.device)[row]
        if self._layout == "dense":
            item.add_(row, alpha=self.num_items)
        batches = zip(ops.cut([users], sizes), ops.cut([row, item, value], totals), strict=True)
        for (user,), columns in batches:
            yield UserBatch(user, self._arrange(len(user), *columns))

    def _arrange(
        self, users: int, row: Tensor, item: Tensor, value: Tensor
    ) -> Tensor | ObservationBatch:
        """In the dense layout `item` numbers the cells, and in the flat one `row` is the user."""
        shape = users, self.num_items
        if self._layout == "dense":
            return value.new_zeros(shape[0] * shape[1]).scatter_(0, item, value).view(shape)
        if self._layout == "coo":
            indices = torch.stack([row, item])
            return torch.sparse_coo_tensor(
                indices, value, shape, is_coalesced=True, check_invariants=False
            )
        if self._layout == "csr":
            offsets = torch.searchsorted(row, torch.arange(users + 1, device=row.device))
            return torch.sparse_csr_tensor(offsets, item, value, shape, check_invariants=False)
        return ObservationBatch(row, item, value)
