"""Windows of each user's events in order, for models that predict the next item."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from .. import options
from ..core.base import EvalSplit
from ..core.epochs import Chunk
from ..core.features.columns import FeatureKind
from ..core.loader import FixedLoader, RankShard
from ..core.numbering import KeptIds
from ..core.samplers import NegativeSampler, SamplerChoice
from ..core.settings import SourceOptions
from ..core.splits import TRAIN
from ..core.storage import Storage
from ..core.tables import Identity
from ..errors import DataError
from ..io.roles import TextFormat
from ..limits import MAX_BATCH_BYTES, MAX_LINE_BYTES, Limits
from ..ops import BackendName
from ..ops.offsets import Counts
from .candidates import EvalSampling
from .features import FeatureOptions
from .histories import Histories
from .loading import UserItemOptions
from .negatives import NegativeOptions
from .prepare import PrepareOptions
from .readers.columns import ReadOptions
from .sequences import settings as choices
from .sequences.batches import SequenceBatch
from .sequences.evaluation import SequenceEvaluation
from .sequences.loading import load_sequence_log
from .sequences.windows import Examples, TrainingWindows
from .splits import LogSplitOptions
from .tables import SplitLog
from .user_item import UserItemDataModule

# A position has its item, its target, its time and its mask.
_POSITION_BYTES = 3 * 8 + 1


class SequenceDataModule(UserItemDataModule[SequenceBatch]):
    """Gives windows of each user's events, in which every position predicts the next item.

    Events are ordered by time and then by row. Evaluation yields `SequenceEvalBatch`.
    docs/sequences.md describes every option.

    Args:
        source: Any source of the recommenders that has an order; see docs/sources.md. None gives
            synthetic data.
        batch_size: Windows per batch.
        windows: What a history that is longer than `max_length` gives: its "latest" window, "all"
            of them, or a "random" one in each epoch.
        objective: "masked" hides `mask_share` of the items in place of shifting them.
        layout: "shared" has a pool of `num_negatives` for the batch, and "grouped" has that many
            for each position. With 0 there are none, for a full softmax.
        padding: "bucketed" batches windows of like length. "fixed" pads all to `max_length`.

    Example:
        >>> events = np.array([[0, 5], [1, 2], [0, 3], [0, 4], [1, 0]])
        >>> dm = SequenceDataModule(events, split="none", shuffle=False)
        >>> batch = next(iter(dm.train_dataloader()))
        >>> batch.items.tolist(), batch.target.tolist(), batch.mask.tolist()
        ([[0, 2], [5, 3]], [[0, 0], [3, 4]], [[False, True], [True, True]])
    """

    def __init__(
        self,
        source: Any = None,
        *,
        batch_size: int = 128,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int = 0,
        device: str | torch.device | None = None,
        storage: Storage = "auto",
        max_length: int = 50,
        windows: choices.Windows = "latest",
        objective: choices.Objective = "next",
        mask_share: float = 0.3,
        padding: choices.SequencePadding = "bucketed",
        layout: choices.SequenceLayout = "shared",
        num_negatives: int = 512,
        negatives: choices.SequenceNegatives | NegativeSampler = "uniform",
        popularity_exponent: float = 0.75,
        skip_full_users: bool = False,
        resample_every: int = 1,
        split: choices.SequenceSplit = "leave_last_out",
        val_size: float = 0.1,
        test_size: float = 0.1,
        val_time: Any = None,
        test_time: Any = None,
        val_from_train: bool = False,
        split_seed: int = 0,
        ids: Any = None,
        user_features: Any = None,
        item_features: Any = None,
        feature_kinds: Mapping[str, FeatureKind] | None = None,
        repeats: choices.SequenceRepeats = "keep",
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
        eval_targets: choices.EvalTargets = "all",
        eval_negatives: Any = None,
        eval_sampling: EvalSampling = "uniform",
        mask_seen: bool | None = None,
        eval_batch_size: int | None = None,
        cache: bool = True,
        max_line_bytes: int = MAX_LINE_BYTES,
        max_unpacked_bytes: int | None = None,
        max_batch_bytes: int = MAX_BATCH_BYTES,
        chunk_size: int | None = None,
        backend: BackendName = "auto",
    ) -> None:
        self._event_options = choices.EventOptions(split, repeats, eval_targets, mask_seen)
        self._window_options = choices.WindowOptions(
            max_length,
            windows,
            objective,
            mask_share,
            padding,
            layout,
            num_negatives,
            negatives,
            popularity_exponent,
            skip_full_users,
        )
        # A column of splits takes the place of the default rule, as it does for pairs.
        rule = "column" if split_column is not None and split == "leave_last_out" else split
        shares = val_size, test_size, split_seed, val_time, test_time, val_from_train
        limits = Limits(max_line_bytes, max_unpacked_bytes, max_batch_bytes)
        data = UserItemOptions(
            SourceOptions(source, cache, limits),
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
            PrepareOptions("max", False, min_value, k_core),
            LogSplitOptions(rule, *shares),
            eval_negatives,
            mask_seen is not False,
            "sparse",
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
        self._sampler_choice = SamplerChoice(negatives)
        self._save_options(SequenceDataModule, data, self._event_options, self._window_options)

    @property
    def max_length(self) -> int:
        return self._window_options.max_length

    @property
    def objective(self) -> choices.Objective:
        return self._window_options.objective

    def load(self) -> None:
        super().load()
        data, settings = self._split_log, self._window_options
        train, events = data.splits["train"], self._sequence_log.events.up_to(TRAIN)
        drawing = NegativeOptions.plain(settings.negatives, settings.popularity_exponent)
        weights = drawing.weights(train, data)
        examples = Examples.of(events, settings, self._has_negatives(weights))
        if len(examples) == 0:
            raise DataError(f"No user of {data.origin} has two training events to learn from.")
        if lone := np.count_nonzero(np.diff(events.offsets) == 1):
            self.notes.append(f"Users with one training event, which is no example: {lone:,}.")
        self._windows = TrainingWindows(events, examples, settings, weights, self._placement)

        rows, limits = min(self.batch_size, len(examples)), self._source_options.limits
        width = (
            settings.max_length if self._windows.buckets is None else int(examples.lengths.max())
        )
        limits.check_batch(
            rows * width * (_POSITION_BYTES + 8 * settings.per_position),
            f"A training batch of {rows:,} windows of {width:,} events",
            "Lower batch_size, max_length or num_negatives",
        )
        if settings.has_pools:
            settings.pool.check(rows, len(examples), limits, self.notes)

    def _load_split_log(self) -> SplitLog:
        self._sequence_log = load_sequence_log(self._data_options, self._event_options, self.notes)
        self.mask_seen = self._sequence_log.masks_seen
        return self._sequence_log.pairs

    def _has_negatives(self, weights: Any) -> Any:
        """Mark the users to train on. Negatives of their own need an item that a user lacks."""
        train, settings = self._split_log.splits["train"], self._window_options
        is_drawn = np.ones(train.shape[1], bool) if weights is None else weights > 0
        lacks_any = train.select(is_drawn[train.items]).degrees() < np.count_nonzero(is_drawn)
        first, count = self._split_log.user_ids[int(lacks_any.argmin())], (~lacks_any).sum()
        if count == 0 or not (settings.per_position or settings.skip_full_users):
            if count and settings.has_pools:
                self.notes.append(
                    f"Users who have every item, so that a pool teaches nothing: {count:,}, such "
                    f"as {first!r}. With few items, set num_negatives=0 for a full softmax."
                )
            return np.ones_like(lacks_any)
        if not settings.skip_full_users:
            raise DataError(
                f"User {first!r} has every item in training, which leaves no negative (users "
                f"affected: {count:,}). Set skip_full_users=True, or num_negatives=0."
            )
        self.notes.append(f"Users left out of training for lack of negatives: {count:,}.")
        return lacks_any

    def move_tables(self, device: torch.device) -> None:
        super().move_tables(device)
        self._windows.move_tables(self._training_pairs())
        data = replace(self._sequence_log, pairs=self._split_log)  # features may have added items
        self._histories_to_rank = SequenceEvaluation(
            data, self._window_options, self._placement, self._source_options.limits
        )

    def num_examples(self) -> int:
        self._ensure_loaded()
        return len(self._windows.examples)

    def example_width(self) -> int:
        settings, windows = self._window_options, self._windows
        width = 4 + int(windows.examples.lengths.mean()) * (1 + settings.per_position)
        width += settings.pool.example_width(self.batch_size) if settings.has_pools else 0
        return width * (1 if windows.buckets is None else self.batch_size)

    def _bucket_bounds(self) -> Counts | None:
        if (buckets := self._windows.buckets) is None:
            return None
        size = options.whole_number("batch_size", self.batch_size, 1)
        return buckets.training_bounds(size, self._ranks()[1], self.drop_last)

    def _shard(self) -> RankShard:
        if (bounds := self._bucket_bounds()) is None:
            return super()._shard()
        return RankShard.of(len(bounds) - 1, 1, self.drop_last, *self._ranks())

    def make_batches(self, chunk: Chunk) -> Iterator[SequenceBatch]:
        return self._windows.batches(chunk, self._bucket_bounds())

    def held_out_loader(self, split: EvalSplit) -> FixedLoader[Any]:
        return self._histories_to_rank.held_out_loader(split, self.eval_batch_size)

    def predict_dataloader(self) -> FixedLoader[Any]:
        self._ensure_on_device()
        own = self._split_log.source_users
        users = np.arange(self.num_users) if own is None else own.astype(np.int64)
        loader = self._histories_to_rank.prediction_loader(self.eval_batch_size, users)
        return self._served("predict", loader)

    def summary_lines(self) -> list[str]:
        data, examples = self._sequence_log, self._windows.examples
        train, val, test = np.bincount(data.events.part, minlength=3).tolist()
        users, items = self._split_log.shape
        lines = [
            f"Data: {self._split_log.origin}",
            f"{users:,} users, {items:,} items, {len(data.events):,} events: {train:,} train, "
            f"{val:,} val, {test:,} test",
            *self._column_lines(),
            f"{len(examples):,} windows with {examples.lengths.sum():,} positions; "
            f"{len(data.targets['val']):,} val and {len(data.targets['test']):,} test targets",
        ]
        return lines + [
            f"Each {name} target is ranked among {negatives.shape[1]:,} negatives, not all items"
            for name, negatives in data.negatives.items()
            if len(negatives)
        ]

    def training_identity(self) -> Identity:
        yield from super().training_identity()
        events = self._sequence_log.events.up_to(TRAIN)
        yield from (events.user, events.item)

    def resume_identity(self) -> Identity:
        """The held-out events, any times and any features."""
        yield from super().resume_identity()
        events = self._sequence_log.events
        yield from (events.user, events.item, events.part)
        yield b"" if events.time is None else events.time

    def _reading_options(self) -> dict[str, Any]:
        masks = self._sequence_log.masks_seen if self._is_loaded else self.mask_seen
        own = {"order": self._event_options.repeats, "masks": masks, "window": self.max_length}
        return super()._reading_options() | own

    @cached_property
    def _histories(self) -> Histories:
        self._ensure_loaded()
        histories = Histories.of_splits(self._split_log)
        sequences = self._sequence_log.events.by_user(len(histories.user_ids))
        return replace(histories, pairs=replace(histories.pairs, sequences=sequences))
