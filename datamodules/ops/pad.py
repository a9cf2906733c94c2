"""Pads ragged rows to a dense tensor and a mask. Masks come from lengths, never from values."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..errors import DataError

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# torch can store these, but neither fill them nor, on CUDA, index them.
WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)


class Padding(NamedTuple):
    """Says where each cell of a padded [*rows, width] block comes from. Attributes can share it.

    Attributes:
        index: int64 positions in the flat values, and 0 in the padding.
        mask: bool, true at real entries.
    """

    index: Tensor  # type: ignore[assignment]
    mask: Tensor

    @classmethod
    def of(cls, offsets: Tensor, rows: Tensor, width: int) -> Self:
        """Pad or cut `rows`, of any shape, to `width`. This never waits for the device."""
        columns = torch.arange(width, device=rows.device)
        index = offsets[rows].unsqueeze(-1) + columns
        mask = index < offsets[rows + 1].unsqueeze(-1)
        return cls(index.mul_(mask), mask)

    @classmethod
    def of_blocks(cls, starts: Tensor, shapes: Tensor, widths: Sequence[int]) -> Self:
        """Pad to [B, *widths] the row-major blocks of `shapes` [B, k] that begin at `starts`."""
        ones = [1] * len(widths)
        index = starts.new_zeros(len(starts), *ones)
        mask = torch.ones_like(index, dtype=torch.bool)
        for axis, width in enumerate(widths):
            size = shapes[:, axis].view(-1, *ones)
            place = torch.arange(width, device=starts.device).view(width, *ones[axis + 1 :])
            index, mask = index * size + place, mask & (place < size)
        return cls(index.add_(starts.view(-1, *ones)).mul_(mask), mask)

    def gather(self, values: Tensor, fill: float = 0) -> Tensor:
        """Pad `values` [n, ...] to [*rows, width, ...] with `fill`, keeping their dtype."""
        shape = (*self.mask.shape, *values.shape[1:])
        if len(values) == 0:
            return values.new_full(shape, fill)
        if values.dtype in WIDE_UNSIGNED:
            signed = as_bits(values)
            return self.gather(signed, fill_bits(fill, values.dtype)).view(values.dtype)
        is_padding = ~self.mask.view(*self.mask.shape, *[1] * (values.ndim - 1))
        return (
            values.index_select(0, self.index.view(-1)).view(shape).masked_fill_(is_padding, fill)
        )


def flatten_rows(offsets: Tensor, rows: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """For each entry of `rows` [B], give its row's position in `rows`, and its flat position.

    `total` is the sum of the rows' lengths. The caller gives it, to avoid waiting for the device.
    """
    starts = offsets[rows]
    lengths = offsets[rows + 1] - starts
    owner = torch.repeat_interleave(lengths, output_size=total)
    shift = starts - (lengths.cumsum(0) - lengths)
    return owner, torch.arange(total, device=rows.device) + shift[owner]


def as_bits(values: Tensor) -> Tensor:
    """View `values` as integers of the same size, which every kernel can copy."""
    return values.view(_BITS[values.element_size()])


def fill_bits(fill: float, dtype: torch.dtype) -> int:
    """The integer that has the same bits as `fill` has in `dtype`."""
    return 0 if fill == 0 else int(as_bits(torch.tensor([fill], dtype=dtype)))


def nearest_fill(fill: float, dtype: torch.dtype) -> float:
    """The value nearest to `fill` that `dtype` holds. Booleans are padded with False."""
    if dtype == torch.bool:
        return False
    if dtype.is_floating_point or dtype.is_complex:
        largest = torch.finfo(dtype).max
        return max(-largest, min(fill, largest)) if math.isfinite(fill) else fill
    if math.isnan(fill):
        raise DataError(f"{dtype} cannot be padded with NaN. Use a whole number.")
    return int(max(torch.iinfo(dtype).min, min(fill, torch.iinfo(dtype).max)))


def as_tensor(array: Any) -> Tensor:
    """Like `torch.as_tensor`, but also for read-only, reversed and big-endian NumPy arrays."""
    if isinstance(array, np.ndarray | np.generic):
        return torch.from_numpy(np.array(array, array.dtype.newbyteorder("="), order="C"))
    return torch.as_tensor(array)


def pad_arrays(
    arrays: Sequence[Any], axis: int | Sequence[int] | None = None, value: float = 0
) -> tuple[Any, Any]:
    """Stack uneven arrays of one rank and dtype, each padded at its end.

    Args:
        arrays: B tensors, NumPy arrays or nested lists. NumPy in gives NumPy out.
        axis: The axis or axes of the arrays that may differ. By default all may.
        value: What to pad with, or the nearest that the dtype holds.

    Returns:
        The padded array [B, *largest sizes], and a bool mask of that shape, true at real entries.

    Example:
        >>> padded, mask = pad_arrays([torch.tensor([-1, 2]), torch.tensor([3])], value=-1)
        >>> padded.tolist(), mask.tolist()
        ([[-1, 2], [3, -1]], [[True, True], [True, False]])
    """
    tensors = _of_one_kind(arrays)
    rank, device = tensors[0].ndim, tensors[0].device
    shapes = torch.tensor([tensor.shape for tensor in tensors], dtype=torch.int64)
    free = range(rank) if axis is None else np.atleast_1d(axis).tolist()
    if any(one not in range(-rank, rank) for one in free):
        raise DataError(f"axis={axis!r} is out of range for arrays of rank {rank}.")
    for fixed in sorted(set(range(rank)) - {one % rank for one in free}):
        if len(odd := (shapes[:, fixed] != shapes[0, fixed]).nonzero()):
            raise DataError(
                f"Array {int(odd[0])} is {shapes[int(odd[0])].tolist()} and array 0 is "
                f"{shapes[0].tolist()}: they differ along axis {fixed}. Add it to axis."
            )
    cells = shapes.prod(1)
    starts, widths = cells.cumsum(0) - cells, shapes.amax(0).tolist()
    padding = Padding.of_blocks(starts.to(device), shapes.to(device), widths)
    values = torch.cat([tensor.reshape(-1) for tensor in tensors])
    padded = padding.gather(values, nearest_fill(value, values.dtype))
    if all(isinstance(array, np.ndarray) for array in arrays):
        return padded.numpy(), padding.mask.numpy()
    return padded, padding.mask


def _of_one_kind(arrays: Sequence[Any]) -> list[Tensor]:
    """Convert the arrays to dense tensors, and check that they share one rank and dtype."""
    try:
        tensors = [as_tensor(array) for array in arrays]
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(f"Only arrays of numbers can be padded: {error}") from error
    if not tensors:
        raise DataError("There is nothing to pad. Pass at least one array.")
    tensors = [t if t.layout == torch.strided else t.to_dense() for t in tensors]
    first = next((tensor for tensor in tensors if tensor.numel()), tensors[0])
    for number, tensor in enumerate(tensors):
        # An empty list has no dtype of its own.
        if tensor.ndim != first.ndim or (tensor.dtype != first.dtype and tensor.numel()):
            raise DataError(
                f"Array {number} is {tensor.dtype} {list(tensor.shape)}, and another is "
                f"{first.dtype} {list(first.shape)}. Give all of them one rank and dtype."
            )
    return [tensor.to(first.dtype) for tensor in tensors]
