"""When the models use their Numba kernels, and how tensors are handed to them."""

import importlib
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# A list is kept sorted by insertion, which torch's heap beats when it is longer than this.
LONGEST_LIST = 128


def compiled() -> Any:
    """The kernels, imported on first use: Numba is slow to import, and a GPU needs none."""
    return importlib.import_module(".numba_kernels", __package__)


def on_host(tensor: Tensor) -> bool:
    """Whether values can be read with no wait for a device, and with no tracer to mislead."""
    return tensor.is_cpu and not torch.compiler.is_compiling() and not torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]


def serves(*tensors: Tensor) -> bool:
    """Whether the kernels can take these floating-point tensors."""
    return all(tensor.dtype == torch.float32 and on_host(tensor) for tensor in tensors)


def arrays(*tensors: Tensor) -> list[NDArray[Any]]:
    """Contiguous, so that each kernel is compiled for one layout only."""
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def zeros(rows: int, width: int) -> Tensor:
    """By NumPy: torch would wake its other threads, which then spin through the serial kernels."""
    return torch.from_numpy(np.zeros((rows, width), np.float32))
