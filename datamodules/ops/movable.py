"""A base class that gives a dataclass of tensors its `to(device)`."""

from dataclasses import fields, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from .devices import to_device


class Movable:
    """The base of a dataclass whose tensors move between devices together."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def to(self, device: torch.device | str) -> Self:
        """A copy in which every field that is a tensor or a `Movable` is on `device`."""
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        moved: dict[str, Any] = {
            name: to_device(value, device) if isinstance(value, Tensor) else value.to(device)
            for name, value in values
            if isinstance(value, Tensor | Movable)
        }
        return replace(self, **moved)
