"""(user, positive, negative) triples for pairwise losses."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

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
from .batches import BPRBatch, SharedBatch, WeightedBPRBatch, WeightedSharedBatch
from .candidates import EvalSampling
from .features import FeatureOptions
from .loading import UserItemOptions
from .negatives import NegativeOptions, NegativesMethod, OrderOptions
from .pair_epochs import PairEpochs, overriding
from .prepare import PrepareOptions, RepeatRule
from .readers.columns import ReadOptions
from .shared_pairs import SharedPairEpochs
from .splits import LogSplitOptions, SplitMethod
from .user_item import UserItemDataModule

BPRLayout = Literal["flat", "grouped", "shared"]

# By whether the negatives are shared, and whether the pairs have weights.
_BATCH_TYPES: dict[tuple[bool, bool], Any] = {
    (False, False): BPRBatch,
    (False, True): WeightedBPRBatch,
    (True, False): SharedBatch,
    (True, True): WeightedSharedBatch,
}


@dataclass(frozen=True)
class TripleOptions(options.Options):
    layout: BPRLayout
    num_negatives: int

    def check(self) -> None:
        options.one_of("layout", self.layout, BPRLayout)
        options.whole_number("num_negatives", self.num_negatives, 1)


class BPRDataModule(UserItemDataModule[BPRBatch]):
    """Triples whose negative is an item that the user lacks in training, new in every epoch.

    docs/bpr.md describes every option.

    Args:
        source: A file, folder, table, array, sparse matrix or data set's name, or a mapping of
            train, val and test; see docs/sources.md. None gives synthetic data.
        num_negatives: Negatives per pair and epoch, or the size of a shared pool.
        layout: "flat" gives each pair `num_negatives` times, each triple shuffled on its own.
            "grouped" gives it once, with `neg` [B, num_negatives]. "shared" gives it once, in a
            `SharedBatch`, whose rows all have the same pool of negatives.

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
        form = TripleOptions(layout, num_negatives)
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
            layout == "shared",
        )
        ordering = OrderOptions(reuse_order, order)
        self._pair_epochs = (SharedPairEpochs if drawing.is_shared else PairEpochs)(
            type(self).__name__,
            "triples" if layout == "flat" else "grouped",
            drawing,
            ordering,
            self._placement,
        )
        self._sampler_choice = SamplerChoice(negatives)
        self._save_options(BPRDataModule, data, drawing, ordering, form)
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
        """One negative item for each entry. Override it, or pass a `NegativeSampler`.

        It is called once per chunk, not per batch. What you return is checked for shape and range
        and then used as it is; `is_training_pair` finds the positives among your candidates.

        Args:
            user: int64 [n], on the device, or with `storage="host"` on the CPU.
            pos: int64 [n], the observed item of the pair that the negative goes with.
            index: int64 [n], `pair number * num_negatives + k`, the same in every epoch and order.
            epoch: Changes whenever negatives should, so it follows `resample_every`.

        Returns:
            int64 [n], where `user` is. Derive it from `index` and `epoch` to stay reproducible.

        Example:
            >>> import numpy as np
            >>> class NextItem(BPRDataModule):
            ...     def sample_negatives(self, user, pos, index, epoch):
            ...         wanted = (pos + 1) % self.num_items
            ...         uniform = super().sample_negatives(user, pos, index, epoch)
            ...         return torch.where(self.is_training_pair(user, wanted), uniform, wanted)
            >>> pairs = np.array([[0, 0], [1, 2]])
            >>> dm = NextItem(pairs, num_negatives=1, split="none", shuffle=False)
            >>> next(iter(dm.train_dataloader())).neg
            tensor([1, 0])
        """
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

    def example_width(self) -> int:
        return self._pair_epochs.example_width(self.batch_size)

    def make_batches(self, chunk: Chunk) -> Iterator[Any]:
        override = overriding(self.sample_negatives, BPRDataModule.sample_negatives)
        batch_type = _BATCH_TYPES[
            self._pair_epochs.options.is_shared, self._pair_epochs.has_weights
        ]
        return ops.named(batch_type, self._pair_epochs.columns(chunk, self.reuse_order, override))

    def _training_pairs(self) -> ops.Ragged:
        return self._pair_epochs.training_pairs

    def _mine(self, epoch: Epoch, score: ScoreFunction) -> Tensor:
        return self._pair_epochs.mine(epoch, score)
