"""Draws negative edges, exactly and on the device: pairs of different nodes with no edge."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .. import ops
from ..errors import DataError
from ..ops.offsets import Counts, places_in_rows
from ..ops.row_sets import distinct_pairs
from ..ops.runs import upload
from .column_padder import GraphRun, broadcast
from .keys import Axis, Key, Store, ends, store_name
from .padder import Entry, own_masks
from .settings import NegativeCount
from .tables import PackedGraphs

# Each graph has its own range of counters, so that its draws do not depend on its batch.
_DRAWS_PER_GRAPH = 1 << 31


@dataclass(frozen=True)
class NonEdges(ops.Movable):
    """The table that the negatives of one edge type are drawn from.

    Attributes:
        taken: Has a row for each graph, with the pairs that cannot be negatives. A pair's id is
            `source * number of targets + target`.
        sizes: int64 [3, graphs]: how many pairs, target nodes and negatives each graph has.
        num_complete: How many graphs have no pair left to draw.
    """

    store: Store
    taken: ops.Ragged
    sizes: Tensor
    num_complete: int

    @classmethod
    def of_all_types(cls, graphs: PackedGraphs, count: NegativeCount) -> list[Self]:
        lists = graphs.edge_lists()
        if not lists or (count == "edges" and len(lists) > len(graphs.schema.axes_of("edge"))):
            raise DataError("num_negatives needs graphs with edge_index. Add it, or set it to 0.")
        return [cls._of(graphs, store, edges, count) for store, edges in lists.items()]

    @classmethod
    def _of(
        cls, graphs: PackedGraphs, store: Store, edges: tuple[Counts, ...], count: NegativeCount
    ) -> Self:
        counts, (graph, source, target) = graphs.schema.counts, edges
        height, width = (counts[end] for end in ends(store))
        if (height * width).max() > ops.MAX_IDS:
            raise DataError(
                f"Graph {(height * width).argmax()} has over 2**31 pairs of nodes, too many for "
                "dense negatives. Cut it with max_nodes, or use LinkDataModule."
            )
        cell = source * width[graph] + target
        if len(set(ends(store))) == 1:  # A node is never its own negative.
            owner = np.arange(len(graphs)).repeat(height)
            loops = places_in_rows(height) * (width[owner] + 1)
            graph, cell = np.concatenate([graph, owner]), np.concatenate([cell, loops])
        pairs = distinct_pairs(graph, cell)
        taken = ops.Ragged.from_sorted(pairs, (len(graphs), ops.MAX_IDS), indexed=False)
        is_complete = taken.offsets.diff().numpy() == height * width
        wanted = counts[Axis("edge", store)] if count == "edges" else count
        sizes = np.stack([height * width, width.clip(min=1), np.where(is_complete, 0, wanted)])
        return cls(store, taken, torch.from_numpy(sizes), int(is_complete.sum()))

    @property
    def keys(self) -> tuple[Key, Key]:
        return Key(self.store, ("neg_edge_index",)), Key(self.store, ("neg_edge_mask",))

    def draw(
        self, graphs: GraphRun, count: NegativeCount, key: int, fill: int, backend: ops.Backend
    ) -> Iterator[Entry]:
        """Draw `neg_edge_index` [B, 2, K] and its mask. Pairs are independent and can repeat."""
        run = graphs.chosen.run
        widths = np.zeros_like(run.sizes)
        widths += graphs.widths[Axis("edge", self.store)] if count == "edges" else count
        owner, slot = run.cells(widths)
        rows = graphs.chosen.device_rows.index_select(0, owner)
        pairs, targets, wanted = self.sizes.index_select(1, rows)
        key = ops.derive_key(key, store_name(self.store))
        pair = backend.draw_below(self.taken, rows, rows * _DRAWS_PER_GRAPH + slot, key, pairs)
        mask = slot < wanted
        # A graph's sources come first, and then its targets.
        places = torch.arange(0, 2 * len(slot), 2, device=run.device).sub_(slot)
        edges = pair.new_empty(2 * len(slot))
        edges.index_copy_(0, places, (pair // targets).where(mask, fill))
        places += upload(widths.repeat(run.sizes), run.device).index_select(0, owner)
        edges.index_copy_(0, places, (pair % targets).where(mask, fill))
        masks = list(run.split(mask, widths))
        batches = zip(run.split(edges, 2, widths), masks, strict=True)
        yield self.keys[0], ((edge, broadcast(own, 1, edge)) for edge, own in batches)
        yield self.keys[1], own_masks(masks)
