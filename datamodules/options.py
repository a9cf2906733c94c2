"""Checks on constructor arguments, and their plain form for checkpoints."""

import dataclasses
import datetime
import math
import numbers
import os
import sys
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np
import torch

from .errors import DataError


@dataclasses.dataclass(frozen=True)
class Options:
    """A group of a constructor's keywords, which checks itself once. Fields have their names.

    NumPy's scalars and Hydra's containers become Python's own before `check` sees them.
    """

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, native(value))
        self.check()

    def check(self) -> None:
        """Raise a DataError that names the option, if one is wrong."""


def keywords(*groups: Options) -> dict[str, Any]:
    """The keywords that `groups`, and the groups within them, were made from."""
    found: dict[str, Any] = {}
    for group in groups:
        for name, value in vars(group).items():
            found |= keywords(value) if isinstance(value, Options) else {name: value}
    return found


def whole_number(name: str, value: Any, minimum: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise DataError(f"{name} must be a whole number, not {value!r}.")
    if minimum is not None and int(value) < minimum:
        raise DataError(f"{name} must be at least {minimum}, not {value}.")
    return int(value)


def optional_whole_number(name: str, value: Any, minimum: int | None = None) -> int | None:
    return None if value is None else whole_number(name, value, minimum)


def number(name: str, value: Any, minimum: float = -math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise DataError(f"{name} must be a number, not {value!r}.")
    if float(value) < minimum:
        raise DataError(f"{name} must be at least {minimum:g}, not {value}.")
    return float(value)


def fraction(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < 1:
        raise DataError(f"{name} must be a fraction from 0 to below 1, such as 0.1, not {value!r}.")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise DataError(f"{name} must be true or false, not {value!r}.")
    return value


def optional_flag(name: str, value: Any) -> bool | None:
    return None if value is None else flag(name, value)


def one_of(name: str, value: Any, literal: Any) -> Any:
    """`value`, if it is among the choices of the `Literal` type."""
    if value not in get_args(literal):
        choices = ", ".join(map(repr, get_args(literal)))
        raise DataError(f"{name} must be one of {choices}, not {value!r}.")
    return value


def optional_device(value: Any) -> torch.device | None:
    try:
        return None if value is None else torch.device(value)
    except (RuntimeError, TypeError) as error:
        raise DataError(f"device must be like 'cpu' or 'cuda:0', not {value!r}.") from error


def storable(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The settings among `arguments`, as a `weights_only` load accepts them. Data is left out."""
    plain = {name: _plain(native(value)) for name, value in arguments.items()}
    return {name: value for name, value in plain.items() if value is not _DATA}


_DATA = object()
LONGEST_SETTING = 1000  # a longer container is data, which checkpoints do not hold


def native(value: Any) -> Any:
    """`value` as Python's own container or scalar, if it is one of Hydra or NumPy."""
    omegaconf = sys.modules.get("omegaconf")  # there is no config unless someone has imported it
    if omegaconf and omegaconf.OmegaConf.is_config(value):
        return omegaconf.OmegaConf.to_container(value, resolve=True)
    if isinstance(value, np.datetime64):
        return str(value)
    return value.item() if isinstance(value, np.generic) else value


def _plain(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, torch.device | datetime.date):
        return str(value)
    if type(value) is dict and len(value) <= LONGEST_SETTING and set(map(type, value)) <= {str}:
        settings = storable(value)
        return settings if len(settings) == len(value) else _DATA
    if type(value) in (list, tuple) and len(value) <= LONGEST_SETTING:
        items = [_plain(native(item)) for item in value]
        return _DATA if any(item is _DATA or isinstance(item, dict) for item in items) else items
    return _DATA
