"""Turns what the user gave for a column into a tensor, uneven numbers or objects."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import DataError
from ..ops import to_device
from ..ops.pad import pad_arrays
from .exact_integers import check_exact, check_fit
from .listed import Listed, Objects, Uneven

_FAILURES = (TypeError, ValueError, RuntimeError, OverflowError)


def as_sized(given: Any) -> Tensor | Listed:
    """Convert a list or an array to one tensor, if its items are numbers of one shape."""
    if isinstance(given, Tensor) or hasattr(given, "columns"):
        return as_tensor(given)
    if not isinstance(given, list):
        if (array := np.asarray(given)).dtype.kind not in "OSUT" or np.ma.is_masked(given):
            return as_tensor(given)
        given = array.tolist()
    if not given or is_numeric(given[0]):
        try:
            return as_tensor(given)
        except DataError as error:
            if all(map(is_numeric, given)):
                if not all(map(_is_row, given)):
                    raise
                return _as_uneven(given, error)
    # Among text, a missing value is None or NaN. Any other number hints at a column misread.
    if plain := [own for own in given if isinstance(own, numbers.Real) and own == own]:
        other = next(own for own in given if not is_numeric(own))
        raise DataError(
            f"A column mixes numbers, such as {plain[0]}, with {other!r}. Use one kind."
        )
    return Objects(np.fromiter(given, object, len(given)))


def is_numeric(item: Any) -> bool:
    """Whether it is a number or None, or any nesting of those."""
    if isinstance(item, list | tuple | range):
        return all(map(is_numeric, item))
    if isinstance(item, np.ndarray):
        return item.dtype.kind in "biufc" or (item.dtype == object and is_numeric(item.tolist()))
    if isinstance(item, Tensor):
        return item.layout == torch.strided
    return isinstance(item, numbers.Number | np.bool_ | None)


def _is_row(item: Any) -> bool:
    return isinstance(item, list | tuple | range) or getattr(item, "ndim", 0) > 0


def _as_uneven(rows: list[Any], refusal: DataError) -> Uneven:
    """`refusal` says why the rows make no single tensor."""
    if all(
        isinstance(row, list | tuple | range) and not any(map(_is_row, row[:1])) for row in rows
    ):
        values = as_tensor([cell for row in rows for cell in row])  # much faster than by blocks
        return Uneven.of(values, [[len(row)] for row in rows])
    blocks, masks = _blocks(rows, refusal)
    values = torch.cat([block.reshape(-1) for block in blocks])
    is_real = torch.cat([mask.reshape(-1) for mask in masks])
    return Uneven.of(values, [block.shape for block in blocks], None if is_real.all() else is_real)


def _blocks(rows: Sequence[Any], refusal: DataError) -> tuple[list[Tensor], list[Tensor]]:
    """Tensors of one rank and dtype, and their masks. A row that is uneven itself is padded."""
    found = []
    for row in rows:
        try:
            found.append((block := as_tensor(row), torch.ones_like(block, dtype=torch.bool)))
        except DataError:
            if isinstance(row, Tensor) or not all(map(_is_row, row)):
                raise
            block, mask = (pad_arrays(own)[0] for own in _blocks(row, refusal))
            found.append((block, mask))
    filled = [block for block, _ in found if block.numel()] or [found[0][0]]
    if len({block.ndim for block in filled}) > 1:
        raise refusal
    joined = torch.cat([block.reshape(-1) for block in filled])
    if len({block.dtype for block in filled}) > 1:
        check_exact([block.reshape(-1) for block in filled], joined)
    rank = filled[0].ndim  # an empty list has neither a rank nor a dtype of its own
    shapes = [block.shape if block.ndim == rank else (0,) * rank for block, _ in found]
    pairs = list(zip(found, shapes, strict=True))
    return [b.to(joined).view(s) for (b, _), s in pairs], [m.view(s) for (_, m), s in pairs]


def as_tensor(values: Any, device: torch.device | None = None) -> Tensor:
    """Convert numbers to a tensor, which shares the memory of an array where torch allows it."""
    try:
        tensor = _convert(values)
    except DataError:
        raise
    except _FAILURES as error:
        raise DataError(
            f"Items must be numbers of one shape ({error}). In Python, text and uneven "
            "rows can be columns of their own, given as lists."
        ) from error
    return tensor if device is None else to_device(tensor, device)


def _convert(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        if values.layout != torch.strided:
            raise TypeError("the tensor is sparse")
        return values
    if hasattr(values, "__array__"):
        if np.ma.is_masked(values):
            raise ValueError("the array has masked cells")
        array = np.asarray(values)
        if array.dtype == object and hasattr(values, "columns"):  # pandas' nullable types
            check_fit(values, torch.float64)
        if not (array.flags.writeable and suits_torch(array)):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        check_exact(values, tensor := torch.from_numpy(array))
        return tensor
    if isinstance(values, Sequence) and not isinstance(values, str | bytes):
        if not values:
            return torch.empty(0, dtype=torch.int64)
        if _holds_arrays(values[0]):
            rows = [_convert(value) for value in values]
            tensor = torch.stack(rows)
            if any(row.dtype != tensor.dtype for row in rows):  # checking waits for the device
                check_exact(rows, tensor)
            return tensor
    check_exact(values, tensor := torch.tensor(values))
    if not tensor.numel() and not _has_shape(values, tensor.shape):  # torch stops at an empty row
        raise ValueError("the first row is empty, and others are not")
    return tensor


def _has_shape(values: Any, shape: Sequence[int]) -> bool:
    is_as_long = _is_row(values) and len(shape) > 0 and len(values) == shape[0]
    return is_as_long and all(_has_shape(row, shape[1:]) for row in values)


def suits_torch(array: np.ndarray[Any, Any]) -> bool:
    """Tell whether torch can share the array's memory, given its byte order and its strides."""
    has_odd_strides = any(step < 0 or step % max(array.itemsize, 1) for step in array.strides)
    return array.dtype.isnative and not has_odd_strides


def _holds_arrays(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and _holds_arrays(value[0])
    return isinstance(value, Tensor | np.ndarray)
