"""Gives access to the models' Numba kernels, and allocates the tensors that they fill."""

import importlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Up to this many weights, more threads would save little time and then spin until the next step.
SERIAL_WEIGHTS = 1 << 20


def compiled(module: str = "numba_kernels") -> Any:
    """Import the kernels on first use. Numba is slow to import, and a GPU does not need it."""
    return importlib.import_module(f".{module}", __package__)


def zeros(rows: int, width: int) -> Tensor:
    """A small table comes from NumPy. torch would wake its threads, which then spin for nothing."""
    if rows * width > SERIAL_WEIGHTS:
        return torch.zeros(rows, width, dtype=torch.float32, device="cpu")
    return torch.from_numpy(np.zeros((rows, width), np.float32))
