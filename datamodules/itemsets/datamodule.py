"""The DataModule that serves shuffled batches of any item set."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import ops
from ..core.base import BaseDataModule, EvalSplit
from ..core.epochs import Chunk
from ..core.loader import FixedLoader, StreamLoader
from ..core.predictions import Prediction, predictions_table
from ..core.settings import SourceOptions
from ..core.splits import SplitMethod, SplitOptions
from ..core.storage import Storage
from ..core.tables import Identity, raw_bytes
from ..errors import DataError
from ..io.writer import TABLE_SUFFIXES
from ..limits import Limits
from ..ops.devices import Form
from . import item_columns
from .batches import batches_in_order, copies, named_columns, typed_batches
from .predictions import source_rows, split_to_predict
from .read import read_itemsets
from .tables import Items, ItemSet, ItemSetDict, by_type, listed_columns, tensor_columns

_SCANNED_AT_ONCE = 1 << 22


class ItemSetDataModule(BaseDataModule[Any]):
    """Serves batches of an `ItemSet` or an `ItemSetDict`, which it builds on the device.

    A batch is `{name: tensor [B, ...]}`, or a tuple of tensors if the columns have no names. An
    `ItemSetDict` gives a dict that holds one such batch for each type that is present.
    docs/itemsets.md describes every option.

    Args:
        source: An item set, anything that `ItemSet` accepts, a .npz file, or a folder or mapping of
            train, val and test. None gives synthetic data.
        split: "random" holds out `val_size` and `test_size` of a source that does not come split.

    Example:
        >>> items = ItemSet((5, [1, 0, 0, 1, 1]), names=("seeds", "labels"))
        >>> dm = ItemSetDataModule(items, batch_size=3, shuffle=False)
        >>> next(iter(dm.train_dataloader()))
        {'seeds': tensor([0, 1, 2]), 'labels': tensor([1, 0, 0])}
    """

    _prediction_suffixes = TABLE_SUFFIXES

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
        split: SplitMethod = "none",
        val_size: float = 0.1,
        test_size: float = 0.1,
        split_seed: int = 0,
        eval_batch_size: int | None = None,
        cache: bool = True,
        max_unpacked_bytes: int | None = None,
        chunk_size: int | None = None,
        backend: ops.BackendName = "auto",
    ) -> None:
        super().__init__(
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
        self._splitting = SplitOptions(split, val_size, test_size, split_seed)
        self._source_options = SourceOptions(
            source, cache, Limits(max_unpacked_bytes=max_unpacked_bytes)
        )
        self._save_options(ItemSetDataModule, self._splitting, self._source_options)

    @property
    def num_features(self) -> int:
        """How many numbers each item has in the column named "features"."""
        return self._named_columns("features", max_items=1)[0].shape[1:].numel()

    @property
    def num_classes(self) -> int:
        """One more than the largest entry of the column named "labels", over all splits."""
        columns = self._named_columns("labels")
        if any(c.is_floating_point() or c.ndim != 1 or (c.long() < 0).any() for c in columns):
            raise DataError("The column 'labels' must hold one whole number from 0 for each item.")
        return 1 + max(int(column.long().max()) for column in columns)

    def train_dataloader(self) -> Any:
        self._ensure_on_device()
        if self._splits["train"]._length is not None:
            return super().train_dataloader()
        batches = partial(batches_in_order, self._splits["train"], self.batch_size, self.drop_last)
        return self._delivering(StreamLoader(batches, self))

    def predict_dataloader(self) -> Any:
        """Serve the test items in order. If there are none, serve those of val, or else train."""
        self._ensure_on_device()
        items = self._splits[split_to_predict(self._splits)]
        return self._served("predict", self._in_order_loader(items))

    def write_predictions(
        self, predictions: Iterable[Prediction | Tensor], path: str | os.PathLike[str]
    ) -> None:
        """Save the result of `trainer.predict` as .csv or .parquet.

        The columns are row, prediction and score. `row` is the item's position in the file or set
        that it came from. If the items have types, a column `type` comes first.
        """
        file = self._predictions_path(path)
        rows = source_rows(self._splits, self._splitting if self._is_split_here else None)
        file.write_table(predictions_table(predictions, rows))

    def load(self) -> None:
        with self._source_options.limits.enforced():
            self._origin, self._splits, self._is_split_here = read_itemsets(
                self._source_options.source, self._splitting, self._source_options.cache, self.notes
            )
        length = self._splits["train"]._length
        if length == 0:
            raise DataError("The source holds no items to train on.")
        if length is None and self.shuffle:
            raise DataError(
                "A stream has no length, so it cannot be shuffled. Set shuffle=False, or collect "
                "its items in a tensor."
            )
        if length is not None and length > ops.MAX_SLOTS:
            raise DataError(f"An epoch can hold 2**60 items, not {length:,}.")
        for name, items in self._splits.items():
            if count := sum(map(_count_nan, tensor_columns(items))):
                self.notes.append(f"Values that are NaN in {name}, kept as they are: {count:,}.")

    def move_tables(self, device: torch.device) -> None:
        self._splits = self._placement.shared(
            "items", self._splits, lambda own: {name: own[name].to(device) for name in own}
        )

    def _delivered_forms(self) -> set[Form]:
        """A stream's dtype is not known before it is read, and NumPy's usual one is float64."""
        has_stream = any(items._length is None for items in self._splits.values())
        return {torch.float64} if has_stream else set()

    def num_examples(self) -> int:
        self._ensure_loaded()
        return len(self._splits["train"])

    def example_width(self) -> int:
        widths = (
            sum(c.shape[1:].numel() if isinstance(c, Tensor) else 1 for c in part._columns)
            for part in by_type(self._splits["train"]).values()
        )
        return max(widths)

    def make_batches(self, chunk: Chunk) -> Iterator[Any]:
        items = self._splits["train"]
        if isinstance(items, ItemSetDict):
            return typed_batches(items, chunk.index, chunk.sizes)
        pieces = item_columns.cut(items._take(chunk.index), chunk.sizes)
        return (named_columns(items, columns) for columns in pieces)

    def held_out_loader(self, split: EvalSplit) -> Any:
        items = self._splits.get(split)
        return None if items is None or items._length == 0 else self._in_order_loader(items)

    def _in_order_loader(self, items: Items) -> Any:
        batch_size = self.eval_batch_size or self.batch_size
        if items._length is None:
            return StreamLoader(partial(batches_in_order, items, batch_size, drop_last=False))
        return FixedLoader.of_slices(len(items), batch_size, partial(self._eval_batch, items))

    def _eval_batch(self, items: Items, part: slice) -> Any:
        rows = range(part.start, part.stop)
        if isinstance(items, ItemSet):
            return named_columns(items, copies(items._take(rows)))
        return {
            key: named_columns(items, copies(columns)) for key, columns in items._take(rows).items()
        }

    def summary_lines(self) -> list[str]:
        counts = ", ".join(
            f"{'a stream for' if items._length is None else format(len(items), ',')} {name}"
            for name, items in self._splits.items()
        )
        return [f"Data: {self._origin}", f"Items: {counts}", repr(self._splits["train"])]

    def training_identity(self) -> Identity:
        return _contents(self._splits["train"])

    def resume_identity(self) -> Identity:
        """Yield what else must match to resume: the held-out items, and all shapes and dtypes."""
        for name, items in self._splits.items():
            forms = [(column.dtype, list(column.shape)) for column in tensor_columns(items)]
            if items._length != 0:
                yield repr((name, forms)).encode()
                yield from _contents(items) if name != "train" else ()

    def _named_columns(self, name: str, max_items: int | None = None) -> list[Tensor]:
        """Return the column `name` of each split and type, cut to its first `max_items` items."""
        self._ensure_loaded()
        names = self._splits["train"].names or ()
        parts = [part for items in self._splits.values() for part in by_type(items).values()]
        if name not in names or any(part._length is None for part in parts):
            raise _NoSuchColumn(f"The item set has no column {name!r} of known length.")
        at = names.index(name)
        columns = (part._sized_columns()[at] for part in parts if len(part))
        taken = [item_columns.take(column, range(len(column))[:max_items]) for column in columns]
        if not all(isinstance(column, Tensor) for column in taken):
            raise _NoSuchColumn(f"The column {name!r} does not hold numbers of one shape.")
        return taken


class _NoSuchColumn(DataError, AttributeError):
    """This is an AttributeError too, so that `hasattr(datamodule, "num_classes")` works."""


def _contents(items: Items) -> Identity:
    """Yield the structure and the data of `items`, for a fingerprint."""
    for key, part in by_type(items).items():
        yield repr((key, part.names, part._length)).encode()
        yield from map(raw_bytes, tensor_columns(part))
        for column in listed_columns(part):
            yield from column.identity()


def _count_nan(column: Tensor) -> int:
    """Count NaNs a block at a time, because a memory-mapped column may be larger than memory."""
    if not column.is_floating_point():
        return 0
    rows = max(1, _SCANNED_AT_ONCE // max(1, column.shape[1:].numel()))
    return int(sum(block.isnan().count_nonzero() for block in column.split(rows)))
