"""Pads one attribute of the graphs, for each batch of a run."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..ops import PadBackend, take_rows
from ..ops.offsets import Counts
from ..ops.packed_rows import PackedValues, PaddedAxis, Selection
from ..ops.runs import INDEX_BYTES
from .columns import Column
from .keys import FIXED, RAGGED, Axis, Key
from .settings import DenseOptions
from .tables import Schema

# For the nodes and the edges of each type, the length [batches] to which each batch is padded.
Widths = dict[Axis, Counts]


class GraphRun(NamedTuple):
    """The graphs of a run of batches, with what all their attributes share.

    Attributes:
        axes: The nodes and the edges of each type.
        masks: For each of those axes, the mask of each batch.
    """

    chosen: Selection
    widths: Widths
    axes: dict[Axis, PaddedAxis]
    masks: dict[Axis, list[Tensor]]


class ColumnPadder:
    """Pads one attribute. Whatever does not depend on the batch is worked out here, once.

    Args:
        whole: The schema of the whole data set, of which the column may hold only some graphs.
    """

    def __init__(
        self, key: Key, column: Column, settings: DenseOptions, whole: Schema, backend: PadBackend
    ) -> None:
        self._form, self._offsets, self._backend = column.form, column.offsets, backend
        self._whole = whole.forms.get(key, column.form) if settings.is_static else None
        values, span = column.values, column.form.span
        fill = 0 if key.name in ("adj", "adj_t") else settings.fill(values.dtype)
        self._values = PackedValues(values, span.start, fill)
        self._axes = axes = column.form.axes[span]
        # An attribute that has one entry per node, or per edge, shares that axis and its mask.
        self._shared_axis = axes[0] if len(axes) == 1 and axes[0] != RAGGED else None
        if not axes:
            self._true = torch.ones((), dtype=torch.bool, device=values.device)
        elif self._shared_axis is None:
            self._shapes = torch.from_numpy(column.form.shapes[:, span].copy()).to(values.device)

    def __call__(self, graphs: GraphRun) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each batch's values, and a mask of the same shape."""
        chosen, values, axis = graphs.chosen, self._values, self._shared_axis
        if not self._axes:
            stacks = chosen.run.split(take_rows(values.tensor, chosen.device_rows))
            return ((stack, self._true.expand_as(stack)) for stack in stacks)
        if axis is None:
            widths = self._widths(chosen, graphs.widths)
            blocks = self._backend.pad_blocks(values, self._offsets, self._shapes, chosen, widths)
            return ((padded, broadcast(mask, 0, padded)) for padded, mask in blocks)
        batches = self._backend.pad_values(values, graphs.axes[axis])
        shared = zip(batches, graphs.masks[axis], strict=True)
        return ((padded, broadcast(mask, values.axis, padded)) for padded, mask in shared)

    def bytes_per_graph(self, chosen: Selection, widths: Widths, is_kept: bool) -> Counts | int:
        """[batches]: the memory that a run holds for each of its graphs while it is padded.

        Args:
            is_kept: Whether the caller keeps all the run's batches, rather than one at a time.
        """
        values = self._values
        entry = values.inner.numel() * values.tensor.element_size()
        if not self._axes:
            return entry
        lanes = values.outer.numel()
        if self._shared_axis is not None and not is_kept:
            held = self._backend.held_bytes(entry, is_gathered=True)
            return widths[self._shared_axis] * lanes * held
        cells: Counts = self._widths(chosen, widths).prod(1)
        return cells * lanes * (entry + INDEX_BYTES)

    def _widths(self, chosen: Selection, widths: Widths) -> Counts:
        """[batches, axes of the span]: the shape to which each batch is padded."""
        places = range(self._form.span.start, self._form.span.stop)
        return np.stack([self._width(place, chosen, widths) for place in places], 1)

    def _width(self, place: int, chosen: Selection, widths: Widths) -> Counts:
        form, whole = self._form, self._whole
        if form.axes[place] in widths:
            return widths[form.axes[place]]
        if form.axes[place] == FIXED:
            return np.full_like(chosen.run.sizes, form.shapes[0, place])
        longest = chosen.run.longest(form.shapes[chosen.rows, place])
        if whole is not None and len(whole.axes) == len(form.axes):
            return longest.clip(min=int(whole.shapes[:, place].max()))
        return longest


def broadcast(mask: Tensor, outer: int, padded: Tensor) -> Tensor:
    """A view of `mask` [B, *span] with the shape of `padded` [B, *outer, *span, *inner]."""
    rows, *span = mask.stride()
    inner = padded.ndim - mask.ndim - outer
    return mask.as_strided(padded.shape, (rows, *[0] * outer, *span, *[0] * inner))
