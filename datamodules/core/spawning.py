"""Sends a DataModule that holds data to a new process, as `ddp_spawn` does, and leaves it intact.

torch has multiprocessing move each tensor into shared memory and free the old memory, which the
NumPy views in our tables would go on reading, in the sender and in the copy that is sent.
"""

import io
import pickle
from typing import Any

from lightning.pytorch import LightningDataModule
from torch import nn


def reduce_by_value(datamodule: Any) -> Any:
    """A reducer for multiprocessing's pickler."""
    parts = datamodule.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    return (*parts[:2], _ByValue(parts[2]), *parts[3:]) if datamodule._is_loaded else parts


class _ByValue:
    """Arrives as `state`, having travelled as plain bytes."""

    def __init__(self, state: Any) -> None:
        self._state = state

    def __reduce__(self) -> tuple[Any, ...]:
        packer = _Packer(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        packer.outside = []
        packer.dump(self._state)
        return _unpack, (stream.getvalue(), packer.outside)


class _Packer(pickle.Pickler):
    outside: list[Any]

    def persistent_id(self, obj: Any) -> int | None:
        # A subclass may hold the model, which must arrive as the one that is trained.
        if not isinstance(obj, nn.Module | LightningDataModule):
            return None
        self.outside.append(obj)
        return len(self.outside) - 1


class _Unpacker(pickle.Unpickler):
    outside: list[Any]

    def persistent_load(self, pid: int) -> Any:
        return self.outside[pid]


def _unpack(data: bytes, outside: list[Any]) -> Any:
    unpacker = _Unpacker(io.BytesIO(data))
    unpacker.outside = outside
    return unpacker.load()
