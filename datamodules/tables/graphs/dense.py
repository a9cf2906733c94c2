"""From PackedGraphs and graph numbers to a dense batch: one gather per attribute."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from freshbatch.errors import DataError
from freshbatch.ops.pad import Padding, flatten_rows
from freshbatch.tables.graphs.axes import names_nodes
from freshbatch.tables.graphs.batch import Attributes, DenseGraphBatch, Origin
from freshbatch.tables.graphs.columns import Column
from freshbatch.tables.graphs.keys import (
    FIXED,
    RAGGED,
    Axis,
    Counts,
    Key,
    Store,
    edges_key,
    ends,
    nest,
)
from freshbatch.tables.graphs.packed import PackedGraphs, Schema
from freshbatch.tables.graphs.settings import DenseOptions

# An attribute of a batch: its key, its value and its mask.
Entry = tuple[Key, Any, Tensor | None]


class Selection(NamedTuple):
    """One batch's graphs. The host's copy gives all sizes, so nothing waits for the device."""

    rows: Counts
    device_rows: Tensor
    widths: dict[Axis, int]
    masks: dict[Axis, Tensor]
    paddings: dict[Axis, Padding]


class Padder:
    """Makes the batches of one data set on one device.

    Args:
        compiled: Whether to use the CPU kernels, which give the same bits.
        whole: The data set that `graphs` are a part of, if they are.
    """

    def __init__(
        self,
        graphs: PackedGraphs,
        settings: DenseOptions,
        device: torch.device,
        compiled: bool = False,
        whole: Schema | None = None,
    ) -> None:
        self.graphs, self._settings = graphs.to(device), settings
        self._schema = schema = graphs.schema
        self._whole = whole or schema
        self._lengths = {a: torch.from_numpy(c).to(device) for a, c in schema.counts.items()}
        self._num_nodes = torch.from_numpy(schema.total("node")).to(device)
        self._true = torch.ones((), dtype=torch.bool, device=device)
        self._kernels: Any = None
        if compiled:
            from freshbatch.ops import pad_kernels  # Numba is slow to import

            self._kernels = pad_kernels
        self._pads = {
            key: self._column_padder(key, column)
            for key, column in self.graphs.columns.items()
            if not key.is_among(settings.excluded)
        }
        self._followed = {
            key: 1 + (names_nodes(key, schema.forms[key]) and schema.forms[key].span.start == 1)
            for key in self._pads
            if key.is_among(settings.followed)
        }
        self._mask_keys = {axis: Key(axis.store, (f"{axis.kind}_mask",)) for axis in schema.counts}
        self._adj_keys = dict(self._adjacencies())
        for key in (*self._mask_keys.values(), *map(_batch_key, self._followed)):
            self.check_unused(key)

    def check_unused(self, key: Key) -> None:
        if key in self._pads or key in self.graphs.objects:
            raise DataError(
                f"The graphs have an attribute {str(key)!r}, a name that batches use themselves. "
                "Rename it, or add it to exclude_keys."
            )

    def batch(
        self,
        rows: Counts,
        device_rows: Tensor,
        extra: Callable[[Selection], Iterator[Entry]] | None = None,
    ) -> DenseGraphBatch:
        chosen = self._select(rows, device_rows)
        entries: list[Entry] = [(key, *pad(chosen)) for key, pad in self._pads.items()]
        entries += [
            (_batch_key(key), *_graph_numbers(mask, self._followed[key]))
            for key, _, mask in entries
            if key in self._followed and mask is not None
        ]
        entries += [(key, chosen.masks[axis], None) for axis, key in self._mask_keys.items()]
        entries += [(key, *self._adj(key.store, by, chosen)) for key, by in self._adj_keys.items()]
        for key, values in self.graphs.objects.items():
            entries.append((key, [values[row] for row in rows.tolist()], None))
        entries += extra(chosen) if extra else ()
        attributes = nest((key.route, value) for key, value, _ in entries)
        masks = nest((key.route, mask) for key, _, mask in entries if mask is not None)
        if self._schema.is_hetero:
            for store in {key.store for key, _, _ in entries} - {None}:
                attributes[store] = Attributes(attributes[store])
                masks[store] = Attributes(masks.get(store, {}))
        num_nodes = self._num_nodes.index_select(0, device_rows)
        return DenseGraphBatch(num_nodes, attributes, masks, Origin(self._schema, rows))

    def _select(self, rows: Counts, device_rows: Tensor) -> Selection:
        lengths = {axis: counts[rows] for axis, counts in self._schema.counts.items()}
        widths = {a: self._settings.width(a, int(n.max(initial=0))) for a, n in lengths.items()}
        for axis in lengths:
            if axis.kind == "edge" and widths[axis]:  # padded edges point at node 0
                widths |= {end: max(widths[end], 1) for end in ends(axis.store)}
        masks = {}
        for axis, width in widths.items():
            if self._kernels:
                masks[axis] = self._kernels.row_mask(lengths[axis], width)
            else:
                places = torch.arange(width, device=device_rows.device)
                masks[axis] = places < self._lengths[axis][device_rows, None]
        return Selection(rows, device_rows, widths, masks, {})

    def _column_padder(
        self, key: Key, column: Column
    ) -> Callable[[Selection], tuple[Tensor, Tensor]]:
        """All that does not depend on the batch is worked out here, once."""
        form, values = column.form, column.values
        span = form.span
        fill = 0 if key.name in ("adj", "adj_t") else self._settings.fill(values.dtype)
        axes, outer = form.axes[span], span.start

        def stack(chosen: Selection) -> tuple[Tensor, Tensor]:
            padded = values.index_select(0, chosen.device_rows)
            return padded, self._true.expand_as(padded)

        def spread(mask: Tensor, padded: Tensor) -> tuple[Tensor, Tensor]:
            return padded, _broadcast(mask, outer, padded)

        if not axes:
            return stack
        is_shared = len(axes) == 1 and axes[0] != RAGGED
        if is_shared and self._kernels and values.numel() and values.element_size() <= 8:
            copier = self._kernels.RowCopier(values, outer, column.offsets, fill)
            return lambda c: spread(c.masks[axes[0]], copier(c.rows, c.widths[axes[0]]))
        shapes = torch.from_numpy(form.shapes[:, span].copy()).to(values.device)
        cells_first = values.movedim(outer, 0).contiguous() if outer else values

        def gather(chosen: Selection) -> tuple[Tensor, Tensor]:
            rows = chosen.device_rows
            padding = chosen.paddings.get(axes[0]) if is_shared else None
            if padding is None:
                widths = [self._width(key, place, chosen) for place in range(outer, span.stop)]
                padding = Padding.of_blocks(column.offsets[rows], shapes[rows], widths)
                if is_shared:
                    chosen.paddings[axes[0]] = padding
            padded = padding.gather(cells_first, fill)
            if outer:
                moved = tuple(range(1 + len(axes), 1 + span.stop))
                padded = padded.movedim(moved, tuple(range(1, 1 + outer))).contiguous()
            return spread(padding.mask, padded)

        return gather

    def _width(self, key: Key, place: int, chosen: Selection) -> int:
        form = self._schema.forms[key]
        axis = form.axes[place]
        if axis in chosen.widths:
            return chosen.widths[axis]
        if axis == FIXED:
            return int(form.shapes[0, place])
        longest = form.shapes[chosen.rows, place].max(initial=0)
        whole = self._whole.forms.get(key, form)
        if self._settings.is_static and len(whole.axes) == len(form.axes):
            longest = max(longest, whole.shapes[:, place].max())
        return int(longest)

    def _adjacencies(self) -> Iterator[tuple[Key, Column | None]]:
        """Each `adj` to make, with the edge attribute that fills it. A graph's own stays."""
        name, found = self._settings.adj, False
        for axis in self._schema.axes_of("edge") if name else ():
            key, features = Key(axis.store, ("adj",)), None
            if isinstance(name, str):
                self.check_unused(key)
                features = self.graphs.columns.get(Key(axis.store, (name,)))
                if features is None or features.form.axes[features.form.span] != (axis,):
                    features = None
                elif features.form.span.start == 0:
                    found = True
            if key not in self._pads and not key.is_among(self._settings.excluded):
                yield key, features
        if isinstance(name, str) and not found:
            raise DataError(
                f"adj={name!r} needs an attribute of that name with a row per edge. The graphs "
                f"have {[str(key) for key in self.graphs.columns]}."
            )

    def _adj(
        self, store: Store, features: Column | None, chosen: Selection
    ) -> tuple[Tensor, Tensor]:
        edges, (source, target) = self.graphs.columns[edges_key(store)], ends(store)
        size, height, width = len(chosen.rows), chosen.widths[source], chosen.widths[target]
        if self._kernels and features is None:
            adj = self._kernels.adjacency(edges.values, edges.offsets, chosen.rows, height, width)
        else:
            total = int(self._schema.counts[Axis("edge", store)][chosen.rows].sum())
            owner, entry = flatten_rows(edges.offsets, chosen.device_rows, total)
            cell = (owner * height + edges.values[0][entry]) * width + edges.values[1][entry]
            if features is None:
                adj = cell.new_zeros(size * height * width, dtype=torch.float32)
                adj.index_fill_(0, cell, 1)
            else:
                adj = features.values.new_zeros(size * height * width, *features.values.shape[1:])
                # Unlike index_add_, this sums repeated edges in one order on CUDA too.
                adj.index_put_((cell,), features.values[entry], accumulate=True)
            adj = adj.view(size, height, width, *adj.shape[1:])
        if self._kernels:
            lengths = (self._schema.counts[end][chosen.rows] for end in (source, target))
            mask = self._kernels.block_mask(*lengths, height, width)
        else:
            mask = chosen.masks[source][:, :, None] & chosen.masks[target][:, None, :]
        return adj, _broadcast(mask, 0, adj)


def _broadcast(mask: Tensor, outer: int, padded: Tensor) -> Tensor:
    """A view of `mask` [B, *span] with the shape of `padded` [B, *outer, *span, *inner]."""
    rows, *span = mask.stride()
    inner = padded.ndim - mask.ndim - outer
    return mask.as_strided(padded.shape, (rows, *[0] * outer, *span, *[0] * inner))


def _batch_key(key: Key) -> Key:
    if isinstance(key.path[-1], str):
        return Key(key.store, (*key.path[:-1], f"{key.path[-1]}_batch"))
    return Key(key.store, (f"{key.path[0]}_batch", *key.path[1:]))


def _graph_numbers(mask: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """[B, length] along the axis on which PyG would join the attribute; [B] for a number."""
    if mask.ndim > 1:
        mask = mask.movedim(axis, 1).unsqueeze(-1).flatten(2).any(2)
    numbers = torch.arange(len(mask), device=mask.device).view(-1, *[1] * (mask.ndim - 1))
    return numbers.where(mask, -1), mask
