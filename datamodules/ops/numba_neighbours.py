"""Samples neighbourhoods on the CPU, a batch at a time, so that each is in cache for its step."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from . import neighbour_kernels as kernels
from . import recycling
from .jit import Array
from .neighbours import ALL, InEdges, Neighbourhood, Sampling, Seeds, TooManyEdges
from .offsets import offsets_of
from .take import take_rows
from .threads import run_in_parts

# Up to this many nodes for each one that a batch meets, a bit and a slot for every node of the
# graph cost less than the collisions of a hash table do.
_DIRECT_SLOTS = 32
_HASHED_SLOTS = 3  # for each node, at least
_STREAMED_BYTES = 1 << 24  # a result of this size would not stay in the cache anyway
_NOTHING, _NO_TIMES = np.empty(0, np.uint64), np.empty(0, np.int64)


def neighbourhoods(
    graph: Sequence[InEdges], sampling: Sampling, seeds: Seeds
) -> Iterator[Neighbourhood]:
    keys = [sampling.key_of(at) for at in range(len(graph))]
    bounds = offsets_of(seeds.sizes).tolist()
    for part in map(slice, bounds, bounds[1:]):
        yield _Batch(sampling, seeds, part).sample(graph, keys)


def gather_rows(values: Tensor, rows: Tensor) -> Tensor:
    row_bytes = values[:1].nbytes
    if not values.is_contiguous() or values.requires_grad or row_bytes % 4 or not row_bytes:
        return take_rows(values, rows)
    words = values.view(-1).view(torch.uint8).numpy().view(np.uint32)
    out, index = recycling.empty((len(rows), row_bytes // 4), np.uint32), _unsigned(rows)

    streams = out.nbytes >= _STREAMED_BYTES and (row_bytes | out.ctypes.data) % 16 == 0

    def task(part: slice) -> None:
        kernels.take_rows(words, out.shape[1], index[part], out[part].reshape(-1), streams)

    run_in_parts(task, len(rows), 1 + row_bytes // 64)
    if len(rows) == 0:
        return values.new_empty(0, *values.shape[1:])
    return torch.from_numpy(out.view(np.uint8)).view(values.dtype).view(-1, *values.shape[1:])


class _Nodes:
    """The nodes of one type that a batch has met, and if subgraphs are disjoint, their seeds."""

    def __init__(self) -> None:
        self.nodes = self.owners = _NOTHING
        self.stops = [0]  # where the seeds, and each hop's nodes, end

    def number(self, met: Array, met_by: Array, num_nodes: int = 2**62) -> None:
        """Replace the nodes `met` by their positions, in place."""
        if len(met) == 0:
            return
        count = len(self.nodes)
        nodes, owners = (_empty(count + len(own)) for own in (met, met_by))
        nodes[:count], owners[: len(self.owners)] = self.nodes, self.owners
        if len(met_by) == 0 and num_nodes <= _DIRECT_SLOTS * len(nodes):
            table = recycling.empty((num_nodes + 1,), np.uint32)
            count = kernels.number_directly(table, nodes, count, met, _empty(len(met)))
        else:
            bits = (_HASHED_SLOTS * len(nodes)).bit_length()
            (table := recycling.empty((1 << bits,), np.uint32)).fill(0)
            count = kernels.number_by_hash(table, 64 - bits, nodes, owners, count, met, met_by)
        self.nodes, self.owners = nodes[:count], owners[: count if len(met_by) else 0]


class _Batch:
    def __init__(self, sampling: Sampling, seeds: Seeds, part: slice) -> None:
        self._sampling, self._num_edges = sampling, 0
        self._times = _NO_TIMES if seeds.times is None else seeds.times.numpy()[part]
        self._links = None if seeds.links is None else seeds.links.numpy()[part]
        self._places = places = _unsigned(seeds.nodes)[part].copy()
        self._types = [_Nodes() for _ in range(sampling.num_types)]
        types = seeds.types.numpy()[part] if isinstance(seeds.types, Tensor) else seeds.types
        for at, nodes in enumerate(self._types):
            own = np.flatnonzero(np.broadcast_to(types == at, len(places)))
            nodes.number(met := places[own], own.view(np.uint64) if sampling.disjoint else _NOTHING)
            places[own] = met
            nodes.stops.append(len(nodes.nodes))

    def sample(self, graph: Sequence[InEdges], keys: list[int]) -> Neighbourhood:
        drawn = [np.empty((3, 0), np.uint64) for _ in graph]
        stops: list[list[int]] = [[0] for _ in graph]
        for hop, fanouts in enumerate(zip(*self._sampling.fanouts, strict=True)):
            for at, (edges, fanout) in enumerate(zip(graph, fanouts, strict=True)):
                drawn[at] = self._expand(edges, hop, fanout, keys[at], drawn[at])
                stops[at].append(drawn[at].shape[1])
            for nodes in self._types:
                nodes.stops.append(len(nodes.nodes))
        return Neighbourhood(
            [_signed(own.nodes) for own in self._types],
            [_signed(own.owners) for own in self._types] if self._sampling.disjoint else None,
            [_signed(rows[:2]) for rows in drawn],
            [_signed(rows[2]) for rows in drawn],
            [np.diff(own.stops).tolist() for own in self._types],
            [np.diff(own).tolist() for own in stops],
            _signed(self._places),
        )

    def _expand(self, edges: InEdges, hop: int, fanout: int, key: int, earlier: Array) -> Array:
        """Add a hop to `earlier` [3, n]: the positions of the edges' two ends, and their ids."""
        targets, replace = self._types[edges.target_type], self._sampling.replace and fanout != ALL
        first, stop = targets.stops[hop : hop + 2]
        nodes, times, limits = targets.nodes[first:stop], _NO_TIMES, _NO_TIMES
        if edges.times is not None and len(self._times):
            times, limits = edges.times.numpy(), self._times[targets.owners[first:stop]]
        starts, available, bounds = _empty(3, len(nodes) + 1)
        offsets = _unsigned(edges.offsets)
        kernels.spans(offsets, times, nodes, limits, fanout, replace, starts, available, bounds)
        self._num_edges += (count := int(bounds[-1]))
        if self._num_edges > self._sampling.most_edges:
            raise TooManyEdges(self._num_edges)

        drawn = _empty(3, (known := earlier.shape[1]) + count)
        drawn[:, :known] = earlier
        entries = edges.entries.numpy().view(np.uint64).reshape(-1)
        weights = _NOTHING if edges.weights is None else _unsigned(edges.weights)
        how = key, max(0, min(fanout, edges.width(fanout, replace))), replace, entries, weights

        def pick(part: slice) -> None:
            rows = nodes[part], starts[part], available[part], bounds[part.start :]
            kernels.pick(*how, *rows, first + part.start, *drawn[:, known:])

        run_in_parts(pick, len(nodes), count // max(1, len(nodes)))
        if edges.links is not None and self._links is not None and self._sampling.hides_in(hop):
            drawn = drawn.compress(~np.isin(edges.links.numpy()[drawn[2]], self._links), 1)
        met_by = targets.owners[drawn[1, known:]] if self._sampling.disjoint else _NOTHING
        self._types[edges.source_type].number(drawn[0, known:], met_by, edges.num_sources)
        return drawn


def _empty(*shape: int) -> Array:
    return recycling.empty(shape, np.uint64)


def _unsigned(numbers: Tensor) -> Array:
    return numbers.contiguous().numpy().view(np.uint64)


def _signed(numbers: Array) -> Tensor:
    return torch.from_numpy(numbers.view(np.int64))
