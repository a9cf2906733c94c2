"""What all user-item DataModules share: the source, the split, evaluation and recommendations."""

import os
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any, Literal, Unpack

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops, options
from ..core.base import BaseDataModule, EvalSplit
from ..core.features.tables import SideFeatures
from ..core.loader import Batch, FixedLoader
from ..core.numbering import Numbering
from ..core.rankings import BatchWriter
from ..core.settings import BaseKeywords
from ..core.tables import Identity
from ..io.parts import HELD_OUT, SplitName
from ..io.writer import TABLE_SUFFIXES
from .evaluation import Evaluation
from .features import load_features
from .histories import Histories, reading_options
from .loading import TASK, UserItemOptions, load_split_log
from .predictions import Recommendations, recommendation_lists
from .tables import SplitLog


class UserItemDataModule(BaseDataModule[Batch]):
    """The base of the DataModules over a log of (user, item) pairs."""

    _prediction_suffixes = TABLE_SUFFIXES

    def __init__(self, data: UserItemOptions, **keywords: Unpack[BaseKeywords]) -> None:
        super().__init__(**keywords)
        self._data_options, self.mask_seen = data, data.mask_seen
        self._source_options = data.given

    @property
    def num_users(self) -> int:
        self._ensure_loaded()
        return len(self._split_log.user_ids)

    @property
    def num_items(self) -> int:
        self._ensure_loaded()
        return len(self._split_log.item_ids)

    @property
    def user_ids(self) -> NDArray[Any]:
        """[num_users]: the source's id of each user index. Text files give strings."""
        self._ensure_loaded()
        return self._split_log.user_ids.to_numpy()

    @property
    def item_ids(self) -> NDArray[Any]:
        """[num_items]: the source's id of each item index. Text files give strings."""
        self._ensure_loaded()
        return self._split_log.item_ids.to_numpy()

    @property
    def user_features(self) -> SideFeatures | None:
        """The users' side features on the device, or None. Index them with a batch's `user`."""
        return self._features_on_device("user")

    @property
    def item_features(self) -> SideFeatures | None:
        """The items' side features on the device, or None. Index them with `pos` or `neg`."""
        return self._features_on_device("item")

    def _features_on_device(self, side: str) -> SideFeatures | None:
        if side not in self._data_options.features.sources:
            return None
        self._ensure_on_device()
        if side not in self._moved_features:
            self._moved_features[side] = self._side_features[side].table.to(self.device)
        return self._moved_features[side]

    def matrix(self, split: str = "train") -> "scipy.sparse.csr_array[np.float32]":
        """A copy of the "train", "val" or "test" pairs and their values: [num_users, num_items].

        With `split="users"`, "input" gives the pairs from which held-out users are scored.
        """
        self._ensure_loaded()
        parts = self._split_log.splits | {"input": self._split_log.inputs}
        return parts[options.one_of("split", split, Literal[SplitName, "input"])].to_scipy()

    def is_training_pair(self, user: Tensor, item: Tensor) -> Tensor:
        """bool: whether each (user, item) is in the training split. The two broadcast."""
        self._ensure_on_device()
        train = self._placement.moved(self._training_pairs())
        rows = user.to(train.device)  # -1, as in padding, is a user without items
        is_pair = train.contains(rows.clamp(min=0), item.to(train.device))
        ops.serial(is_pair)[...] &= ops.serial(rows >= 0)
        return is_pair.to(user.device)

    def predict_dataloader(self) -> FixedLoader[Any]:
        self._ensure_on_device()
        loader = self._evaluation.prediction_loader(self.eval_batch_size, self.mask_seen)
        return self._served("predict", loader)

    def write_predictions(
        self, predictions: Iterable[Recommendations], path: str | os.PathLike[str]
    ) -> None:
        """Save the result of `trainer.predict` as .csv or .parquet: user_id, rank, item_id, score.

        In CSV, an id that a spreadsheet would change or run gets a leading apostrophe.
        """
        file = self._predictions_path(path)
        recommendation_lists(self.user_ids, self.item_ids).write(predictions, file)

    def _prediction_writer(self, path: str | os.PathLike[str]) -> BatchWriter:
        file = self._predictions_path(path)
        return recommendation_lists(self.user_ids, self.item_ids).writer(file)

    def load(self) -> None:
        settings, data = self._data_options, self._load_split_log()
        with settings.given.limits.enforced():
            self._split_log, self._side_features = load_features(
                data, settings.features, settings.columns, self.notes
            )

    def _load_split_log(self) -> SplitLog:
        return load_split_log(self._data_options, self.notes)

    def _reading_options(self) -> dict[str, Any]:
        return reading_options(self._data_options)

    def _column_lines(self) -> list[str]:
        """Say which column was taken for what, and what kind each feature has."""
        return self._split_log.roles + [
            f"{side.title()} features: {features.encoding.describe()}"
            for side, features in self._side_features.items()
        ]

    def move_tables(self, device: torch.device) -> None:
        limits, layout = self._source_options.limits, self._data_options.eval_layout
        move = partial(Evaluation, device=device, limits=limits, layout=layout)
        self._evaluation = self._placement.shared("splits", self._split_log, move, (limits, layout))
        self._moved_features: dict[str, SideFeatures] = {}

    def summary_lines(self) -> list[str]:
        train, val, test = self._split_log.splits.values()
        users, items = train.shape
        inputs = self._split_log.inputs
        pairs = len(train) + len(val) + len(test) + len(inputs)
        lines = [
            f"Data: {self._split_log.origin}",
            f"{users:,} users, {items:,} items, {pairs:,} pairs "
            f"({pairs / users / items * 100:.3g}% dense): "
            f"{len(train):,} train, {len(val):,} val, {len(test):,} test",
        ]
        lines += self._column_lines()
        if self._split_log.holds_out_items:
            val_items, test_items = (self._split_log.items_of(name).sum() for name in HELD_OUT)
            lines.append(
                f"Held-out items, ranked among themselves: {val_items:,} val, {test_items:,} test"
            )
        if len(inputs):
            val_users, test_users = (np.count_nonzero(part.degrees()) for part in (val, test))
            lines.append(
                f"Held-out users: {val_users:,} val, {test_users:,} test, with {len(inputs):,} "
                "more pairs as their input"
            )
        if len(train) < pairs:
            cold = []
            for column, count in enumerate(train.shape):
                is_cold = np.zeros(count, bool)
                is_cold[val.pairs[:, column]] = is_cold[test.pairs[:, column]] = True
                is_cold[train.pairs[:, column]] = False
                cold.append(np.count_nonzero(is_cold))
            lines.append(
                f"Cold, in val or test but not in train: {cold[0]:,} users, {cold[1]:,} items"
            )
        return lines + [
            f"Each {name} pair is ranked among {negatives.shape[1]:,} negatives, not all items"
            for name, negatives in self._split_log.negatives.items()
            if len(negatives)
        ]

    def training_identity(self) -> Identity:
        yield self._split_log.user_ids.to_bytes()
        yield self._split_log.item_ids.to_bytes()
        yield self._split_log.splits["train"].pairs

    def resume_identity(self) -> Identity:
        """All values, the held-out pairs and any features."""
        for name, split in self._split_log.splits.items():
            if name != "train":
                yield split.pairs
            yield b"" if split.values is None or (split.values == 1).all() else split.values
        if (weights := self._split_log.splits["train"].weights) is not None:
            yield weights
        if len(self._split_log.inputs):
            yield self._split_log.inputs.pairs
        for features in self._side_features.values():
            yield from features.identity()

    def held_out_loader(self, split: EvalSplit) -> FixedLoader[Any]:
        return self._evaluation.held_out_loader(split, self.eval_batch_size, self.mask_seen)

    def _training_pairs(self) -> ops.Ragged:
        return self._evaluation.tables["train"]

    @cached_property
    def _numbering(self) -> Numbering:
        self._ensure_loaded()
        data = self._split_log
        liked = data.splits["train"].liked()
        counts = np.bincount(liked.items, minlength=len(data.item_ids)).astype(np.int32)
        return Numbering(
            TASK,
            {"user": data.user_ids, "item": data.item_ids},
            {"user": liked.degrees() > 0, "item": counts > 0},
            {
                "item_counts": torch.from_numpy(counts),
                "reading": self._reading_options(),
            },
        )

    @cached_property
    def _histories(self) -> Histories:
        self._ensure_loaded()
        return Histories.of_splits(self._split_log)
