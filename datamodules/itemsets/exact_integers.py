"""Refuses integers, such as long ids, that would be rounded by sharing a tensor with floats."""

import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import torch
from torch import Tensor

from ..errors import DataError


def check_exact(values: Any, tensor: Tensor) -> None:
    """Raise a DataError if `tensor`, which was made of `values`, has rounded one of their integers.

    NumPy and torch turn integers into floats when floats or missing values stand beside them.
    """
    if not (tensor.is_floating_point() or tensor.is_complex()) or _holds_floats(values):
        return
    if (tensor.abs() >= 2 / torch.finfo(tensor.dtype).eps).any():  # smaller integers are exact
        check_fit(values, tensor.dtype)


def check_fit(values: Any, dtype: torch.dtype) -> None:
    """Raise a DataError that names the first integer of `values` that `dtype` would round."""
    for name, column in _columns(values):
        integers = list(_integers(column))
        stored = torch.tensor(list(map(float, integers)), dtype=dtype).tolist()
        for integer, rounded in zip(integers, stored, strict=True):
            if integer != rounded:
                raise DataError(
                    f"{'A column' if name is None else f'The column {name!r}'} holds the integer "
                    f"{integer}, which {str(dtype).removeprefix('torch.')} would round to "
                    f"{rounded:.0f}. Give ids as a column of their own in a tuple, with one "
                    "integer type and no missing values. If rounding does no harm, convert them to "
                    "floats."
                )


def _holds_floats(values: Any) -> bool:
    """Whether it is an array or tensor that had no integers to begin with."""
    if isinstance(values, Tensor):
        return values.is_floating_point() or values.is_complex()
    return getattr(getattr(values, "dtype", None), "kind", None) in ("f", "c")


def _columns(values: Any) -> Iterable[tuple[Any, Any]]:
    """Return the name and the values of each column of a table. Anything else is one column."""
    if hasattr(values, "column_names"):  # Arrow
        return zip(values.column_names, values.columns, strict=True)
    if hasattr(values, "get_columns"):  # Polars
        return zip(values.columns, values.get_columns(), strict=True)
    if hasattr(values, "columns") and hasattr(values, "items"):  # pandas
        return list(values.items())
    return [(getattr(values, "name", None) or None, values)]


def _integers(values: Any) -> Iterator[int]:
    """Yield the integers among `values`, at any depth, as they were before any conversion."""
    if isinstance(values, float) or _holds_floats(values):
        return
    if isinstance(values, numbers.Integral | Decimal):
        if values == (whole := int(values)):
            yield whole
    elif isinstance(values, Sequence | Mapping):
        for value in values.values() if isinstance(values, Mapping) else values:
            yield from _integers(value)
    elif method := next(
        (m for m in ("to_pylist", "to_list", "tolist") if hasattr(values, m)), None
    ):
        yield from _integers(getattr(values, method)())
