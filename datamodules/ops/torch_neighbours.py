"""Samples the neighbourhoods of a whole chunk of batches at once, on any device.

The host does not know how many edges a hop will draw. So it sets aside a *lane* for each edge that
the hop could draw, and the lanes that stay unused hold the node -1. It waits for the device once,
at the end, for the sizes of all the batches. Only a hop with no useful bound waits for its count.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from . import spec
from .neighbours import ALL, DRAW_BITS, InEdges, Neighbourhood, Sampling, Seeds, TooManyEdges
from .runs import upload
from .take import take_rows
from .torch_random import random_bits, scale, uniform

gather_rows = take_rows


class Rows(NamedTuple):
    """For each node [n] of a frontier: where its row starts, and how much of it can be drawn."""

    nodes: Tensor
    starts: Tensor
    available: Tensor


class Pickers(NamedTuple):
    """The two kinds of draw, for which the Triton back end has kernels."""

    # (rows, each lane's row, each lane's k, key, width, replace) -> each lane's place in its row
    uniformly: Callable[[Rows, Tensor, Tensor, int, int, bool], Tensor]
    # (rows, weights, key, width, replace) -> [width, n] places in the rows
    by_weight: Callable[[Rows, Tensor, int, int, bool], Tensor]


def pick_uniformly(
    rows: Rows, row: Tensor, k: Tensor, key: int, width: int, replace: bool
) -> Tensor:
    """Without replacement, draw k picks among what the earlier ones left: a Lehmer code."""
    left = rows.available[row] if replace else (rows.available[row] - k).clamp_(min=0)
    codes = uniform(key, (rows.nodes[row] << DRAW_BITS) + k, spec.GUESSES, left)
    if replace:
        return codes
    ranks, first = codes.clone(), torch.arange(len(k), device=k.device) - k
    for earlier in reversed(range(width - 1)):
        ranks += (earlier < k) & (ranks >= codes[(first + earlier).clamp_(max=len(k) - 1)])
    return ranks


def pick_by_weight(rows: Rows, weights: Tensor, key: int, width: int, replace: bool) -> Tensor:
    """Each draw picks a point of the row's total weight. Without replacement, it cuts its edge out.

    A later point is then moved past the cuts, the latest first, to its place in the whole row.
    """
    before = weights[rows.starts]
    left = weights[rows.starts + rows.available] - before
    picked: list[Tensor] = []
    cuts: list[tuple[Tensor, Tensor]] = []
    for k in range(width):
        counters = (rows.nodes << DRAW_BITS) + k
        point = drawn = scale(random_bits(key, counters * spec.STREAMS + spec.GUESSES), left)
        for start, length in reversed(cuts):
            point = point + length * (point >= start)
        point = point + before
        entry = (torch.searchsorted(weights, point, right=True) - 1).clamp_(0, len(weights) - 2)
        picked.append(entry - rows.starts)
        if not replace:
            cuts.append((drawn - (point - weights[entry]), weights[entry + 1] - weights[entry]))
            left = (left - cuts[-1][1]).clamp_(min=0)
    return torch.stack(picked)


_IN_TORCH = Pickers(pick_uniformly, pick_by_weight)


def neighbourhoods(
    graph: Sequence[InEdges], sampling: Sampling, seeds: Seeds, pickers: Pickers = _IN_TORCH
) -> Iterator[Neighbourhood]:
    try:
        batches = _Chunk(sampling, seeds, pickers).sample(graph)
    except TooManyEdges:  # the limit is for one batch
        if (count := len(seeds.sizes)) == 1:
            raise
    else:
        yield from batches
        return
    for first, stop in ((0, count // 2), (count // 2, count)):
        yield from neighbourhoods(graph, sampling, seeds.batches(first, stop), pickers)


class _Lanes:
    """Each time that a node of one type was met: as a seed, or as the source of a drawn edge.

    Attributes:
        scopes: Within what a node is distinct: its batch, or in disjoint subgraphs its seed.
        firsts: The first lane that has the same node and scope.
        stops: Where the lanes of the seeds, and those of each hop, end.
    """

    def __init__(self, device: torch.device) -> None:
        self.nodes = self.scopes = self.firsts = torch.empty(0, dtype=torch.int64, device=device)
        self.stops = [0]

    def add(self, nodes: Tensor, scopes: Tensor) -> None:
        self.nodes, self.scopes = torch.cat([self.nodes, nodes]), torch.cat([self.scopes, scopes])

    def end_hop(self) -> None:
        cells = self.scopes << 32 | self.nodes
        ascending, order = cells.sort(stable=True)
        firsts = order[torch.searchsorted(ascending, cells[len(self.firsts) :])]
        self.firsts = torch.cat([self.firsts, firsts])
        self.stops.append(len(cells))

    def new_nodes(self, first: int, stop: int) -> Tensor:
        """The nodes of some lanes, with -1 for those that an earlier lane has."""
        lanes = torch.arange(first, stop, device=self.nodes.device)
        return self.nodes[first:stop].where(self.firsts[first:stop] == lanes, -1)


class _Drawn(NamedTuple):
    """One hop's edges of one type. Their ends are lanes, and an unused one has the id -1."""

    sources: Tensor
    targets: Tensor
    ids: Tensor


