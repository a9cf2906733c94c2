"""Cuts all examples at two moments, so that training never reaches into held-out time."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...errors import DataError
from .base import TEST, VAL, Parts, Splitter


@dataclass(frozen=True)
class TimeSplitter(Splitter):
    """All times are in microseconds. An example at the very moment of a cut falls after it.

    Where `val_time` or `test_time` is None, the share of that part decides where the cut lies.
    """

    time: NDArray[np.int64]
    val_time: int | None
    test_time: int | None

    def assign(self, notes: list[str]) -> Parts:
        ordered, count = np.sort(self.time), len(self.time)
        parts, end = np.zeros(count, np.int8), count
        for part, name, moment, share in (
            (TEST, "test", self.test_time, self.settings.test_size),
            (VAL, "val", self.val_time, self.settings.val_size),
        ):
            if moment is None and share == 0:
                continue
            if moment is None:
                moment = ordered[max(0, end - max(1, round(share * count)))]
            start = int(np.searchsorted(ordered, moment))
            if not 0 < start < end:
                moments = np.array([ordered[0], moment, ordered[-1]], "M8[us]")
                first, cut, last = moments.astype("M8[s]")
                raise DataError(
                    f"The {name} cut at {cut} leaves no {name if start else 'training'} pairs; "
                    f"the data runs from {first} to {last}. Change {name}_time or {name}_size."
                )
            np.maximum(parts, (self.time >= moment) * np.int8(part), out=parts)
            end = start
        return parts
