"""(user, item, label) rows for pointwise losses."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .. import ops, options
from ..core.storage import Storage
from ..limits import MAX_BATCH_BYTES, MAX_LINE_BYTES
from ..ops import BackendName
from .batches import ObservationBatch
from .negatives import NegativesMethod
from .prepare import RepeatRule
from .readers.columns import TextFormat
from .sampled import SampledDataModule
from .splits import SplitMethod


class ObservationDataModule(SampledDataModule[ObservationBatch]):
    """Each observed pair once an epoch, shuffled together with unobserved ones labelled 0.

    docs/observation.md describes every option.

    Args:
        source: A file, folder, table, array, sparse matrix or data set's name, or a mapping of
            train, val and test; see docs/sources.md. None gives synthetic data.
        num_negatives: Unobserved items per pair and epoch; 0 is allowed.
        binarize: Label observed pairs 1 rather than with their value.

    Example:
        >>> import numpy as np
        >>> ratings = np.array([[0, 0, 5], [1, 1, 3]])
        >>> dm = ObservationDataModule(ratings, num_negatives=1, split="none", shuffle=False)
        >>> dm.setup("fit")
        >>> user, item, label = next(iter(dm.train_dataloader()))
        >>> user, item, label
        (tensor([0, 0, 1, 1]), tensor([0, 1, 1, 0]), tensor([5., 0., 3., 0.]))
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
        binarize: bool = False,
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
        super().__init__(locals(), "labelled", use_values=not binarize)
        options.flag("binarize", self._arguments["binarize"])

    def _make_chunk(
        self, epoch: int, positions: range, sizes: list[int]
    ) -> Iterator[ObservationBatch]:
        return ops.named(ObservationBatch, self._columns(epoch, positions, sizes))