class _Chunk:
    def __init__(self, sampling: Sampling, seeds: Seeds, pickers: Pickers) -> None:
        self._sampling, self._seeds, self._pickers = sampling, seeds, pickers
        self._device = device = seeds.nodes.device
        self._count = len(seeds.sizes)
        sizes = upload(np.array(seeds.sizes), device)
        self._batch_of_seed = torch.repeat_interleave(sizes, output_size=len(seeds.nodes))
        self._first_seeds = sizes.cumsum(0) - sizes
        self._hidden = None
        if seeds.links is not None:
            self._hidden = (self._batch_of_seed << 32 | seeds.links).sort().values
        self._totals: list[Tensor] = []
        self._num_lanes = 0
        self._types = [_Lanes(device) for _ in range(sampling.num_types)]
        scopes = self._arange(len(seeds.nodes)) if sampling.disjoint else self._batch_of_seed
        for at, lanes in enumerate(self._types):
            if isinstance(seeds.types, Tensor):
                lanes.add(seeds.nodes.where(seeds.types == at, -1), scopes)
            elif seeds.types == at:
                lanes.add(seeds.nodes, scopes)
            lanes.end_hop()

    def sample(self, graph: Sequence[InEdges]) -> Iterator[Neighbourhood]:
        found: list[list[_Drawn]] = [[] for _ in graph]
        for hop, fanouts in enumerate(zip(*self._sampling.fanouts, strict=True)):
            for at, (edges, fanout) in enumerate(zip(graph, fanouts, strict=True)):
                found[at].append(self._expand(edges, hop, fanout, self._sampling.key_of(at)))
            for lanes in self._types:
                lanes.end_hop()
        return self._cut(graph, found)

    def _expand(self, edges: InEdges, hop: int, fanout: int, key: int) -> _Drawn:
        targets, sources = self._types[edges.target_type], self._types[edges.source_type]
        first, stop = targets.stops[hop : hop + 2]
        replace = self._sampling.replace and fanout != ALL
        scopes, width = targets.scopes[first:stop], edges.width(fanout, replace)
        if width * (stop - first) == 0:
            return _Drawn(*[self._arange(0)] * 3)
        rows = self._rows(edges, targets.new_nodes(first, stop), scopes)
        counts = (rows.available > 0) * width if replace else rows.available.clamp(max=width)
        stops = counts.cumsum(0)
        bound = width * (stop - first)
        if not (replace or self._sampling.disjoint):
            bound = min(bound, self._count * len(edges))
        lane = self._arange(self._lanes_for(stops[-1], bound))
        is_used = lane < stops[-1]
        row = torch.searchsorted(stops, lane, right=True).clamp_(max=len(stops) - 1)
        place = k = (lane - (stops - counts)[row]) * is_used
        if len(lane) and (replace or width < edges.longest):
            if edges.weights is None:
                place = self._pickers.uniformly(rows, row, k, key, width, replace)
            else:
                place = self._pickers.by_weight(rows, edges.weights, key, width, replace)[k, row]
            place = place if replace else place.where(rows.available[row] > width, k)
        found, scopes = edges.entries[(rows.starts[row] + place) * is_used].long(), scopes[row]
        if edges.links is not None and self._hidden is not None and self._sampling.hides_in(hop):
            cells = self._batch_of(scopes) << 32 | edges.links[found[:, 1]]
            at = torch.searchsorted(self._hidden, cells).clamp_(max=len(self._hidden) - 1)
            is_used &= self._hidden[at] != cells
        nodes, ids = found.where(is_used[:, None], -1).unbind(1)
        drawn = _Drawn(lane + len(sources.nodes), row + first, ids)
        sources.add(nodes, scopes)
        return drawn

    def _rows(self, edges: InEdges, nodes: Tensor, scopes: Tensor) -> Rows:
        is_new, nodes = nodes >= 0, nodes.clamp(min=0)
        starts = edges.offsets[nodes]
        lengths = (edges.offsets[nodes + 1] - starts) * is_new
        if edges.times is None or self._seeds.times is None:
            return Rows(nodes, starts, lengths)
        limits, count = self._seeds.times[scopes], torch.zeros_like(starts)
        for step in reversed(range(edges.longest.bit_length())):
            rank = count + ((1 << step) - 1)
            times = edges.times[(starts + rank).clamp_(max=len(edges) - 1)]
            count += ((rank < lengths) & (times <= limits)) * (1 << step)
        return Rows(nodes, starts, count)

    def _lanes_for(self, total: Tensor, bound: int) -> int:
        """How many lanes to set aside for `total` edges, which are at most `bound`."""
        self._totals.append(total)
        self._num_lanes += bound
        is_safe = self._num_lanes <= self._sampling.most_edges
        if is_safe and bound <= self._sampling.spare_lanes and not total.is_cpu:
            return bound
        totals: list[int] = torch.stack(self._totals).tolist()
        if (exact := sum(totals)) > self._sampling.most_edges:
            raise TooManyEdges(exact)
        self._num_lanes = exact
        return totals[-1]

    def _cut(self, graph: Sequence[InEdges], found: list[list[_Drawn]]) -> Iterator[Neighbourhood]:
        """Bring each batch's nodes and edges together, and leave the unused lanes out."""
        hops, disjoint = len(found[0]), self._sampling.disjoint
        joined = [_Drawn(*map(torch.cat, zip(*own, strict=True))) for own in found]
        groups = [
            self._grouped(own.scopes, own.new_nodes(0, own.stops[-1]) >= 0, np.diff(own.stops))
            for own in self._types
        ]
        for edges, by_hop, drawn in zip(graph, found, joined, strict=True):
            scopes = self._types[edges.target_type].scopes[drawn.targets]
            per_hop = [0, *(len(one.ids) for one in by_hop)]
            groups.append(self._grouped(scopes, drawn.ids >= 0, per_hop))
        bounds = torch.stack([own for _, own in groups])
        counts = np.diff(bounds.tolist()).reshape(len(groups), self._count, hops + 1)
        sizes: list[list[int]] = counts.sum(2).tolist()

        positions, nodes, owners = [], [], []
        for lanes, (order, own_bounds), own in zip(self._types, groups, sizes, strict=False):
            batch = self._batch_of(lanes.scopes)
            ranks = torch.empty_like(order).scatter_(0, order, self._arange(len(order)))
            positions.append(ranks[lanes.firsts] - own_bounds[batch * (hops + 1)])
            kept = order[: sum(own)]
            nodes.append(lanes.nodes[kept].unsafe_split_with_sizes(own))
            if disjoint:
                seeds = lanes.scopes[kept] - self._first_seeds[batch[kept]]
                owners.append(seeds.unsafe_split_with_sizes(own))
        types, columns = len(self._types), []
        for edges, drawn, (order, _), own in zip(
            graph, joined, groups[types:], sizes[types:], strict=True
        ):
            kept = order[: sum(own)]
            sources = positions[edges.source_type][drawn.sources[kept]]
            targets = positions[edges.target_type][drawn.targets[kept]]
            rows = torch.stack([sources, targets]), drawn.ids[kept]
            columns.append([row.unsafe_split_with_sizes(own, -1) for row in rows])
        places = self._places(positions).unsafe_split_with_sizes(self._seeds.sizes)
        for at in range(self._count):
            yield Neighbourhood(
                [own[at] for own in nodes],
                [own[at] for own in owners] if disjoint else None,
                [ends[at].contiguous() for ends, _ in columns],
                [ids[at] for _, ids in columns],
                counts[:types, at].tolist(),
                counts[types:, at, 1:].tolist(),
                places[at],
            )

    def _grouped(
        self, scopes: Tensor, is_used: Tensor, per_hop: Sequence[int] | np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """Order some lanes by batch and hop, and give the bounds of each batch's hops."""
        hop = torch.cat([scopes.new_full((int(n),), at) for at, n in enumerate(per_hop)])
        groups = self._count * len(per_hop)
        cells = (self._batch_of(scopes) * len(per_hop) + hop).where(is_used, groups)
        ascending, order = cells.sort(stable=True)
        return order, torch.searchsorted(ascending, self._arange(groups + 1))

    def _places(self, positions: list[Tensor]) -> Tensor:
        types, count = self._seeds.types, len(self._seeds.nodes)
        if not isinstance(types, Tensor):
            return positions[types][:count].clone()
        return torch.stack([own[:count] for own in positions]).gather(0, types[None])[0]

    def _batch_of(self, scopes: Tensor) -> Tensor:
        return self._batch_of_seed[scopes] if self._sampling.disjoint else scopes

    def _arange(self, count: int) -> Tensor:
        return torch.arange(count, device=self._device)
