"""One attribute of all graphs, as a flat tensor and offsets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..ops import Movable
from ..ops.offsets import Counts, offsets_of, places_in_rows, rows_of_entries
from .keys import FIXED, Axis


class Form(NamedTuple):
    """Describes an attribute on the host: its axes, its `shapes` [graphs, rank] and its dtype."""

    axes: tuple[Axis, ...]
    shapes: Counts
    dtype: torch.dtype

    @property
    def span(self) -> slice:
        """The axes from the first padded one to the last. The span is empty if none is padded."""
        padded = [place for place, axis in enumerate(self.axes) if axis != FIXED]
        return slice(padded[0], padded[-1] + 1) if padded else slice(0, 0)

    @property
    def cells(self) -> Counts:
        """[graphs]: how many entries each graph has within the span."""
        cells: Counts = self.shapes[:, self.span].prod(1)
        return cells

    @property
    def width(self) -> int:
        """The product of the sizes of the fixed axes, such as F for an `x` [nodes, F]."""
        return math.prod(self.shapes[0, [axis == FIXED for axis in self.axes]].tolist())


@dataclass(frozen=True)
class Column(Movable):
    """Holds the graphs' tensors, which are flattened over their span and joined along it.

    So `x` is [nodes, F], `edge_index` [2, edges], an N x N attribute [sum of N**2], and one of a
    single shape [graphs, *shape]. Graph g has the entries `offsets[g]:offsets[g + 1]`.
    """

    form: Form
    values: Tensor
    offsets: Tensor

    @classmethod
    def of(cls, form: Form, values: Tensor) -> Self:
        return cls(form, values.contiguous(), torch.from_numpy(offsets_of(form.cells)))

    @classmethod
    def join(cls, form: Form, tensors: Sequence[Tensor]) -> Self:
        """Join `tensors`, which leave out the graphs that have no entries."""
        span = form.span
        if not tensors:
            first = form.shapes[0].tolist()
            shape = (*first[: span.start], int(form.cells.sum()), *first[span.stop :])
            return cls.of(form, torch.empty(shape, dtype=form.dtype))
        if span.stop == 0:
            return cls.of(form, torch.stack(list(tensors)))
        if span.stop - span.start > 1:
            tensors = [tensor.flatten(span.start, span.stop - 1) for tensor in tensors]
        return cls.of(form, torch.cat(list(tensors), span.start))

    def owners(self) -> Counts:
        """The graph of each entry."""
        return rows_of_entries(self.offsets.numpy())

    def places(self) -> dict[int, Counts]:
        """For each axis of the span, where each entry lies along it in its own graph."""
        owner, span = self.owners(), self.form.span
        rest, places = places_in_rows(self.form.cells), {}
        for axis in reversed(range(span.start, span.stop)):
            rest, places[axis] = np.divmod(rest, self.form.shapes[owner, axis])
        return places

    def keep(self, kept: Mapping[int, NDArray[np.bool_]]) -> Self:
        """Drop entries. For some axes, `kept` has a flag for each position in each graph."""
        owner, places, shapes = self.owners(), self.places(), self.form.shapes.copy()
        stays = np.ones(len(owner), bool)
        for axis, flags in kept.items():
            starts = offsets_of(self.form.shapes[:, axis])
            stays &= flags[starts[owner] + places[axis]]
            shapes[:, axis] = np.diff(offsets_of(flags)[starts])
        index: Any = (*[slice(None)] * self.form.span.start, torch.from_numpy(stays))
        return self.of(self.form._replace(shapes=shapes), self.values[index])
