"""Copies a trained model's weights into one that has more ids."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from freshbatch.errors import DataError

# For one axis, such as the items: the new row of each old one, and the new number of rows.
GrownAxis = tuple[NDArray[np.int64], int]


def copy_weights(old: Mapping[str, Tensor], model: nn.Module, axes: Sequence[GrownAxis]) -> None:
    """Load `old` into `model`. The rows of new ids stay as they are.

    A dimension is recognised as one of `axes` by its old and its new size. So this works for a
    user's own model too, with nothing to declare.
    """
    state = model.state_dict()
    if missing := [name for name in state if name not in old]:
        raise DataError(
            f"The weights to start from have no {missing[0]}. Use the model and options of their "
            "run."
        )
    loaded = {}
    for name, fresh in state.items():
        loaded[name] = old[name]
        if isinstance(fresh, Tensor) and fresh.shape != old[name].shape:
            loaded[name] = _grown(name, old[name], fresh, axes)
    if unused := [name for name in old if name not in state and "_extra_state" not in name]:
        raise DataError(
            f"The weights to start from have {unused[0]}, which this model lacks. Use the model "
            "and options of their run."
        )
    model.load_state_dict(loaded)


def _grown(name: str, old: Tensor, fresh: Tensor, axes: Sequence[GrownAxis]) -> Tensor:
    places = []
    for before, after in zip(old.shape, fresh.shape, strict=False):
        fitting = [rows for rows, size in axes if (len(rows), size) == (before, after)]
        fitting = [np.arange(before)] if before == after else fitting
        is_clear = fitting and all(np.array_equal(rows, fitting[0]) for rows in fitting)
        if not is_clear or old.ndim != fresh.ndim:
            raise DataError(
                f"{name} was {list(old.shape)} and is now {list(fresh.shape)}, which new ids do "
                "not explain. Build the model with the DataModule's sizes and the earlier options."
            )
        places.append(fitting[0])
    grown = fresh.to("cpu", copy=True)
    grown[tuple(map(torch.from_numpy, np.ix_(*places)))] = old.to(grown)
    return grown
