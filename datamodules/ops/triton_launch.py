"""Launches the Triton kernels that work in independent lanes, and sets their number of warps."""

import os
from typing import Any

import torch
from torch import Tensor

from ..errors import DataError

WARPS_VARIABLE = "FRESHBATCH_TRITON_WARPS"
WARP_CHOICES = (1, 2, 4, 8)
# A multiprocessor of an A100 or H100 holds 64 warps but only 32 programs, so two warps are the
# fewest that can fill it. More make each lane wait for a larger group's slowest search.
DEFAULT_WARPS = 2

_THREADS_PER_WARP = 32


def num_warps() -> int:
    """The number of warps in a program. It changes the speed and never a result."""
    given = os.environ.get(WARPS_VARIABLE) or str(DEFAULT_WARPS)
    if given not in map(str, WARP_CHOICES):
        raise DataError(f"{WARPS_VARIABLE} must be one of {WARP_CHOICES}, not {given!r}.")
    return int(given)


def launch(
    kernel: Any, output: Tensor, lanes_per_thread: int, count: int | None = None, **arguments: Any
) -> None:
    """Run `count` lanes on the device of `output`, by default one for each of its elements.

    The kernel gets `count` and `BLOCK` besides `arguments`.
    """
    if count := output.numel() if count is None else count:
        warps = num_warps()
        block = warps * _THREADS_PER_WARP * lanes_per_thread
        # Triton launches on the current device, wherever the tensors are.
        with torch.cuda.device_of(output):
            # There is no product to fuse with a sum, but Triton 3.9 warns unless it is told.
            kernel[(-(-count // block),)](
                count=count, BLOCK=block, num_warps=warps, enable_fp_fusion=False, **arguments
            )
