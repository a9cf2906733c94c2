"""A serial CPU kernel that finds the k-core of a bipartite graph, in time linear in its edges."""

import numpy as np

from .jit import Array, kernel


@kernel
def in_core(left: Array, right: Array, least_left: int, least_right: int) -> Array:
    """Mark the edges (left, right) that remain once no node has fewer edges than its side needs.

    A node goes on a stack when it falls short. Taking it off removes its edges, which may put its
    neighbours on the stack (Batagelj and Zaversnik 2003). The right nodes are numbered last.
    """
    first_right = left.max() + 1
    degrees = np.concatenate((np.bincount(left), np.bincount(right)))
    stops = np.cumsum(degrees)
    starts, neighbours = stops.copy(), np.empty(2 * len(left), np.uint32)
    for edge in range(len(left)):
        one, other = np.int64(left[edge]), first_right + right[edge]
        starts[one] -= 1
        starts[other] -= 1
        neighbours[starts[one]], neighbours[starts[other]] = other, one

    spare = degrees  # how many edges each node can lose and still stay
    spare[:first_right] -= least_left
    spare[first_right:] -= least_right
    stack, height = np.empty(len(spare), np.int64), 0
    for node in range(len(spare)):
        stack[height] = node
        height += spare[node] < 0
    while height:
        height -= 1
        node = stack[height]
        for neighbour in neighbours[starts[node] : stops[node]]:
            spare[neighbour] -= 1
            if spare[neighbour] == -1:
                stack[height] = neighbour
                height += 1

    stays = np.empty(len(left), np.bool_)
    for edge in range(len(left)):
        stays[edge] = min(spare[left[edge]], spare[first_right + right[edge]]) >= 0
    return stays
