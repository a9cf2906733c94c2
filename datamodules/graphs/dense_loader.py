"""Dense padded batches from a stock DataLoader, for graphs that cannot be packed in advance."""

from collections.abc import Sequence
from typing import Any

from torch.utils.data import DataLoader

from ..compat.dataloader import name_saved_arguments
from ..errors import DataError
from ..limits import MAX_BATCH_BYTES
from .collater import DensePaddingCollater
from .read import MultiGet
from .settings import Axes, Limit, MissingFeatures, Oversize


class DensePaddingDataLoader(DataLoader[Any]):
    """A DataLoader with the batches of `DenseGraphDataModule`, padded as they are fetched.

    Use it if the data set is lazy, transformed per item or on disk. docs/graphs.md has the options.

    Args:
        follow_batch: Adds `<key>_batch`: the graph's number at real entries, and -1 in padding.
        exclude_keys: Attributes to leave out.
        max_size: Pads every batch to this many nodes.
        **kwargs: For `torch.utils.data.DataLoader`, such as `num_workers`.

    Example:
        >>> import torch
        >>> graphs = [{"x": torch.ones(n, 4), "edge_index": [[0], [1]]} for n in (2, 3, 4)]
        >>> loader = DensePaddingDataLoader(graphs, batch_size=2, follow_batch=["x"])
        >>> next(iter(loader)).x_batch.tolist()
        [[0, 0, -1], [1, 1, 1]]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        follow_batch: Sequence[str] | None = None,
        exclude_keys: Sequence[str] | None = None,
        max_size: Limit = None,
        *,
        max_edges: Limit = None,
        oversize: Oversize = "error",
        pad_multiple: int = 1,
        float_pad: float = 0.0,
        int_pad: int = 0,
        adj: bool | str = True,
        axes: Axes = None,
        missing_features: MissingFeatures = "constant",
        max_batch_bytes: int = MAX_BATCH_BYTES,
        **kwargs: Any,
    ) -> None:
        self._collater = DensePaddingCollater(
            follow_batch,
            exclude_keys,
            max_size,
            max_edges=max_edges,
            oversize=oversize,
            pad_multiple=pad_multiple,
            float_pad=float_pad,
            int_pad=int_pad,
            adj=adj,
            axes=axes,
            missing_features=missing_features,
            max_batch_bytes=max_batch_bytes,
        )
        # Lightning builds the loader again from its public attributes, collate_fn among them.
        vars(self).update(self._collater._keywords())
        name_saved_arguments(self)
        if not isinstance(kwargs.pop("collate_fn", None), DensePaddingCollater | None):
            raise DataError(
                "DensePaddingDataLoader has its own collate_fn. To add to it, call a "
                "DensePaddingCollater from yours, in a plain DataLoader."
            )
        if batch_size is None:
            raise DataError("batch_size=None would leave nothing to pad. Give a number.")
        if hasattr(dataset, "multi_get"):
            dataset = MultiGet(dataset)
        super().__init__(dataset, batch_size, shuffle, collate_fn=self._collater, **kwargs)

    def __iter__(self) -> Any:
        self._collater._survey(self.dataset)  # before workers start, so that all of them agree
        return super().__iter__()
