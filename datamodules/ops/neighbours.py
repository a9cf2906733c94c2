"""What the back ends take and give when they sample neighbourhoods.

A graph is a ragged table for each edge type, whose row v lists the edges that lead to node v. Each
hop expands the nodes that the hop before found, its *frontier*. A node is expanded only once, and
draw k of node v has the counter `v << DRAW_BITS | k`, whichever batch or hop it is in.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .movable import Movable
from .offsets import offsets_of, rows_of_entries
from .spec import derive_key

ALL = -1  # the fan-out that takes every neighbour
DRAW_BITS = 20
MAX_FANOUT = 1 << DRAW_BITS


@dataclass(frozen=True)
class InEdges(Movable):
    """The edges of one type, grouped by the node that they lead to.

    Attributes:
        source_type, target_type: The numbers of the node types at the two ends.
        offsets: int64 [targets + 1]; node v has `entries[offsets[v]:offsets[v + 1]]`.
        entries: int32 [n, 2], each edge's source node and its id. They are interleaved, so that
            a draw costs one cache miss.
        longest: The most edges that lead to one node.
        times: int64 [n], from when on each edge can be drawn. They ascend within a row.
        weights: int64 [n + 1], the total weight of the entries before each. None of them is 0.
        links: int32, for each edge id the training link that the edge would give away, or -1.
    """

    source_type: int
    target_type: int
    num_sources: int
    offsets: Tensor
    entries: Tensor
    longest: int
    times: Tensor | None = None
    weights: Tensor | None = None
    links: Tensor | None = None

    @classmethod
    def of(
        cls,
        types: tuple[int, int],
        sizes: tuple[int, int],
        edges: Sequence[NDArray[Any]],
        times: NDArray[np.int64] | None = None,
        weights: NDArray[Any] | None = None,
        links: NDArray[Any] | None = None,
    ) -> Self:
        """Group `edges`, which are the sources, targets and ids [n]. Weights must be above 0.

        `types` and `sizes` are those of the source's node type, and then of the target's.
        """
        source, target, ids = edges
        by_time = None if times is None else np.argsort(times, kind="stable")
        # Sorting the numbers themselves is several times faster than a stable argsort.
        cells = (target if by_time is None else target[by_time]).astype(np.int64) << 32
        cells |= np.arange(len(cells))
        cells.sort()
        cells &= 0xFFFFFFFF
        order = cells if by_time is None else by_time[cells]
        entries = np.empty((len(order), 2), np.int32)
        entries[:, 0], entries[:, 1] = source[order], ids[order]
        offsets = offsets_of(lengths := np.bincount(target, minlength=sizes[1]))
        optional = (
            None if times is None else times[order],
            None if weights is None else _cumulative(weights[order], offsets),
            None if links is None else links.astype(np.int32),
        )
        return cls(
            *types,
            sizes[0],
            torch.from_numpy(offsets),
            torch.from_numpy(entries),
            int(lengths.max(initial=0)),
            *(None if array is None else torch.from_numpy(array) for array in optional),
        )

    def __len__(self) -> int:
        return len(self.entries)

    def width(self, fanout: int, replace: bool) -> int:
        """The most edges that one node can draw."""
        if fanout == ALL or self.longest == 0:
            return self.longest
        return fanout if replace else min(fanout, self.longest)


class Sampling(NamedTuple):
    """How to sample.

    Attributes:
        fanouts: For each edge type, the neighbours to draw in each hop, or ALL.
        disjoint: Whether each seed has a subgraph of its own. Seeds with times must.
        most_edges: A batch that would draw more raises `TooManyEdges`, before it is allocated.
        spare_lanes: How many lanes a device may set aside for a hop, rather than wait for a count.
    """

    num_types: int
    fanouts: Sequence[Sequence[int]]
    replace: bool
    disjoint: bool
    key: int
    most_edges: int
    spare_lanes: int

    def hides_in(self, hop: int) -> bool:
        """Both ends of a link are seeds, so only disjoint subgraphs meet it after the first hop."""
        return hop == 0 or self.disjoint

    def key_of(self, edge_type: int) -> int:
        return derive_key(self.key, "edge type", edge_type)


class Seeds(NamedTuple):
    """The int64 [n] seeds of consecutive batches, which have `sizes` of them. They may repeat.

    Attributes:
        types: The number of each one's node type, or one number for all of them.
        times: No edge that is later than this is drawn for the seed.
        links: The links whose edges must not be drawn in the seed's batch.
    """

    nodes: Tensor
    sizes: list[int]
    types: Tensor | int = 0
    times: Tensor | None = None
    links: Tensor | None = None

    def batches(self, first: int, stop: int) -> "Seeds":
        """The seeds of some of the batches."""
        part = slice(sum(self.sizes[:first]), sum(self.sizes[:stop]))
        nodes, _, *rest = (field[part] if isinstance(field, Tensor) else field for field in self)
        return Seeds(nodes, self.sizes[first:stop], *rest)  # type: ignore[arg-type]


class Neighbourhood(NamedTuple):
    """One batch. The lists have an entry for each node type, or for each edge type.

    Attributes:
        nodes: int64, the seeds and then each hop's new nodes, in the order in which they were met.
        owners: int64, the number of each node's seed, if subgraphs are disjoint.
        edge_index: int64 [2, edges], as positions in `nodes`, hop after hop.
        node_counts: The seeds, and the nodes that each hop added.
        places: int64 [seeds], each seed's position among the nodes of its type.
    """

    nodes: list[Tensor]
    owners: list[Tensor] | None
    edge_index: list[Tensor]
    edge_ids: list[Tensor]
    node_counts: list[list[int]]
    edge_counts: list[list[int]]
    places: Tensor


class TooManyEdges(Exception):
    """Its argument is the number of edges that a batch would have, at least."""


def _cumulative(weights: NDArray[Any], offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """Sum the weights as integers, so that every back end finds the same edge for a point."""
    if len(weights) == 0:
        return np.zeros(1, np.int64)
    row, filled = rows_of_entries(offsets), np.flatnonzero(np.diff(offsets))
    largest = np.ones(len(offsets) - 1)
    largest[filled] = np.maximum.reduceat(weights, offsets[filled])
    shares = weights / largest[row]
    shares /= np.bincount(row, shares)[row]
    # Every row gets the same total. No weight becomes 0, however small it is.
    return offsets_of(np.maximum(shares * 2.0 ** (62 - len(offsets).bit_length()), 1).astype(int))
