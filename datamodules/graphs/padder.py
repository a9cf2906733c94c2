"""From PackedGraphs and graph numbers to dense batches: one gather per attribute and run."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import DataError
from ..ops.pad import flatten_rows
from ..ops.runs import INDEX_BYTES, Run, upload
from .axes import names_nodes
from .batches import Attributes, DenseGraphBatch, Origin
from .column_padder import ColumnPadder, Selection, broadcast
from .columns import Column
from .keys import Axis, Counts, Key, Store, edges_key, ends, nest
from .settings import DenseOptions
from .tables import PackedGraphs, Schema

# An attribute in each batch of a run: its key, and its values with their masks.
Entry = tuple[Key, Iterable[tuple[Any, Tensor | None]]]
Extra = Callable[[Selection], Iterator[Entry]]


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
        self._device = device
        self._lengths = {a: torch.from_numpy(c).to(device) for a, c in schema.counts.items()}
        self._num_nodes = torch.from_numpy(schema.total("node")).to(device)
        self._kernels: Any = None
        if compiled:
            from ..ops import pad_kernels  # Numba is slow to import

            self._kernels = pad_kernels
        self._pads = {
            key: ColumnPadder(key, column, settings, whole or schema, self._kernels)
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

    def batches(
        self,
        rows: Counts,
        sizes: list[int],
        chunk_size: int,
        extra: Extra | None = None,
        extra_cells: int | None = 0,
    ) -> Iterator[DenseGraphBatch]:
        """The graphs `rows` in batches of `sizes`, as many at once as `chunk_size` has room for.

        Args:
            extra: Makes more attributes, which have about `extra_cells` for each graph. None stands
                for two for each edge.
        """
        whole = Run(np.array(sizes), self._device)
        everything = self._select(rows, upload(rows, self._device), whole)
        edges = sum(everything.widths[axis] for axis in self._schema.axes_of("edge"))
        more = INDEX_BYTES * (2 * edges if extra_cells is None else extra_cells)
        costs = whole.sizes * (self._bytes_per_graph(everything) + more)
        for batches, part, run in whole.parts(costs, chunk_size):
            widths = {axis: width[batches] for axis, width in everything.widths.items()}
            chosen = Selection(rows[part], everything.device_rows[part], run, widths, {}, {})
            yield from self._pad_run(chosen, extra)

    def batch(self, rows: Counts, device_rows: Tensor) -> DenseGraphBatch:
        run = Run(np.array([len(rows)]), self._device)
        return next(self._pad_run(self._select(rows, device_rows, run), None))

    def _select(self, rows: Counts, device_rows: Tensor, run: Run) -> Selection:
        widths = {
            axis: self._settings.width(axis, run.longest(counts[rows]))
            for axis, counts in self._schema.counts.items()
        }
        for axis in self._schema.axes_of("edge"):  # padded edges point at node 0
            widths |= {end: np.maximum(widths[end], widths[axis] > 0) for end in ends(axis.store)}
        return Selection(rows, device_rows, run, widths, {}, {})

    def _bytes_per_graph(self, chosen: Selection) -> Counts:
        """[batches]: about what padding takes, with its temporaries.

        What the kernels make does not count, as they make it when its batch is asked for.
        """
        total = sum(chosen.widths.values(), np.zeros_like(chosen.run.sizes))
        total *= 1 if self._kernels else INDEX_BYTES
        for key, pad in self._pads.items():
            if key in self._followed or not pad.is_compiled:
                total += pad.bytes_per_graph(chosen)
        for key, features in self._adj_keys.items():
            height, width = (chosen.widths[end] for end in ends(key.store))
            if features is not None:
                total += height * width * features.values[:1].nbytes
            elif not self._kernels:
                total += height * width * torch.float32.itemsize
        return total

    def _pad_run(self, chosen: Selection, extra: Extra | None) -> Iterator[DenseGraphBatch]:
        chosen.masks.update((axis, self._axis_masks(axis, chosen)) for axis in chosen.widths)
        all_rows = chosen.run.per_batch(chosen.rows)
        entries: list[Entry] = [(key, pad(chosen)) for key, pad in self._pads.items()]
        for place, (key, padded) in enumerate(entries[:]):
            if key in self._followed:
                entries[place] = key, (own := list(padded))
                numbers = [_graph_numbers(m, self._followed[key]) for _, m in own if m is not None]
                entries.append((_batch_key(key), numbers))
        entries += [(key, unmasked(chosen.masks[axis])) for axis, key in self._mask_keys.items()]
        entries += [(key, self._adj(key.store, by, chosen)) for key, by in self._adj_keys.items()]
        for key, values in self.graphs.objects.items():
            entries.append((key, unmasked([[values[r] for r in own.tolist()] for own in all_rows])))
        entries += extra(chosen) if extra else ()

        routes = [key.route for key, _ in entries]
        stores = {key.store for key, _ in entries} - {None} if self._schema.is_hetero else ()
        counts = chosen.run.split(self._num_nodes.index_select(0, chosen.device_rows))
        for rows, num_nodes, *parts in zip(all_rows, counts, *(e for _, e in entries), strict=True):
            attributes = nest(zip(routes, [value for value, _ in parts], strict=True))
            masks = nest((r, m) for r, (_, m) in zip(routes, parts, strict=True) if m is not None)
            for store in stores:
                attributes[store] = Attributes(attributes[store])
                masks[store] = Attributes(masks.get(store, {}))
            yield DenseGraphBatch(num_nodes, attributes, masks, Origin(self._schema, rows))

    def _axis_masks(self, axis: Axis, chosen: Selection) -> list[Tensor]:
        widths = chosen.widths[axis]
        if self._kernels:
            lengths = chosen.run.per_batch(self._schema.counts[axis][chosen.rows])
            return list(map(self._kernels.row_mask, lengths, widths.tolist()))
        on_device = self._lengths[axis].index_select(0, chosen.device_rows)
        return list(chosen.run.split(chosen.run.mask(on_device, widths), widths))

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
    ) -> Iterator[tuple[Tensor, Tensor]]:
        edges, sides = self.graphs.columns[edges_key(store)], ends(store)
        widths = [chosen.widths[end].tolist() for end in sides]
        values: Iterable[Tensor]
        if self._kernels and features is None:
            mark = partial(self._kernels.adjacency, edges.values, edges.offsets)
            values = map(mark, chosen.run.per_batch(chosen.rows), *widths)
        else:
            values = self._scatter_edges(store, features, chosen)
        masks: Iterable[Tensor]
        if self._kernels:
            lengths = (chosen.run.per_batch(self._schema.counts[end][chosen.rows]) for end in sides)
            masks = map(self._kernels.block_mask, *lengths, *widths)
        else:  # a launch a batch, as indices for all of a run's N x N cells would cost more
            pairs = zip(*(chosen.masks[end] for end in sides), strict=True)
            masks = (source.unsqueeze(2) & target.unsqueeze(1) for source, target in pairs)
        for adj, mask in zip(values, masks, strict=True):
            yield adj, mask if adj.ndim == mask.ndim else broadcast(mask, 0, adj)

    def _scatter_edges(
        self, store: Store, features: Column | None, chosen: Selection
    ) -> Iterator[Tensor]:
        edges, run = self.graphs.columns[edges_key(store)], chosen.run
        heights, widths = (chosen.widths[end] for end in ends(store))
        areas = (heights * widths).repeat(run.sizes)
        layout = np.stack([areas.cumsum() - areas, widths.repeat(run.sizes)])
        total = int(self._schema.counts[Axis("edge", store)][chosen.rows].sum())
        owner, entry = flatten_rows(edges.offsets, chosen.device_rows, total)
        start, width = (own.index_select(0, owner) for own in upload(layout, run.device))
        source, target = (end.index_select(0, entry) for end in edges.values)
        cell = (source * width).add_(target).add_(start)
        if features is None:
            adj = cell.new_zeros(int(areas.sum()), dtype=torch.float32).index_fill_(0, cell, 1)
        else:
            adj = features.values.new_zeros(int(areas.sum()), *features.values.shape[1:])
            # Unlike index_add_, this sums repeated edges in one order on CUDA too.
            adj.index_put_((cell,), features.values[entry], accumulate=True)
        return run.split(adj, heights, widths)


def unmasked(values: Iterable[Any]) -> Iterator[tuple[Any, None]]:
    return zip(values, repeat(None))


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
