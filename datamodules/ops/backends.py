"""The interface that the three back ends share, and the choice among them."""

import importlib
import importlib.util
import os
import shutil
import sysconfig
from functools import cache
from pathlib import Path
from typing import Literal, Protocol, cast

import torch
from torch import Tensor

from ..errors import DataError
from .row_sets import RowSets
from .spec import Draws, Permutation, Recipe

BackendName = Literal["auto", "triton", "numba", "torch"]


class Backend(Protocol):
    """Indices are contiguous int64 and are trusted to be in range: kernels check no bounds."""

    def permute(self, permutation: Permutation, positions: range, device: torch.device) -> Tensor:
        """The slots [n] that stand at `positions`."""

    def draw(self, table: RowSets, rows: Tensor, counters: Tensor, draws: Draws) -> Tensor:
        """For each of `rows` [n], an id [n] that it lacks. Every row must lack enough."""

    def sample(
        self, table: RowSets, recipe: Recipe, positions: range
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The recipe's three columns at `positions`: permute, gather and draw in one."""

    def pad(self, ids: Tensor, offsets: Tensor, rows: Tensor, width: int) -> tuple[Tensor, Tensor]:
        """The first `width` of the flat int32 `ids` of each of `rows` [n], and their mask.

        The results are int64 [n, width], with 0 in the padding, and bool [n, width].
        """


def get_backend(name: BackendName, device: torch.device) -> Backend:
    """The named back end, imported on first use. "auto" is the fastest for `device`."""
    if name == "auto":
        name = next(fast for fast in _FASTEST_FIRST if _obstacle(fast, device) is None)
    elif obstacle := _obstacle(name, device):
        raise DataError(f"backend={name!r} cannot run on {device}: {obstacle}. Use backend='auto'.")
    return cast(Backend, importlib.import_module(f".{name}_backend", __package__))


_FASTEST_FIRST: tuple[BackendName, ...] = ("numba", "triton", "torch")


def _obstacle(name: BackendName, device: torch.device) -> str | None:
    if name == "numba" and device.type != "cpu":
        return "it needs the data on the CPU"
    if name == "triton":
        if importlib.util.find_spec("triton") is None:
            return "Triton is not installed"
        if device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
            return "it needs the data on a CUDA device"
        # Triton dropped the cards before Volta, which torch still serves.
        if device.type == "cuda" and torch.cuda.get_device_capability(device) < (7, 0):
            return "the card is too old for Triton"
        if device.type == "cuda" and not _can_build_extensions():
            return "Triton needs a C compiler and Python's headers to build its launcher"
    return None


@cache
def _can_build_extensions() -> bool:
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    # Debian's default scheme points at /usr/local, where the headers are not.
    headers = sysconfig.get_path("include", "posix_prefix" if os.name == "posix" else "nt")
    return bool(compiler) and Path(headers, "Python.h").is_file()
