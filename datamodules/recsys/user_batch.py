"""Batches of users with all their items, for auto-encoders."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from .. import ops, options
from ..core.epochs import Chunk
from ..core.evaluation import EvalLayout
from ..core.features.columns import FeatureKind
from ..core.loader import RankShard
from ..core.numbering import KeptIds
from ..core.samplers import NegativeSampler, SamplerChoice, check_negatives
from ..core.settings import SourceOptions
from ..core.storage import HOST, Storage
from ..errors import DataError
from ..io.roles import TextFormat
from ..limits import MAX_BATCH_BYTES, MAX_LINE_BYTES, Limits
from ..ops import BackendName
from ..ops.devices import Form, sparse_rows
from ..ops.packed_rows import Selection
from ..ops.runs import Run
from .batches import ObservationBatch, UserBatch
from .candidates import EvalSampling
from .features import FeatureOptions
from .loading import UserItemOptions
from .negatives import NegativeOptions
from .prepare import PrepareOptions, RepeatRule
from .readers.columns import ReadOptions
from .shared_rows import SharedRows
from .splits import LogSplitOptions, SplitMethod
from .user_item import UserItemDataModule

UserLayout = Literal["dense", "coo", "csr", "flat", "shared"]
PoolNegatives = Literal["uniform", "popularity", "in_batch", "mixed"]


@dataclass(frozen=True)
class RowOptions(options.Options):
    """The form of a batch. Only the shared layout has negatives."""

    layout: UserLayout
    binarize: bool
    num_negatives: int
    negatives: PoolNegatives | NegativeSampler | None
    popularity_exponent: float

    def check(self) -> None:
        if self.layout == "shared":
            check_negatives(self.negatives or "uniform", PoolNegatives)
            if not self.num_negatives and self.negatives != "in_batch":
                raise DataError("layout='shared' needs a pool. Set num_negatives, such as to 512.")
            self.drawing()
        elif self.num_negatives or self.negatives is not None:
            raise DataError(
                "UserBatchDataModule draws no negatives: a batch holds each user's whole row, so "
                "every item that is missing from it already is one. For sampled negatives use "
                "layout='shared', BPRDataModule or ObservationDataModule."
            )
        options.one_of("layout", self.layout, UserLayout)
        options.flag("binarize", self.binarize)
        options.number("popularity_exponent", self.popularity_exponent)

    def drawing(self) -> NegativeOptions:
        negatives, exponent = self.negatives or "uniform", self.popularity_exponent
        return NegativeOptions.plain(negatives, exponent, self.num_negatives)


class UserBatchDataModule(UserItemDataModule[UserBatch]):
    """Gives each user once per epoch, with all their training items and values.

    A user who has no items gets an empty row. docs/user-batch.md describes every option.

    Args:
        source: A file, folder, table, array, sparse matrix or data set's name, or a mapping of
            train, val and test; see docs/sources.md. None gives synthetic data.
        batch_size: Users per batch.
        layout: "dense", sparse "coo" or "csr", or "flat". See `UserBatch`. "shared" gives a
            `SharedUserBatch`, with a pool of `num_negatives` items, and leaves out empty rows.
        binarize: Give 1 for each item whose value is above 0, rather than the value.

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
        negatives: PoolNegatives | NegativeSampler | None = None,
        popularity_exponent: float = 0.75,
        split: SplitMethod = "random",
        val_size: float = 0.1,
        test_size: float = 0.1,
        val_time: Any = None,
        test_time: Any = None,
        val_from_train: bool = False,
        input_size: float = 0.8,
        split_seed: int = 0,
        ids: Any = None,
        user_features: Any = None,
        item_features: Any = None,
        feature_kinds: Mapping[str, FeatureKind] | None = None,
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
        eval_sampling: EvalSampling = "uniform",
        mask_seen: bool = True,
        eval_layout: EvalLayout = "auto",
        eval_batch_size: int | None = None,
        cache: bool = True,
        max_line_bytes: int = MAX_LINE_BYTES,
        max_unpacked_bytes: int | None = None,
        max_batch_bytes: int = MAX_BATCH_BYTES,
        chunk_size: int | None = None,
        backend: BackendName = "auto",
    ) -> None:
        self._row_options = RowOptions(
            layout, binarize, num_negatives, negatives, popularity_exponent
        )
        data = UserItemOptions(
            SourceOptions(
                source, cache, Limits(max_line_bytes, max_unpacked_bytes, max_batch_bytes)
            ),
            ReadOptions(
                user_column,
                item_column,
                value_column,
                time_column,
                split_column,
                format,
                header,
                decimal,
                day_first,
            ),
            PrepareOptions(repeats, keep_zeros, min_value, k_core),
            LogSplitOptions(
                split,
                val_size,
                test_size,
                split_seed,
                val_time,
                test_time,
                val_from_train,
                input_size,
            ),
            eval_negatives,
            mask_seen,
            eval_layout,
            eval_sampling,
            KeptIds(ids),
            FeatureOptions(user_features, item_features, feature_kinds),
        )
        super().__init__(
            data,
            batch_size=batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            seed=seed,
            device=device,
            storage=storage,
            eval_batch_size=eval_batch_size,
            chunk_size=chunk_size,
            backend=backend,
        )
        self._save_options(UserBatchDataModule, data, self._row_options)
        self._sampler_choice = SamplerChoice(negatives)
        self._shared = SharedRows(self._row_options.drawing()) if layout == "shared" else None

    def load(self) -> None:
        super().load()
        # A held-out user would be an empty row, from which a model would learn the wrong thing.
        is_left_out = self._split_log.inputs.degrees() > 0
        if self._shared is not None:
            self._shared.load(
                self._split_log, self.batch_size, self._source_options.limits, self.notes
            )
            is_left_out = self._shared.degrees == 0
        self._host_users = np.flatnonzero(~is_left_out) if is_left_out.any() else None

    def move_tables(self, device: torch.device) -> None:
        super().move_tables(device)
        train = self._split_log.splits["train"]
        self._degrees = train.degrees()
        values = train.labels(self._row_options.binarize)
        self._values = None if values is None else torch.from_numpy(values).to(device)
        self._users = (
            None if self._host_users is None else torch.from_numpy(self._host_users).to(device)
        )
        if self._shared is not None:
            self._shared.move_tables(self._evaluation.tables["train"], self._placement)

    def _delivered_forms(self) -> set[Form]:
        return {torch.sparse_csr} if self._row_options.layout == "csr" else set()

    def num_examples(self) -> int:
        self._ensure_loaded()
        return self.num_users if self._host_users is None else len(self._host_users)

    def _shard(self) -> RankShard:
        shard = super()._shard()
        if self._row_options.layout == "dense":
            users = min(shard.batch_size, len(shard.positions))
            self._data_options.given.limits.check_batch(
                4 * users * self.num_items,
                f"A dense batch of {users:,} users by {self.num_items:,} items",
                "Lower batch_size, set layout='csr'",
            )
        return shard

    def example_width(self) -> int:
        pool = self._shared.options.pool.example_width(self.batch_size) if self._shared else 1
        return pool + len(self._split_log.splits["train"]) // self.num_users

    def make_batches(self, chunk: Chunk) -> Iterator[Any]:
        table, chosen = self._evaluation.tables["train"], self._select(chunk)
        if self._shared is not None:
            yield from self._shared.batches(chunk, chosen)
            return
        items: Iterator[Tensor | ObservationBatch]
        if self._row_options.layout == "dense":
            items = chunk.backend.padding.dense_rows(table, self._values, self._degrees, chosen)
        else:
            items = self._sparse_rows(table, chosen)
        for (user,), own_items in zip(chunk.split(chosen.device_rows), items, strict=True):
            yield UserBatch(user, own_items)

    def _select(self, chunk: Chunk) -> Selection:
        """The chunk's users. The host repeats a device's shuffle, rather than wait for it."""
        index, shuffled = chunk.index, (chunk.epoch, chunk.num_examples, chunk.positions)
        users = index.numpy() if chunk.device == HOST else self._placement.order_on_host(*shuffled)
        if self._host_users is not None and self._users is not None:
            users, index = self._host_users[users], self._users[index]
        return Selection(Run(np.array(chunk.sizes), chunk.device), users, index)

    def _sparse_rows(
        self, table: ops.Ragged, chosen: Selection
    ) -> Iterator[Tensor | ObservationBatch]:
        """Yield each batch's items in the "flat", "coo" or "csr" layout."""
        run, users, layout = chosen.run, chosen.device_rows, self._row_options.layout
        totals = run.totals(self._degrees[chosen.rows])
        owner, items, values = table.flatten(users, sum(totals), self._values)
        if layout == "flat":
            return ops.named(ObservationBatch, ops.cut([users[owner], items, values], totals))
        batches = ops.cut([run.row_in_batch(owner), items, values], totals)
        make = _coo_tensor if layout == "coo" else _csr_tensor
        return (
            make((size, table.num_ids), *columns)
            for size, columns in zip(run.sizes.tolist(), batches, strict=True)
        )


def _coo_tensor(shape: tuple[int, int], row: Tensor, item: Tensor, value: Tensor) -> Tensor:
    indices = torch.stack([row, item])
    return torch.sparse_coo_tensor(indices, value, shape, is_coalesced=True, check_invariants=False)


def _csr_tensor(shape: tuple[int, int], row: Tensor, item: Tensor, value: Tensor) -> Tensor:
    offsets = torch.searchsorted(row, torch.arange(shape[0] + 1, device=row.device))
    return sparse_rows(offsets, item, value, shape)
