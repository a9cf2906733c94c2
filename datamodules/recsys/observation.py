"""(user, item, label) rows for pointwise losses."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import ops, options
from ..core.epochs import Chunk, Epoch
from ..core.evaluation import EvalLayout
from ..core.features.columns import FeatureKind
from ..core.mining import ScoreFunction
from ..core.numbering import KeptIds
from ..core.samplers import NegativeSampler, SamplerChoice
from ..core.settings import SourceOptions
from ..core.storage import Storage
from ..io.roles import TextFormat
from ..limits import MAX_BATCH_BYTES, MAX_LINE_BYTES, Limits
from ..ops import BackendName
from .batches import ObservationBatch, WeightedObservationBatch
from .candidates import EvalSampling
from .features import FeatureOptions
from .loading import UserItemOptions
from .negatives import NegativeOptions, NegativesMethod, OrderOptions
from .pair_epochs import PairEpochs, overriding
from .prepare import PrepareOptions, RepeatRule
from .readers.columns import ReadOptions
from .splits import LogSplitOptions, SplitMethod
from .user_item import UserItemDataModule


@dataclass(frozen=True)
class LabelOptions(options.Options):
    binarize: bool

    def check(self) -> None:
        options.flag("binarize", self.binarize)


class ObservationDataModule(UserItemDataModule[ObservationBatch]):
    """Each observed pair once an epoch, shuffled together with unobserved ones labelled 0.

    docs/observation.md describes every option.

    Args:
        source: A file, folder, table, array, sparse matrix or data set's name, or a mapping of
            train, val and test; see docs/sources.md. None gives synthetic data.
        num_negatives: Unobserved items per pair and epoch; 0 is allowed.
        binarize: Label an observed pair 1 if its value is above 0, and else 0.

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
        negatives: NegativesMethod | NegativeSampler = "uniform",
        popularity_exponent: float = 0.75,
        item_weights: Any = None,
        num_candidates: int = 8,
        dislike_share: float = 0.0,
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
        weight_column: str | int | None = None,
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
        form = LabelOptions(binarize)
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
                weight_column,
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
            resample_every=resample_every,
            eval_batch_size=eval_batch_size,
            chunk_size=chunk_size,
            backend=backend,
        )
        drawing = NegativeOptions(
            num_negatives,
            negatives,
            popularity_exponent,
            item_weights,
            num_candidates,
            distinct,
            skip_full_users,
            resample_every,
            dislike_share,
        )
        ordering = OrderOptions(reuse_order, order)
        self._pair_epochs = PairEpochs(
            type(self).__name__, "labelled", drawing, ordering, self._placement, form.binarize
        )
        self._sampler_choice = SamplerChoice(negatives)
        self._save_options(ObservationDataModule, data, drawing, ordering, form)
        self.hparams.pop("order", None)  # it is as long as the epoch, so it counts as data
        self.reuse_order, self._mining = ordering.reuse_order, self._pair_epochs.mining

    @property
    def num_negatives(self) -> int:
        return self._pair_epochs.options.num_negatives

    def epoch_order(self, epoch: int = 0) -> Tensor:
        """int64 [examples]: the example at each position of `epoch`, as `order=` takes it.

        Examples are numbered as `shuffle=False` gives them: by user, item and then negative.
        """
        self._ensure_on_device()
        return self._pair_epochs.order(self._epoch_numbered(epoch), self.reuse_order)

    def sample_negatives(self, user: Tensor, pos: Tensor, index: Tensor, epoch: int) -> Tensor:
        """One negative item for each entry, as `BPRDataModule.sample_negatives` describes."""
        self._ensure_on_device()
        return self._pair_epochs.sample_negatives(user, pos, index, self._epoch_numbered(epoch))

    def load(self) -> None:
        super().load()
        self._pair_epochs.load(self._split_log, self.notes)
        self._pair_epochs.check_sizes(self.batch_size, self._data_options.given.limits, self.notes)

    def move_tables(self, device: torch.device) -> None:
        super().move_tables(device)
        self._pair_epochs.move_tables(self._evaluation.tables["train"])

    def num_examples(self) -> int:
        self._ensure_loaded()
        return self._pair_epochs.num_examples

    def make_batches(self, chunk: Chunk) -> Iterator[Any]:
        override = overriding(self.sample_negatives, ObservationDataModule.sample_negatives)
        batch_type = WeightedObservationBatch if self._pair_epochs.has_weights else ObservationBatch
        return ops.named(batch_type, self._pair_epochs.columns(chunk, self.reuse_order, override))

    def _mine(self, epoch: Epoch, score: ScoreFunction) -> Tensor:
        return self._pair_epochs.mine(epoch, score)
