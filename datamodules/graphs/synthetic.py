"""Synthetic graphs, so that a first run needs no download."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_NODE_KINDS = 8
_REWIRED = 0.6  # enough noise that the classes overlap


def synthetic_graphs(count: int = 1000, seed: int = 0) -> list[dict[str, Any]]:
    """Undirected graphs of 10 to 60 nodes, with one-hot `x` that says nothing of the class.

    In class 0 a node links to its predecessors, in class 1 to the first few nodes, and in class 2
    to earlier nodes of its own kind. Most links are then rewired at random.
    """
    random = np.random.default_rng(seed)
    return [_graph(random, number % 3) for number in range(count)]


def _graph(random: np.random.Generator, label: int) -> dict[str, Any]:
    size = int(random.integers(10, 61))
    kinds = random.integers(_NODE_KINDS, size=size)
    node = np.arange(1, size).repeat(2)
    anywhere = random.integers(node)
    partner: NDArray[np.int64]
    if label == 0:
        partner = np.maximum(node - np.tile([1, 2], size - 1), 0)
    elif label == 1:
        partner = random.integers(np.minimum(node, 3))
    else:
        is_alike = (kinds[node, None] == kinds) & (np.arange(size) < node[:, None])
        partner = np.where(is_alike.any(1), (is_alike * random.random(size)).argmax(1), anywhere)
    partner = np.where(random.random(len(node)) < _REWIRED, anywhere, partner)
    cells = np.unique(np.concatenate([node * size + partner, partner * size + node]))
    x = np.eye(_NODE_KINDS, dtype=np.float32)[kinds]
    return {"x": x, "edge_index": np.stack(np.divmod(cells, size)), "y": label}
