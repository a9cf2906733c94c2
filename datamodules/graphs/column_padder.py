"""One attribute, padded for each batch of a run."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..ops.pad import Padding
from ..ops.runs import INDEX_BYTES, Run
from .columns import Column
from .keys import FIXED, RAGGED, Axis, Counts, Key
from .settings import DenseOptions
from .tables import Schema


class Selection(NamedTuple):
    """The graphs of a run. The host's copy gives all sizes, so nothing waits for the device.

    Attributes:
        widths: For each axis, what each batch is padded to.
        masks: For each axis, each batch's mask.
        paddings: What attributes share that have the same axis, and as many lanes before it.
    """

    rows: Counts
    device_rows: Tensor
    run: Run
    widths: dict[Axis, Counts]
    masks: dict[Axis, list[Tensor]]
    paddings: dict[tuple[Axis, int], Padding]


class ColumnPadder:
    """All that does not depend on the batch is worked out once.

    Args:
        whole: The data set that the column's graphs are a part of, or are.
        kernels: The CPU kernels' module, if they are to be used.
    """

    def __init__(
        self, key: Key, column: Column, settings: DenseOptions, whole: Schema, kernels: Any
    ) -> None:
        self._form, self._offsets, self._values = column.form, column.offsets, column.values
        self._whole = whole.forms.get(key, column.form) if settings.is_static else None
        values, span = column.values, column.form.span
        self._fill = 0 if key.name in ("adj", "adj_t") else settings.fill(values.dtype)
        self._outer, self._inner = values.shape[: span.start], values.shape[span.start + 1 :]
        self._axes = axes = column.form.axes[span]
        self._shared = axes[0] if len(axes) == 1 and axes[0] != RAGGED else None
        self._copier = None
        if not axes:
            self._true = torch.ones((), dtype=torch.bool, device=values.device)
        elif self._shared and kernels and values.numel() and values.element_size() <= 8:
            self._copier = kernels.RowCopier(values, span.start, column.offsets, self._fill)
        else:
            self._shapes = torch.from_numpy(column.form.shapes[:, span].copy()).to(values.device)

    @property
    def is_compiled(self) -> bool:
        return self._copier is not None

    def __call__(self, chosen: Selection) -> Iterator[tuple[Tensor, Tensor]]:
        """Each batch's values and their mask."""
        run, outer = chosen.run, len(self._outer)
        if not self._axes:
            stacks = run.split(self._values.index_select(0, chosen.device_rows))
            return ((stack, self._true.expand_as(stack)) for stack in stacks)
        batches: Iterator[Tensor]
        if self._copier and self._shared:
            rows = run.per_batch(chosen.rows)
            batches = map(self._copier, rows, chosen.widths[self._shared].tolist())
        else:
            widths = self._widths(chosen)
            padding = self._padding(chosen, widths)
            cells = padding.gather(self._values.flatten(0, outer), self._fill)
            batches = run.split(cells, *self._outer, *widths.T)
            if self._shared is None:
                own = zip(batches, run.split(padding.mask, *self._outer, *widths.T), strict=True)
                return ((padded, broadcast(mask, 0, padded)) for padded, mask in own)
        shared = zip(batches, chosen.masks[self._shared], strict=True)
        return ((padded, broadcast(mask, outer, padded)) for padded, mask in shared)

    def bytes_per_graph(self, chosen: Selection) -> Counts | int:
        cell = self._inner.numel() * self._values.element_size()
        if not self._axes:
            return cell
        cells: Counts = self._widths(chosen).prod(1) * self._outer.numel()
        return cells * (cell + INDEX_BYTES)

    def _padding(self, chosen: Selection, widths: Counts) -> Padding:
        lanes = self._outer.numel()
        if self._shared and (self._shared, lanes) in chosen.paddings:
            return chosen.paddings[self._shared, lanes]
        starts = self._offsets.index_select(0, chosen.device_rows)
        shapes = self._shapes.index_select(0, chosen.device_rows)
        if lanes != 1:  # as the two rows of edge_index, each of which holds all the graphs
            lane = torch.arange(lanes, device=starts.device)
            starts = starts[:, None].add(lane, alpha=self._values.shape[len(self._outer)]).view(-1)
            shapes = shapes[:, None].expand(-1, lanes, -1).flatten(0, 1)
        padding = chosen.run.times(lanes).padding(starts, shapes, widths)
        if self._shared:
            chosen.paddings[self._shared, lanes] = padding
        return padding

    def _widths(self, chosen: Selection) -> Counts:
        """[batches, axes of the span]."""
        span = self._form.span
        return np.stack([self._width(place, chosen) for place in range(span.start, span.stop)], 1)

    def _width(self, place: int, chosen: Selection) -> Counts:
        form, whole = self._form, self._whole
        if form.axes[place] in chosen.widths:
            return chosen.widths[form.axes[place]]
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
