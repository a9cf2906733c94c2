"""A synthetic knowledge graph, so that a first run needs no download."""

import numpy as np

from ..core.edges.blocks import PLAIN, Block

SYNTHETIC_ORIGIN = "synthetic knowledge graph (pass a source to use your own)"
_ENTITIES, _RELATIONS, _DIMENSIONS, _ANSWERS = 400, 6, 3, 4


def synthetic_triples() -> Block:
    """Generate a knowledge graph, which is the same on every call.

    Entities are points on a sphere, and each relation is a rotation of the sphere. The tails of a
    head are the points nearest to where the rotation takes it.
    """
    random = np.random.RandomState(0)
    points = random.normal(size=(_ENTITIES, _DIMENSIONS))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    angle = np.linspace(0.3, 2.0, _RELATIONS)[:, None]
    turned = (points[:, 0] + 1j * points[:, 1]) * np.exp(1j * angle)
    moved = np.stack([turned.real, turned.imag, np.broadcast_to(points[:, 2], turned.shape)], -1)
    tail = np.argsort(-(moved @ points.T), axis=-1, kind="stable")[..., :_ANSWERS]
    relation, head, _ = np.indices(tail.shape)
    return Block(SYNTHETIC_ORIGIN, "train", PLAIN, head.ravel(), tail.ravel(), relation.ravel())
