"""Sends a loaded DataModule to a new process, as `ddp_spawn` does, without damaging it.

When multiprocessing pickles a tensor, torch moves it into shared memory and frees the old memory.
Our tables hold NumPy views of their tensors, and those views would go on reading the freed memory,
both in the sender and in the copy that is sent. So we send the data as plain bytes instead.
"""

import io
import pickle
from typing import Any

from lightning.pytorch import LightningDataModule
from torch import nn


def reduce_by_value(datamodule: Any) -> Any:
    """Tell multiprocessing's pickler to copy the state of a DataModule that has loaded its data."""
    parts = datamodule.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    return (*parts[:2], _ByValue(parts[2]), *parts[3:]) if datamodule._is_loaded else parts


class _ByValue:
    """Wraps `state` so that it travels as plain bytes, and is unpickled as `state` itself."""

    def __init__(self, state: Any) -> None:
        self._state = state

    def __reduce__(self) -> tuple[Any, ...]:
        pickler = _StatePickler(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        pickler.shared_objects = []
        pickler.dump(self._state)
        return _unpickle_state, (stream.getvalue(), pickler.shared_objects)


class _StatePickler(pickle.Pickler):
    """Pickles everything but models and DataModules, which it leaves to the outer pickler."""

    shared_objects: list[Any]

    def persistent_id(self, obj: Any) -> int | None:
        # A subclass may refer to the model. In the new process, that reference must lead to the
        # model that is being trained, and not to a second copy of it.
        if not isinstance(obj, nn.Module | LightningDataModule):
            return None
        self.shared_objects.append(obj)
        return len(self.shared_objects) - 1


class _StateUnpickler(pickle.Unpickler):
    shared_objects: list[Any]

    def persistent_load(self, pid: int) -> Any:
        return self.shared_objects[pid]


def _unpickle_state(data: bytes, shared_objects: list[Any]) -> Any:
    unpickler = _StateUnpickler(io.BytesIO(data))
    unpickler.shared_objects = shared_objects
    return unpickler.load()
