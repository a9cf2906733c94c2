"""Turns packed graphs into dense batches, padding each attribute for a run of batches."""

from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import DataError
from ..limits import Limits
from ..ops import PadBackend
from ..ops.offsets import Counts, offsets_of
from ..ops.packed_rows import PaddedAxis, Selection
from ..ops.runs import INDEX_BYTES, Run, upload
from .attributes import Attributes
from .axes import names_nodes
from .batches import DenseGraphBatch, Origin
from .column_padder import ColumnPadder, GraphRun, Widths, broadcast
from .columns import Column
from .keys import Axis, Key, Store, edges_key, ends, nest
from .settings import DenseOptions
from .tables import PackedGraphs, Schema

# An attribute in each batch of a run: its key, and its values with their masks.
Entry = tuple[Key, Iterable[tuple[Any, Tensor | None]]]
Extra = Callable[[GraphRun], Iterator[Entry]]


class Padder:
    """Makes the batches of one data set on one device.

    Args:
        graphs: The data set, which must be on `device` already.
        whole: The schema of the whole data set, if `graphs` are only a part of it.
    """

    def __init__(
        self,
        graphs: PackedGraphs,
        settings: DenseOptions,
        device: torch.device,
        backend: PadBackend,
        limits: Limits,
        whole: Schema | None = None,
    ) -> None:
        self._graphs, self._settings, self._limits = graphs, settings, limits
        self._schema = schema = graphs.schema
        self._device, self._backend = device, backend
        self._offsets = {
            axis: torch.from_numpy(offsets_of(counts)).to(device)
            for axis, counts in schema.counts.items()
        }
        self._num_nodes = torch.from_numpy(schema.total("node")).to(device)
        self._pads = {
            key: ColumnPadder(key, column, settings, whole or schema, backend)
            for key, column in self._graphs.columns.items()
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
        """Refuse graphs that have an attribute `key`, as batches need that name."""
        if key in self._pads or key in self._graphs.objects:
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
        """Pad the graphs `rows` in batches of `sizes`, as many at once as `chunk_size` allows.

        Args:
            extra: Makes further attributes, such as negative edges.
            extra_cells: About how many cells those have per graph. None means two per edge.
        """
        whole = Selection(Run(np.array(sizes), self._device), rows, upload(rows, self._device))
        widths = self._widths(whole)
        edges = sum(widths[axis] for axis in self._schema.axes_of("edge"))
        extra_bytes = INDEX_BYTES * (2 * edges if extra_cells is None else extra_cells)
        costs = whole.run.sizes * (self._bytes_per_graph(whole, widths) + extra_bytes)
        for batches, part, run in whole.run.parts(costs, chunk_size):
            chosen = Selection(run, rows[part], whole.device_rows[part])
            own_widths = {axis: width[batches] for axis, width in widths.items()}
            yield from self._pad_run(chosen, own_widths, extra)

    def batch(self, rows: Counts) -> DenseGraphBatch:
        """Pad the graphs `rows` as a single batch."""
        run = Run(np.array([len(rows)]), self._device)
        chosen = Selection(run, rows, upload(rows, self._device))
        return next(self._pad_run(chosen, self._widths(chosen), None))

    def _widths(self, chosen: Selection) -> Widths:
        widths = {
            axis: self._settings.width(axis, chosen.run.longest(counts[chosen.rows]))
            for axis, counts in self._schema.counts.items()
        }
        for axis in self._schema.axes_of("edge"):  # Padded edges point at node 0, so it must exist.
            widths |= {end: np.maximum(widths[end], widths[axis] > 0) for end in ends(axis.store)}
        return widths

    def _bytes_per_graph(self, chosen: Selection, widths: Widths) -> Counts:
        """[batches]: about how much memory a run holds for each graph, temporaries included."""
        total = sum(widths.values(), np.zeros_like(chosen.run.sizes))
        # Every back end keeps the masks of the whole run, which take a byte for each cell.
        total *= max(1, self._backend.held_bytes(1, is_gathered=True))
        for key, pad in self._pads.items():
            total += pad.bytes_per_graph(chosen, widths, is_kept=key in self._followed)
        plain_cell = self._backend.held_bytes(torch.float32.itemsize, is_gathered=False)
        mask_cell = self._backend.held_bytes(1, is_gathered=False)
        for key, features in self._adj_keys.items():
            height, width = (widths[end] for end in ends(key.store))
            cell = plain_cell if features is None else features.values[:1].nbytes
            total += height * width * (cell + mask_cell)
        return total

    def _pad_run(
        self, chosen: Selection, widths: Widths, extra: Extra | None
    ) -> Iterator[DenseGraphBatch]:
        axes = {
            axis: PaddedAxis(chosen, counts, self._offsets[axis], widths[axis])
            for axis, counts in self._schema.counts.items()
        }
        axis_masks = {axis: self._backend.row_masks(padded) for axis, padded in axes.items()}
        graphs, all_rows = GraphRun(chosen, widths, axes, axis_masks), chosen.batches
        entries: list[Entry] = [(key, pad(graphs)) for key, pad in self._pads.items()]
        for place, (key, padded) in enumerate(entries[:]):
            if key in self._followed:
                entries[place] = key, (own := list(padded))
                numbers = [_graph_numbers(m, self._followed[key]) for _, m in own if m is not None]
                entries.append((_batch_key(key), numbers))
        entries += [(key, own_masks(axis_masks[axis])) for axis, key in self._mask_keys.items()]
        entries += [(key, self._adj(key.store, by, axes)) for key, by in self._adj_keys.items()]
        for key, values in self._graphs.objects.items():
            entries.append((key, unmasked([[values[r] for r in own.tolist()] for own in all_rows])))
        entries += extra(graphs) if extra else ()

        routes = [key.route for key, _ in entries]
        stores = {key.store for key, _ in entries} - {None} if self._schema.is_hetero else ()
        counts = chosen.run.split(self._num_nodes.index_select(0, chosen.device_rows))
        for rows, num_nodes, *parts in zip(all_rows, counts, *(e for _, e in entries), strict=True):
            attributes = nest(zip(routes, [value for value, _ in parts], strict=True))
            masks = nest((r, m) for r, (_, m) in zip(routes, parts, strict=True) if m is not None)
            for store in stores:
                attributes[store] = Attributes(attributes[store])
                masks[store] = Attributes(masks.get(store, {}))
            origin = Origin(self._schema, rows, self._settings, self._limits)
            yield DenseGraphBatch(num_nodes, attributes, masks, origin)

    def _adjacencies(self) -> Iterator[tuple[Key, Column | None]]:
        """Yield each `adj` to make, and the edge attribute that fills it. A given `adj` stays."""
        name, found = self._settings.adj, False
        for axis in self._schema.axes_of("edge") if name else ():
            key, features = Key(axis.store, ("adj",)), None
            if isinstance(name, str):
                self.check_unused(key)
                features = self._graphs.columns.get(Key(axis.store, (name,)))
                if features is None or features.form.axes[features.form.span] != (axis,):
                    features = None
                elif features.form.span.start == 0:
                    found = True
            if key not in self._pads and not key.is_among(self._settings.excluded):
                yield key, features
        if isinstance(name, str) and not found:
            raise DataError(
                f"adj={name!r} needs an attribute of that name with a row per edge. The graphs "
                f"have {[str(key) for key in self._graphs.columns]}."
            )

    def _adj(
        self, store: Store, features: Column | None, axes: dict[Axis, PaddedAxis]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each batch's adjacency matrices for one edge type, and their mask."""
        edge_index, edges = self._graphs.columns[edges_key(store)].values, axes[Axis("edge", store)]
        sources, targets = (axes[end] for end in ends(store))
        if features is None:
            matrices = self._backend.adjacency(edge_index, edges, sources, targets)
        else:
            matrices = self._backend.weighted_adjacency(
                edge_index, features.values, edges, sources, targets
            )
        for adj, mask in zip(matrices, self._backend.block_masks(sources, targets), strict=True):
            yield adj, mask if adj.ndim == mask.ndim else broadcast(mask, 0, adj)


def unmasked(values: Iterable[Any]) -> Iterator[tuple[Any, None]]:
    return zip(values, repeat(None))


def own_masks(masks: list[Tensor]) -> Iterator[tuple[Tensor, None]]:
    """Masks that are attributes. They are copies, because `mask_dict` is made from the same."""
    flat = [mask.flatten() for mask in masks]
    copies = torch.cat(flat).split([*map(len, flat)])  # one launch for the whole run
    return unmasked(map(Tensor.view_as, copies, masks))


def _batch_key(key: Key) -> Key:
    if isinstance(key.path[-1], str):
        return Key(key.store, (*key.path[:-1], f"{key.path[-1]}_batch"))
    return Key(key.store, (f"{key.path[0]}_batch", *key.path[1:]))


def _graph_numbers(mask: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Make `<key>_batch` and its mask: the graph's number at real entries, and -1 in padding.

    It is [B, length] along the axis on which PyG would join the attribute, or [B] for a scalar.
    """
    if mask.ndim > 1:
        mask = mask.movedim(axis, 1).unsqueeze(-1).flatten(2).any(2)
    numbers = torch.arange(len(mask), device=mask.device).view(-1, *[1] * (mask.ndim - 1))
    return numbers.where(mask, -1), mask
