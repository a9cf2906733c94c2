"""Copies a DataModule, within this process or to a new one, and leaves the original intact."""

import copy
import io
import pickle
from typing import Any, TypeVar, cast

from lightning.pytorch import LightningDataModule
from torch import nn

_Copied = TypeVar("_Copied")


class OwnState:
    """Marks an object that holds changing state of one DataModule, which a copy must not share."""


def shallow_copy(datamodule: _Copied) -> _Copied:
    """A copy that shares the tables, but has its own epoch, mined negatives and device."""
    twin = object.__new__(type(datamodule))
    vars(twin).update(cast(Any, datamodule.__getstate__()))
    twins = {
        id(part): copy.copy(part) for part in vars(twin).values() if isinstance(part, OwnState)
    }
    for owner in (twin, *twins.values()):  # the parts refer to each other too
        vars(owner).update({name: twins.get(id(part), part) for name, part in vars(owner).items()})
    return twin


def reduce_by_value(datamodule: Any) -> Any:
    """Have multiprocessing send a DataModule that holds data, as `ddp_spawn` does, as plain bytes.

    Otherwise torch would move each tensor into shared memory and free the old memory. The NumPy
    views in our tables would go on reading it, in the sender and in the copy that is sent.
    """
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
