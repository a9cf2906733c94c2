"""Synthetic graphs for the tests of links."""

import numpy as np

import freshbatch as fb


def typed_edges():
    random = np.random.default_rng(0)
    edges = {"user:like:item": (12, 30), "item:in:shop": (30, 9), "user:know:user": (12, 12)}
    return fb.ItemSetDict(
        {key: fb.ItemSet(random.integers(0, sizes, (40, 2))) for key, sizes in edges.items()}
    )
