"""Where a DataModule's tables stay: on the training device, or on the host."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

Storage = Literal["auto", "device", "host"]

HOST = torch.device("cpu")
# Draws add an index of about the tables' size, and the model needs the other half.
_MOST_OF_FREE_MEMORY = 0.25


def choose(storage: Storage, device: torch.device, tables: Iterable[Any]) -> tuple[bool, str]:
    """Whether `tables` stay on the host, and why, in words."""
    if storage != "auto":
        return storage == "host", f"storage={storage!r}"
    if (free := free_bytes(device)) is None:
        return False, f"storage='auto': {device} has no memory apart from the host's"
    size = array_bytes(tables)
    return (
        size > _MOST_OF_FREE_MEMORY * free,
        f"storage='auto': they take {size / 1e6:,.1f} MB of {free / 1e6:,.0f} MB free on {device}",
    )


def free_bytes(device: torch.device) -> int | None:
    """With what torch has reserved but does not use, such as an earlier trial's memory."""
    if device.type != "cuda":
        return None
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + spare


def array_bytes(roots: Iterable[Any]) -> int:
    """The size of the arrays and tensors in `roots`, their containers and our own objects."""
    sizes: dict[int, int] = {}  # by address, as a tensor and an array can be one memory
    seen: set[int] = set()
    pending = list(roots)
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, Tensor) and item.layout != torch.strided:
            continue  # a subclass's own, which we do not move
        if isinstance(item, Tensor):
            sizes[item.data_ptr()] = max(item.nbytes, sizes.get(item.data_ptr(), 0))
        elif isinstance(item, np.ndarray):
            sizes[item.ctypes.data] = max(item.nbytes, sizes.get(item.ctypes.data, 0))
        elif isinstance(item, Mapping):
            pending += item.values()
        elif isinstance(item, list | tuple):
            pending += item
        elif type(item).__module__.startswith("freshbatch."):
            pending += getattr(item, "__dict__", {}).values()
    return sum(sizes.values())
