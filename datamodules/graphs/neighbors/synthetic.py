"""A synthetic graph, so that a first run needs no download."""

from typing import Any

import numpy as np

SYNTHETIC_ORIGIN = "a synthetic graph"
_CLASSES, _FEATURES, _EDGES_PER_NODE = 5, 16, 4
_SIGNAL = 0.4  # so weak that a node's own features tell its class only about half of the time
_WITHIN_GROUP, _GROUP_SIZE = 0.7, 20


def synthetic_graph(num_nodes: int = 2000, seed: int = 0) -> dict[str, Any]:
    """An undirected graph whose edges mostly stay within small groups, each of one class."""
    random = np.random.default_rng(seed)
    group = np.arange(num_nodes) // _GROUP_SIZE
    y = group % _CLASSES
    centres = _SIGNAL * random.normal(size=(_CLASSES, _FEATURES))
    x = centres[y] + random.normal(size=(num_nodes, _FEATURES))
    source = np.arange(num_nodes).repeat(_EDGES_PER_NODE)
    near = (
        group[source] * _GROUP_SIZE + random.integers(_GROUP_SIZE, size=len(source))
    ) % num_nodes
    anywhere = random.integers(num_nodes, size=len(source))
    target = np.where(random.random(len(source)) < _WITHIN_GROUP, near, anywhere)
    pairs = np.stack([source, target])[:, source != target]
    edge_index = np.unique(np.concatenate([pairs, pairs[::-1]], 1), axis=1)
    return {"x": x.astype(np.float32), "y": y, "edge_index": edge_index}
