"""Small synthetic stand-ins for one large graph."""

import numpy as np


def weighted_graph(nodes=50, edges=400, seed=0):
    """A directed graph with repeated edges and self-loops, and every kind of attribute."""
    random = np.random.default_rng(seed)
    return {
        "edge_index": random.integers(nodes, size=(2, edges)),
        "x": random.normal(size=(nodes, 5)).astype(np.float32),
        "y": np.arange(nodes) % 3,
        "time": random.integers(20, size=nodes),
        "edge_weight": random.uniform(0.1, 2, edges).astype(np.float32),
        "edge_time": random.normal(size=edges).astype(np.float32),
    }


def typed_graph(seed=0):
    """Papers with features, and authors and subjects with none."""
    random = np.random.default_rng(seed)
    return {
        "paper_x": random.normal(size=(40, 5)).astype(np.float32),
        "paper_y": np.arange(40) % 3,
        "paper_author": np.stack([np.arange(120) % 40, random.permutation(120) % 30]),
        "paper_subject": np.stack([np.arange(40), np.arange(40) % 4]),
    }


def pairs_of(ends):
    return set(map(tuple, np.asarray(ends).T.tolist()))


def messages_of(batch):
    """The batch's edges as pairs of the graph's own indices."""
    return pairs_of(batch.n_id[batch.edge_index])
