"""Mixes the items that users are known not to want into their drawn negatives."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .. import ops
from ..errors import DataError
from .tables import SplitLog

_STEPS = 1 << 20  # the share is a multiple of one in this many


@dataclass(frozen=True)
class Dislikes:
    """Each user's dislikes in training, and the share of their negatives that these replace.

    Attributes:
        die: One empty row, whose absent ids are uniform numbers with the same bits on any device.
    """

    items: ops.Ragged
    die: ops.Ragged
    share: float

    @classmethod
    def of(cls, data: SplitLog, share: float) -> Self:
        if len(dislikes := data.training_dislikes()) == 0:
            raise DataError(
                f"dislike_share needs dislikes, and {data.origin} has none in training. They are "
                "the pairs whose value is 0 or less, or is below min_value."
            )
        items = ops.Ragged.from_sorted(dislikes.pairs, dislikes.shape, indexed=False)
        return cls(items, ops.Ragged.from_sorted(np.zeros((0, 2), np.int32), (1, _STEPS)), share)

    def mixed_into(self, drawn: Tensor, user: Tensor, key: ops.Key) -> Tensor:
        """Replace some of `drawn` [n]. A user who has no dislikes keeps all the drawn ones."""
        disliked = self.items.draw_members(user, 1, key.child("dislikes"))[:, 0]
        number = self.die.draw_absent(torch.zeros_like(user), 1, key.child("share"))[:, 0]
        return disliked.where((number < round(self.share * _STEPS)) & (disliked >= 0), drawn)
