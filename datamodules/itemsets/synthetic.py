"""Synthetic points to classify, so that a first run needs no download."""

import numpy as np

from .tables import ItemSet

_POINTS, _FEATURES, _CLASSES, _CLUSTERS_PER_CLASS = 6000, 8, 4, 3


def synthetic_points() -> ItemSet:
    """Generate labelled points, which are the same on every call.

    Each class consists of a few Gaussian clusters, so a linear model cannot separate them well.
    """
    random = np.random.RandomState(0)
    centres = 1.5 * random.normal(size=(_CLASSES * _CLUSTERS_PER_CLASS, _FEATURES))
    cluster = random.randint(len(centres), size=_POINTS, dtype=np.int64)
    features = centres[cluster] + random.normal(size=(_POINTS, _FEATURES))
    return ItemSet((features.astype(np.float32), cluster % _CLASSES), ("features", "labels"))
