"""Decides whether a Numba kernel can read some tensors, and hands them to it as arrays."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from numpy.typing import NDArray
from torch import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


def uncompiled(function: _Function) -> _Function:
    """Keep `torch.compile` out of `function`. It cannot trace kernels, and would unroll tiles."""
    return cast(_Function, torch.compiler.disable(function))


def is_readable(tensor: Tensor) -> bool:
    """Whether Python can read the values without waiting for a device or misleading a tracer."""
    return tensor.is_cpu and not torch.compiler.is_compiling() and not torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]


def suits_kernels(*tensors: Tensor) -> bool:
    """Whether the kernels can take these floating-point tensors: they need float32 on the CPU."""
    return all(tensor.dtype == torch.float32 and is_readable(tensor) for tensor in tensors)


def arrays(*tensors: Tensor) -> list[NDArray[Any]]:
    """The tensors as contiguous arrays, so that Numba compiles each kernel for one layout only."""
    return [(t.detach() if t.requires_grad else t).contiguous().numpy() for t in tensors]
