"""Serial CPU kernels for dense_edges.py."""

import numpy as np
from numba import uint64 as u64

from .draw_kernels import random
from .jit import Array, kernel, step


@kernel
def draw_for_pairs(
    key: int, starts: Array, pairs: Array, node_bits: int, is_unordered: bool, out: Array
) -> None:
    for graph in range(len(out)):
        sources, targets, own = pairs[graph, 0], pairs[graph, 1], out[graph]
        for edge in range(len(own)):
            first, second = sources[edge], targets[edge]
            if is_unordered:
                first, second = min(first, second), max(first, second)
            bits = random(u64(key), u64(starts[graph] + (first << node_bits) + second))
            own[edge] = np.float32(np.int32(bits >> u64(40))) * np.float32(2.0**-24)


@kernel
def clear_cells(pairs: Array, flags: Array, adj: Array) -> None:
    for graph in range(len(flags)):
        for edge, is_marked in enumerate(flags[graph]):
            if is_marked:
                source, target = u64(pairs[graph, 0, edge]), u64(pairs[graph, 1, edge])
                if source >= u64(adj.shape[1]) or target >= u64(adj.shape[2]):
                    raise IndexError("edge_index names a node that adj does not have.")
                adj[graph, source, target] = 0


@kernel
def fill_pairs(flags: Array, fill: int, pairs: Array) -> None:
    for graph in range(len(flags)):
        is_marked = flags[graph]
        for end in range(2):
            nodes = pairs[graph, end]
            for edge in range(len(nodes)):
                nodes[edge] = fill if is_marked[edge] else nodes[edge]


@step
def _list_edges(adj: Array, offsets: Array, targets: Array) -> int:
    """Make one graph's sparse rows, and return the number of nodes up to the last with an edge."""
    count, nodes = u64(0), 0
    for source in range(len(adj)):
        row = adj[source]
        for target in range(len(row)):
            targets[count] = target
            count += u64(row[target] != 0)
        offsets[source + 1] = count
        nodes = source + 1 if count > offsets[source] else nodes
    return nodes


@step
def _take_step(offsets: Array, targets: Array, before: Array, now: Array) -> None:
    """Make each row of `now` the mean of the rows of `before` that its edges lead to."""
    for source in range(len(now)):
        start, stop, total = offsets[source], offsets[source + 1], now[source]
        share = np.float32(1) / np.float32(max(stop - start, u64(1)))
        for lane in range(len(total)):
            total[lane] = 0
        for edge in range(start, stop):
            row = before[targets[edge]]
            for lane in range(len(total)):
                total[lane] += share * row[lane]


@kernel
def walk(adj: Array, lanes: int, out: Array) -> None:
    """Multiply each graph's sparse steps into its dense walks, for `lanes` ends at a time."""
    size, steps = out.shape[1:]
    offsets, targets = np.zeros(size + 1, np.uint64), np.empty(size * size + 1, np.uint32)
    walks = np.empty((2, size, lanes), np.float32)
    for graph in range(len(adj)):
        nodes = _list_edges(adj[graph], offsets, targets)
        for first in range(0, nodes, lanes):
            ends = range(first, min(first + lanes, nodes))
            walks.fill(0)
            for end in ends:
                walks[1, end, end - first] = 1
            for done in range(steps):
                _take_step(offsets, targets, walks[1 - done % 2], walks[done % 2, :nodes])
                for end in ends:
                    out[graph, end, done] = walks[done % 2, end, end - first]
