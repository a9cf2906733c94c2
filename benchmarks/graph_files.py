"""Graphs in a file that every environment can read, and quickly."""

from pathlib import Path

import torch
from torch import Tensor

Graph = dict[str, Tensor]

_RAGGED_AXES = {"x": 0, "edge_index": 1, "y": 0}


def save_graphs(graphs: list[Graph], path: Path) -> None:
    columns = {
        name: (torch.cat([g[name] for g in graphs], axis), [g[name].shape[axis] for g in graphs])
        for name, axis in _RAGGED_AXES.items()
    }
    torch.save(columns, path)


def load_graphs(path: Path) -> list[Graph]:
    """Each tensor has memory of its own, as in a list that a user has built."""
    columns = {
        name: [
            part.clone(memory_format=torch.contiguous_format)
            for part in values.split(sizes, _RAGGED_AXES[name])
        ]
        for name, (values, sizes) in torch.load(path).items()
    }
    return [dict(zip(columns, parts, strict=True)) for parts in zip(*columns.values(), strict=True)]
