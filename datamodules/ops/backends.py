"""The interface that the three back ends share, and the choice among them."""

import importlib.util
import os
import shutil
import sysconfig
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, Protocol

import torch
from torch import Tensor

from ..errors import DataError
from . import torch_backend
from .neighbours import InEdges, Neighbourhood, Sampling, Seeds
from .offsets import Counts
from .packed_rows import PackedValues, PaddedAxis, Selection
from .packed_text import PackedText, PaddedText
from .row_sets import RowSets
from .spec import Draws, Permutation, Recipe

BackendName = Literal["auto", "triton", "numba", "torch"]


class PadBackend(Protocol):
    """The part of a back end that turns ragged rows into dense tensors and masks.

    Most methods take a run of batches and give one result for each batch. Torch and Triton pad the
    whole run at once, to save launches. Numba pads a batch when it is asked for, so that the batch
    is still in the CPU's cache for its training step. Masks are bool, and are true at real entries.
    """

    def held_bytes(self, cell_bytes: int, is_gathered: bool) -> int:
        """How many bytes a run holds for each cell of a result whose cells take `cell_bytes`.

        Callers size their runs with this. `pad_values` and `row_masks` gather, for which torch
        needs indices. `adjacency` and `block_masks` do not.
        """

    def pad_ids(
        self, ids: Tensor, offsets: Tensor, rows: Tensor, width: int
    ) -> tuple[Tensor, Tensor]:
        """Pad or cut the flat int32 `ids` of `rows` [n] to `width`, for a single batch.

        The results are int64 [n, width], with 0 in the padding, and its mask.
        """

    def pad_windows(
        self, values: Tensor, stops: Tensor, lengths: Tensor, width: int, shift: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Pad in front, to `width`, the `lengths` [n] int64 `values` before each of `stops` [n].

        The results are [n, width], for a single batch: those values, the values `shift` places
        later, and the mask. The padding is 0, and no length may be above `width`.
        """

    def pad_values(self, values: PackedValues, axis: PaddedAxis) -> Iterator[Tensor]:
        """Pad the values that run along `axis` to [B, *outer, width, *inner]."""

    def pad_blocks(
        self,
        values: PackedValues,
        offsets: Tensor,
        shapes: Tensor,
        chosen: Selection,
        widths: Counts,
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Pad rows that are flattened blocks of `shapes` [all rows, k] to `widths` [batches, k].

        A batch is [B, *outer, *widths, *inner], and comes with its mask [B, *outer, *widths].
        """

    def row_masks(self, axis: PaddedAxis) -> list[Tensor]:
        """The mask [B, width] of each batch."""

    def block_masks(self, first: PaddedAxis, second: PaddedAxis) -> Iterator[Tensor]:
        """The masks [B, first width, second width], which are true where both axes are real."""

    def adjacency(
        self, edge_index: Tensor, edges: PaddedAxis, sources: PaddedAxis, targets: PaddedAxis
    ) -> Iterator[Tensor]:
        """float32 [B, sources, targets], with 1 at each row's pairs in `edge_index` [2, n]."""

    def weighted_adjacency(
        self,
        edge_index: Tensor,
        weights: Tensor,
        edges: PaddedAxis,
        sources: PaddedAxis,
        targets: PaddedAxis,
    ) -> Iterator[Tensor]:
        """Like `adjacency`, but [B, sources, targets, ...] with the sums of `weights` [n, ...]."""

    def dense_rows(
        self, table: RowSets, values: Tensor | None, lengths: Counts, chosen: Selection
    ) -> Iterator[Tensor]:
        """float32 [B, num_ids], with each pair's entry of `values`, or 1, and with 0 elsewhere.

        `lengths` [all rows] is the host's copy of the lengths of the table's rows.
        """

    def pad_texts(self, texts: PackedText, rows: Tensor, widths: list[int]) -> PaddedText:
        """Pad the texts `rows` [n, ...] as a single batch. Row -1 is an empty text.

        `widths` is the number of words, and the number of ids per word, to pad to.
        """

    def pad_text_batches(
        self, texts: PackedText, rows: Tensor, sizes: list[int], chunk_size: int
    ) -> Iterator[PaddedText]:
        """Pad the texts `rows` [n, ...] in batches of `sizes`, each to its own longest text.

        This waits for the device once, for the widths. `chunk_size` bounds the size of a run.
        """


class NeighbourBackend(Protocol):
    """The part of a back end that samples the neighbourhoods of a large graph's nodes."""

    def neighbourhoods(
        self, graph: Sequence[InEdges], sampling: Sampling, seeds: Seeds
    ) -> Iterator[Neighbourhood]:
        """Sample around each batch of `seeds`. `graph` has a table for each edge type."""

    def gather_rows(self, values: Tensor, rows: Tensor) -> Tensor:
        """`values[rows]`, for a table that is much larger than a CPU's cache."""


class Backend(Protocol):
    """Indices are contiguous int64 and are trusted to be in range: kernels check no bounds."""

    @property
    def padding(self) -> PadBackend:
        """The operations that pad."""

    @property
    def neighbours(self) -> NeighbourBackend:
        """The operations that sample neighbourhoods."""

    def permute(self, permutation: Permutation, positions: range, device: torch.device) -> Tensor:
        """The slots [n] that stand at `positions` of the permutation."""

    def draw(self, table: RowSets, rows: Tensor, counters: Tensor, draws: Draws) -> Tensor:
        """For each of `rows` [n], draw an id that it lacks. Every row must lack enough ids."""

    def draw_below(
        self, table: RowSets, rows: Tensor, counters: Tensor, key: int, limits: Tensor
    ) -> Tensor:
        """Like `draw`, but each row draws from range(its limit). It never waits for the device."""

    def draw_distinct(
        self, table: RowSets, rows: Tensor, available: Tensor, groups: Tensor, draws: Draws
    ) -> Tensor:
        """[n, per_pair]: all the distinct draws of the pairs numbered `groups` [n], in one go.

        Each of `rows` [n] draws from the first `available` [n] ids that it lacks, and then gives
        -1. `draw` gives the same ids, but each one takes it a time that grows with `per_pair`.
        """

    def contains(self, table: RowSets, rows: Tensor, ids: Tensor) -> Tensor:
        """bool [n, m]: whether `rows` hold `ids`, both [n or 1, m or 1]. Ids may be any number."""

    def absent_mask(self, table: RowSets, rows: Tensor, pool: Tensor) -> Tensor:
        """bool [n, P]: whether each of `rows` [n] could draw each id of `pool` [P].

        It could if it lacks the id, and the id is in its range. Weights do not count.
        """

    def sample(
        self, table: RowSets, recipe: Recipe, positions: range
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Make the recipe's three columns at `positions`: permute, gather and draw in one call."""


def get_backend(name: BackendName, device: torch.device) -> Backend:
    """The back end of this name. "auto" chooses the fastest one that runs on `device`."""
    if name == "auto":
        for fast in _KERNEL_BACKENDS:
            if _obstacle(fast, device) is None:
                return _imported(fast)
        return torch_backend
    if obstacle := _obstacle(name, device):
        raise DataError(f"backend={name!r} cannot run on {device}: {obstacle}. Use backend='auto'.")
    return _imported(name)


_KERNEL_BACKENDS: tuple[BackendName, ...] = ("numba", "triton")


@cache
def _imported(name: BackendName) -> Backend:
    """Numba and Triton are slow to import, so their back ends are imported on first use."""
    if name == "numba":
        from . import numba_backend

        return numba_backend
    if name == "triton":
        from . import triton_backend

        return triton_backend
    return torch_backend


def _obstacle(name: BackendName, device: torch.device) -> str | None:
    """The reason why the back end cannot run on `device`, or None if it can."""
    if name == "numba" and device.type != "cpu":
        return "it needs the data on the CPU"
    if name == "triton":
        if importlib.util.find_spec("triton") is None:
            return "Triton is not installed"
        is_interpreted = device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
        if device.type != "cuda" and not is_interpreted:
            return "it needs the data on a CUDA device"
        # Triton no longer supports the cards before Volta, although torch does.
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
