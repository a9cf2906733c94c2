"""What all user-item DataModules share: the source, the split, evaluation and recommendations."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
import torch
from numpy.typing import NDArray

from .. import options
from ..core.base import BaseDataModule, EvalSplit
from ..core.ids import Ids
from ..core.loader import Batch, FixedLoader
from ..errors import DataError
from ..io.cache import Cache, Inputs
from ..io.parts import SplitName
from ..io.times import parse_time
from ..io.writer import checked_path, write_table
from ..limits import Limits
from .batches import PredictBatch
from .candidates import Negatives, draw_negatives, match_negatives
from .evaluation import Evaluation
from .predictions import Recommendations, recommendations_table
from .prepare import PrepareOptions, prepare
from .read import find_interactions, read_interactions
from .readers.columns import ReadOptions
from .splits import SplitOptions, check_source, split_log
from .tables import Interactions


class RecommenderDataModule(BaseDataModule[Batch]):
    """The base of the DataModules over a log of (user, item) pairs."""

    def __init__(self, constructor_locals: Mapping[str, Any]) -> None:
        super().__init__(constructor_locals)
        given = self._arguments
        cuts = {
            name: parse_time(name, given[name], given["day_first"])
            for name in ("val_time", "test_time")
            if given[name] is not None
        }
        self._split_options = split = options.pick(SplitOptions, given | cuts)
        self._prepare_options = options.pick(PrepareOptions, given)
        if given["split_column"] is not None and split.split not in ("random", "column"):
            raise DataError(f"split_column and split={split.split!r} disagree. Leave one out.")
        # A column that nothing uses is not read, so it cannot be in the way.
        used = {
            "time": split.needs_time or given["repeats"] == "last",
            "split": split.split == "column",
        }
        unused = {
            f"{r}_column": "none" for r in used if not used[r] and given[f"{r}_column"] is None
        }
        self._read_options = options.pick(ReadOptions, given | unused)
        self._eval_count, self._eval_paths = _eval_negatives(given["eval_negatives"])
        self._uses_cache, self._limits = options.flag("cache", given["cache"]), Limits.of(given)
        self.mask_seen = options.flag("mask_seen", given["mask_seen"])
        self.eval_batch_size = options.optional_whole_number(
            "eval_batch_size", given["eval_batch_size"], 1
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

    def predict_dataloader(self) -> FixedLoader[PredictBatch]:
        self._ensure_on_device()
        return self._delivering(self._evaluation.everyone(self.eval_batch_size, self.mask_seen))

    def write_predictions(
        self, predictions: Iterable[Recommendations], path: str | os.PathLike[str]
    ) -> None:
        """Save the result of `trainer.predict` as .csv or .parquet: user_id, rank, item_id, score.

        In CSV, an id that a spreadsheet would change or run gets a leading apostrophe.
        """
        target = self._predictions_path(path)
        write_table(recommendations_table(predictions, self.user_ids, self.item_ids), target)

    def _predictions_path(self, path: str | os.PathLike[str]) -> Path:
        """The command line asks before it trains."""
        return checked_path(path, self._arguments["source"])

    def _load(self) -> None:
        settings = self._read_options, self._prepare_options, self._split_options, self._eval_count
        with self._limits.enforced():
            found = find_interactions(self._arguments["source"], self._eval_paths, self.notes)
            prepared = Cache(self._uses_cache).fetch(
                "interactions", settings, self._prepare, Inputs(found, notes=self.notes)
            )
        self._origin, self._user_ids, self._item_ids, self._splits, self._negatives = prepared

    def _prepare(self, inputs: Inputs) -> tuple[str, Ids, Ids, dict[str, Interactions], Negatives]:
        notes, split = inputs.notes, self._split_options
        log = read_interactions(inputs.parts, self._read_options, notes)
        pa.default_memory_pool().release_unused()  # the text is done with; NumPy needs the room
        log = check_source(log, split, notes)
        log = prepare(log, self._prepare_options, notes)
        splits = split_log(log, split, notes)
        negatives = match_negatives(log, splits, notes) if log.negatives else {}
        if self._eval_count:
            negatives = draw_negatives(log, splits, self._eval_count, split.split_seed)
        return log.origin, log.user_ids, log.item_ids, splits, negatives

    def _move_to(self, device: torch.device) -> None:
        self._evaluation = Evaluation(self._splits, self._negatives, device, self._limits)

    def _describe(self) -> list[str]:
        train, val, test = self._splits.values()
        users, items = train.shape
        pairs = len(train) + len(val) + len(test)
        lines = [
            f"Data: {self._origin}",
            f"{users:,} users, {items:,} items, {pairs:,} pairs "
            f"({pairs / users / items * 100:.3g}% dense): "
            f"{len(train):,} train, {len(val):,} val, {len(test):,} test",
        ]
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
            for name, negatives in self._negatives.items()
            if len(negatives)
        ]

    def _identity(self) -> Iterator[NDArray[Any] | bytes]:
        yield self._user_ids.to_bytes()
        yield self._item_ids.to_bytes()
        yield self._splits["train"].pairs

    def _resume_identity(self) -> Iterator[NDArray[Any] | bytes]:
        """Beside `_identity`, for a resume: all values, and the held-out pairs."""
        for name, split in self._splits.items():
            if name != "train":
                yield split.pairs
            yield b"" if split.values is None or (split.values == 1).all() else split.values

    def _eval_loader(self, split: EvalSplit) -> FixedLoader[Any]:
        return self._evaluation.held_out(split, self.eval_batch_size, self.mask_seen)


def _eval_negatives(value: Any) -> tuple[int, list[Any] | None]:
    """How many to draw, and the files to read. None for those means any beside the source."""
    if value is None:
        return 0, None
    paths = list(value) if isinstance(value, list | tuple) else [value]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        return 0, paths
    return options.whole_number("eval_negatives, if not a path,", value, 0), []
