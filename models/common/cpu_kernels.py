"""Gives access to the models' Numba kernels, and allocates the tensors that they fill."""

import importlib
from typing import Any

import numpy as np
import torch
from torch import Tensor


def compiled() -> Any:
    """Import the kernels on first use. Numba is slow to import, and a GPU does not need it."""
    return importlib.import_module(".numba_kernels", __package__)


def zeros(rows: int, width: int) -> Tensor:
    """Allocate through NumPy. torch would wake its threads, which spin while the kernels run."""
    return torch.from_numpy(np.zeros((rows, width), np.float32))
