"""What every reader of user-item data returns, before ids are numbered across splits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freshbatch.errors import DataError
from freshbatch.sources.cells import Locate


@dataclass(frozen=True)
class Records:
    """Rows of one file or object.

    With a `shape`, `user` and `item` are int32 arrays of indices. Without, Arrow columns of ids.
    """

    origin: str
    user: Any
    item: Any
    value: NDArray[np.float32] | None = None
    shape: tuple[int, int] | None = None


def as_values(numbers: NDArray[Any], locate: Locate) -> NDArray[np.float32]:
    """float32, in which each must be finite, and zero only if it was before."""
    with np.errstate(over="ignore"):
        values = numbers.astype(np.float32)
    is_bad = ~np.isfinite(values) | ((values == 0) & (numbers != 0))
    if is_bad.any():
        row = int(is_bad.argmax())
        raise DataError(
            f"{locate(row)}: the value {numbers[row]} is not a finite number within float32's "
            "range. Mend or remove it."
        )
    return values
