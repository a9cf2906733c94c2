"""(user, positive, negative) triples for pairwise losses."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch

from .. import ops, options
from ..core.storage import Storage
from ..limits import MAX_BATCH_BYTES, MAX_LINE_BYTES
from ..ops import BackendName
from .batches import BPRBatch
from .negatives import NegativesMethod
from .prepare import RepeatRule
from .readers.columns import TextFormat
from .sampled import SampledDataModule
from .splits import SplitMethod

BPRLayout = Literal["flat", "grouped"]


class BPRDataModule(SampledDataModule[BPRBatch]):
    """Triples whose negative is an item that the user lacks in training, new in every epoch.

    docs/bpr.md describes every option.

    Args:
        source: A file, folder, table, array, sparse matrix or data set's name, or a mapping of
            train, val and test; see docs/sources.md. None gives synthetic data.
        num_negatives: Negatives per pair and epoch.
        layout: "flat" gives each pair `num_negatives` times, each triple shuffled on its own.
            "grouped" gives it once, with `neg` [B, num_negatives].

    Example:
        >>> import numpy as np
        >>> pairs = np.array([[0, 0], [0, 1], [1, 1], [1, 2]])
        >>> dm = BPRDataModule(pairs, num_negatives=1, split="none", shuffle=False)
        >>> dm.setup("fit")
        >>> next(iter(dm.train_dataloader()))
        BPRBatch(user=tensor([0, 0, 1, 1]), pos=tensor([0, 1, 1, 2]), neg=tensor([2, 2, 0, 0]))
    """

    def __init__(
        self,
        source: Any = None,
        *,
        batch_size: int = 4096,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int = 0,
        device: str | torch.device | None = None,
        storage: Storage = "auto",
        layout: BPRLayout = "flat",
        num_negatives: int = 4,
        negatives: NegativesMethod = "uniform",
        popularity_exponent: float = 0.75,
        item_weights: Any = None,
        num_candidates: int = 8,
        distinct: bool = False,
        skip_full_users: bool = False,
        resample_every: int = 1,
        reuse_order: bool = False,
        order: Any = None,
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
        options.one_of("layout", layout, BPRLayout)
        super().__init__(locals(), "grouped" if layout == "grouped" else "triples")

    def _make_chunk(self, epoch: int, positions: range, sizes: list[int]) -> Iterator[BPRBatch]:
        return ops.named(BPRBatch, self._columns(epoch, positions, sizes))
