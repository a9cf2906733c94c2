"""Events on the device, from which windows are cut."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ... import ops
from .events import Events


@dataclass(frozen=True)
class Stream(ops.Movable):
    """The int64 items of all events in turn, and any times."""

    items: Tensor
    time: Tensor | None

    @classmethod
    def of(cls, events: Events) -> Self:
        time = None if events.time is None else torch.from_numpy(np.array(events.time))
        return cls(torch.from_numpy(events.item.astype(np.int64)), time)

    def windows(
        self, backend: ops.Backend, stops: Tensor, lengths: Tensor, width: int, shift: int = 0
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """The items before each of `stops`, those `shift` events later, their mask and times."""
        pad = backend.padding.pad_windows
        time = None if self.time is None else pad(self.time, stops, lengths, width, 0)[0]
        return *pad(self.items, stops, lengths, width, shift), time
