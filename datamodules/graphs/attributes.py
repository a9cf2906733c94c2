"""What dense batches and sampled neighbourhoods share with PyG's `Data` and `HeteroData`."""

from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar, cast

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor

from ..ops import to_device

EdgeType = tuple[str, str, str]
_Member = TypeVar("_Member")


class Attributes(dict[Any, Any]):
    """One type's attributes, as `store["x"]` or `store.x`."""

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(f"This type has no {name!r}, only {list(self)}.")

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def to_dict(self) -> dict[Any, Any]:
        return dict(self)


def unless_given(member: _Member) -> _Member:
    """Have a method or property give way to the data's own attribute of the same name."""
    return cast(_Member, _UnlessGiven(member))


class _UnlessGiven:
    def __init__(self, member: Any) -> None:
        self._member, self.__doc__ = member, member.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, batch: Any, owner: type | None = None) -> Any:
        if batch is not None and self._name in batch.attributes:
            return batch.attributes[self._name]
        return self._member.__get__(batch, owner)


class AttributeBatch:
    """A batch whose tensors are read and set by name, or by type and then name.

    `to`, `cpu`, `cuda`, `clone`, `detach` and `pin_memory` return a new batch, as a tensor's do.
    """

    # The names that give None where the data lacks them, and those that are no entries.
    _USUAL: ClassVar[tuple[str, ...]]
    _OWN: ClassVar[tuple[str, ...]]

    attributes: dict[Any, Any]

    @unless_given  # type: ignore[prop-decorator]
    @property
    def node_types(self) -> list[str]:
        return [name for name in self._stores_by_type() if isinstance(name, str)]

    @unless_given  # type: ignore[prop-decorator]
    @property
    def edge_types(self) -> list[EdgeType]:
        return [name for name in self._stores_by_type() if isinstance(name, tuple)]

    @unless_given
    def metadata(self) -> tuple[list[str], list[EdgeType]]:
        """The node types and the edge types, as PyG's `to_hetero` takes them."""
        return self.node_types, self.edge_types

    @unless_given
    def keys(self) -> list[Any]:
        """The attributes' names. With types, these are the names that any type has, as in PyG."""
        stores = self._stores_by_type()
        own = [name for name in self.attributes if name not in stores]
        return list(dict.fromkeys([*own, *(name for s in stores.values() for name in s)]))

    def to_dict(self) -> dict[Any, Any]:
        """The attributes by name, with a dict for each type. The tensors are not copied."""
        return self.attributes | {name: dict(s) for name, s in self._stores_by_type().items()}

    def to(self, device: str | torch.device | int, non_blocking: bool = False) -> Self:
        """Return a copy of the batch on `device`. This batch stays where it is."""
        # torch.device() refuses a dtype, which would turn masks and indices into floats.
        target = torch.device(device)
        return self._map(
            lambda t: (
                t
                if t.device == target
                else to_device(_unbroadcast(t), target, non_blocking=non_blocking).expand_as(t)
            )
        )

    @unless_given
    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: str | torch.device | int | None = None, **how: bool) -> Self:
        return self.to("cuda" if device is None else device, **how)

    @unless_given
    def clone(self) -> Self:
        """A batch that shares no memory with this one."""
        return self._map(Tensor.clone)

    def detach(self) -> Self:
        return self._map(Tensor.detach)

    def pin_memory(self) -> Self:
        """Return a copy in pinned memory. `DataLoader(pin_memory=True)` calls this."""
        return self._map(lambda tensor: _unbroadcast(tensor).pin_memory().expand_as(tensor))

    def __contains__(self, name: Any) -> bool:
        return any(name in own for own in (self.attributes, *self._stores_by_type().values()))

    def __setitem__(self, name: Any, value: Any) -> None:
        self.attributes[name] = value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in self._OWN:  # unset while a copy is being made
            raise AttributeError(name)
        if name in self.attributes:
            return self.attributes[name]
        if name in self._USUAL:
            return None
        if name.endswith("_dict"):
            stem, stores = name.removesuffix("_dict"), self._stores_by_type()
            found = {kind: store[stem] for kind, store in stores.items() if stem in store}
            if found or (stores and stem in self._USUAL):
                return found
        raise AttributeError(f"The batch has no {name!r}, only {list(self.attributes)}.")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._OWN:
            object.__setattr__(self, name, value)
        else:
            self.attributes[name] = value

    def __repr__(self) -> str:
        shapes = apply_to_collection(self.attributes, Tensor, lambda tensor: list(tensor.shape))
        listed = ", ".join(f"{name}={shape}" for name, shape in shapes.items())
        return f"{type(self).__name__}({listed})"

    def _named(self, name: Any) -> Any:
        """As in PyG, an edge type may be named by its two ends or by its relation alone."""
        if name not in self.attributes:
            fitting = [
                kind
                for kind in self._stores_by_type()
                if isinstance(kind, tuple) and name in (kind[::2], kind[1])
            ]
            name = fitting[0] if len(fitting) == 1 else name
        return self.attributes[name]

    def _stores_by_type(self) -> dict[Any, Attributes]:
        return {name: s for name, s in self.attributes.items() if isinstance(s, Attributes)}

    def _map(self, function: Callable[[Tensor], Tensor]) -> Self:
        raise NotImplementedError


def _unbroadcast(tensor: Tensor) -> Tensor:
    """Drop the repeats of a broadcast view, which need not be copied to a device."""
    if tensor.layout != torch.strided:
        return tensor
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
