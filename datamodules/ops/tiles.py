"""Cuts the scores of all queries for all items into tiles, so that they are never held at once."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..errors import DataError
from . import host
from .row_sets import RowSets
from .threads import run_torch_in_parts

# Queries by items. On a CPU a tile stays in the cache, and smaller ones lose their gain to the
# calls from Python. An accelerator has launches to save, and its tile takes 128 MB.
_CPU_TILE = 512, 960
_ACCELERATOR_TILE = 2048, 16384
# A tile with few queries takes more items instead. Matrix libraries work on 8 to 64 columns at
# once, and round any that are left over differently. This is a multiple of all their widths.
_ITEM_STEP = 192
# Threads divide the queries, but a product of fewer rows than this is slow.
_FEWEST_ROWS = 64


class Tile(NamedTuple):
    """`scores` [b, t], contiguous, of the queries `rows` for the items from `first` on.

    A tile's reader may overwrite its scores, and the next tile may reuse their memory. Each row's
    tiles come in the order of their items.
    """

    rows: slice
    first: int
    scores: Tensor


class DotProducts:
    """The scores `queries @ items.T + bias` of [B, d], [N, d] and [N], a tile at a time.

    Scores are float32, or float64 if the vectors are. Vectors of less precision are multiplied in
    their own, as are all vectors under autocast.
    """

    def __init__(self, queries: Tensor, items: Tensor, bias: Tensor | None = None) -> None:
        _check_vectors(queries, items, bias)
        dtype = torch.promote_types(queries.dtype, items.dtype)
        self._queries, self._items = queries.detach().to(dtype), items.detach()
        self._bias = None if bias is None else bias.detach().to(dtype)
        self.shape, self.device = (len(queries), len(items)), queries.device
        self.dtype = torch.float64 if dtype == torch.float64 else torch.float32
        self._is_autocast = torch.is_autocast_enabled(self.device.type)
        rows, width = _CPU_TILE if queries.is_cpu else _ACCELERATOR_TILE
        share = -(-len(queries) // (torch.get_num_threads() if queries.is_cpu else 1))
        self._rows = max(1, min(rows, max(share, _FEWEST_ROWS), len(queries)))
        width = rows * width // self._rows // _ITEM_STEP * _ITEM_STEP
        if (
            self._rows < _FEWEST_ROWS and len(items) > width
        ):  # or the last of few tiles is half waste
            width = -(-len(items) // (-(-len(items) // width) * _ITEM_STEP)) * _ITEM_STEP
        self._width = max(1, min(max(width, self._rows), len(items)))
        self._starts = range(0, len(queries), self._rows)

    @property
    def operands(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """The queries, the items and the bias."""
        return self._queries, self._items, self._bias

    def scan(self, read: Callable[[Tile], None]) -> None:
        """Call `read` on every tile. On a CPU, several threads call it, each for its own rows."""

        def scan_part(part: slice) -> None:
            blocks = self._query_blocks(self._starts[part])
            for first in range(0, len(self._items), self._width):
                # How a product rounds can depend on its shape. So that equal items always tie, the
                # last tile is as wide as the others, and overlaps the one before it.
                overlap = max(0, first + self._width - len(self._items))
                items, bias = self._operands(slice(first - overlap, first - overlap + self._width))
                for rows, queries, out in blocks:
                    scores = self._product(queries, items, bias, out)
                    read(Tile(rows, first, scores[:, overlap:].contiguous() if overlap else scores))

        self._run(scan_part)

    def scores_of(self, ids: Tensor) -> Tensor:
        """Each query's score [B] for its entry of `ids` [B], rounded as it is in its tile."""
        found = torch.empty(len(ids), dtype=self.dtype, device=self.device)

        def score_part(part: slice) -> None:
            for rows, queries, out in self._query_blocks(self._starts[part]):
                chosen: Tensor | slice = slice(None)
                columns = ids[rows]
                if self._width < len(self._items):
                    chosen = functional.pad(columns, (0, self._width - len(columns)))
                    columns = torch.arange(len(columns), device=self.device)
                scores = self._product(queries, *self._operands(chosen), out)
                found[rows] = scores.gather(1, columns[:, None])[:, 0]

        self._run(score_part)
        return found

    def _run(self, task: Callable[[slice], None]) -> None:
        if host.is_readable(self._queries) and not self._is_autocast:  # it holds for one thread
            run_torch_in_parts(task, len(self._starts))
        else:
            task(slice(None))

    def _query_blocks(self, starts: range) -> list[tuple[slice, Tensor, Tensor | None]]:
        """Each block's rows, its queries, and the memory for its scores unless they are cast."""
        is_cast = self._is_autocast or self._queries.dtype != self.dtype
        memory = None if is_cast else self._queries.new_empty(self._rows, self._width)
        blocks = [slice(at, min(at + self._rows, len(self._queries))) for at in starts]
        return [
            (
                rows,
                self._queries[rows],
                None if memory is None else memory[: rows.stop - rows.start],
            )
            for rows in blocks
        ]

    def _operands(self, ids: Tensor | slice) -> tuple[Tensor, Tensor | None]:
        bias = None if self._bias is None else self._bias[ids]
        return self._items[ids].to(self._queries.dtype).T, bias

    def _product(
        self, queries: Tensor, items: Tensor, bias: Tensor | None, out: Tensor | None
    ) -> Tensor:
        if out is None:
            return functional.linear(queries, items.T, bias).to(self.dtype)
        if bias is None:
            return torch.mm(queries, items, out=out)
        return torch.addmm(bias, queries, items, out=out)


class ScoredRows:
    """The same interface for scores that are no dot products. A tile is a few whole rows.

    Args:
        score: Gives the scores [b, N] of some of `queries` [B].
        rows: How many queries it gets at a time.
    """

    def __init__(
        self, score: Callable[[Tensor], Tensor], queries: Tensor, num_items: int, rows: int
    ) -> None:
        self._score, self._queries, self._rows = score, queries, rows
        self.shape, self.device = (len(queries), num_items), queries.device
        self._first: Tensor | None = self._scores(0)
        self.dtype = self._first.dtype

    def scan(self, read: Callable[[Tile], None]) -> None:
        for start in range(0, len(self._queries), self._rows):
            scores, self._first = self._scores(start) if self._first is None else self._first, None
            read(Tile(slice(start, start + len(scores)), 0, scores))

    def _scores(self, start: int) -> Tensor:
        scores = self._score(queries := self._queries[start : start + self._rows])
        if not isinstance(scores, Tensor) or scores.shape != (len(queries), self.shape[1]):
            raise DataError(
                f"The scores of all items must be a tensor [{len(queries)}, {self.shape[1]}], not "
                f"{_described(scores)}."
            )
        dtype = torch.float64 if scores.dtype == torch.float64 else torch.float32
        # Readers overwrite a tile, and the model may keep the tensor that it returned.
        return scores.detach().to(dtype, memory_format=torch.contiguous_format, copy=True)


class Scores(Protocol):
    """Scores [B, N] that can be read a tile at a time, as those of the two classes above."""

    shape: tuple[int, int]
    device: torch.device
    dtype: torch.dtype

    def scan(self, read: Callable[[Tile], None]) -> None: ...


class Cells:
    """Reads from tiles the scores of the pairs in `table`, which has a row for each query.

    Attributes:
        scores: [pairs], in the table's order. It is complete once every tile has been read.
    """

    def __init__(self, table: RowSets, dtype: torch.dtype) -> None:
        self._table = table
        self.scores = torch.zeros(len(table.pairs), dtype=dtype, device=table.device)
        self._arrays = None
        if host.is_readable(self.scores):
            cursors = table.offsets[:-1].clone()
            self._arrays = host.arrays(cursors, table.offsets[1:], table.pairs, self.scores)

    def read(self, tile: Tile, erase: bool = False) -> None:
        """With `erase`, these cells become -inf in the tile, so that no ranking takes them."""
        rows, first, scores = tile
        if len(self.scores) == 0:
            return
        if self._arrays is not None:
            from .top_k_kernels import read_cells  # Numba is slow to import, and a GPU needs none

            read_cells(scores.numpy(), rows.start, first, erase, *self._arrays)
            return
        # Choosing the tile's pairs would wait for the device. The others all go to cell 0.
        row, column = self._table.pairs[:, 0] - rows.start, self._table.pairs[:, 1] - first
        is_inside = (row >= 0) & (row < len(scores)) & (column >= 0) & (column < scores.shape[1])
        cell, flat = (row.long() * scores.shape[1] + column) * is_inside, scores.view(-1)
        self.scores = flat[cell].where(is_inside, self.scores)
        if erase:
            corner = flat[:1].masked_fill((is_inside & (cell == 0)).any(), -torch.inf)
            flat.scatter_(0, cell, corner.expand_as(cell).masked_fill(is_inside, -torch.inf))


def is_in_range(ids: Tensor, id_range: Tensor) -> Tensor:
    """Whether `ids` lie from `id_range[..., 0]` up to `id_range[..., 1]`. They broadcast."""
    return (ids >= id_range[..., 0]) & (ids < id_range[..., 1])


def ranges_or_all(id_range: Tensor | None, shape: tuple[int, int]) -> Tensor:
    """int64 [B, 2] for the CPU kernels, which take a range for every query."""
    if id_range is None:
        return torch.from_numpy(np.full((shape[0], 2), [0, shape[1]], np.int64))
    return id_range.long().clamp(0, shape[1])  # so that the kernels' differences cannot overflow


def columns_in_range(tile: Tile, id_range: Tensor) -> Tensor:
    """bool [b, t]: the cells of `tile` whose items lie in their query's row of `id_range`."""
    ids = torch.arange(tile.first, tile.first + tile.scores.shape[1], device=id_range.device)
    return is_in_range(ids, id_range[tile.rows, None])


def check_filters(scores: DotProducts, exclude: object, id_range: object) -> None:
    """Refuse an `exclude` or an `id_range` that does not fit the scores."""
    count, num_items = scores.shape
    if exclude is not None:
        if not isinstance(exclude, RowSets):
            raise DataError(
                f"exclude must be a Ragged with a row of ids for each query, not "
                f"{type(exclude).__name__}. Make one with Ragged.from_lists or Ragged.from_pairs."
            )
        if len(exclude.offsets) - 1 != count or exclude.num_ids > max(1, num_items):
            raise DataError(
                f"exclude has {len(exclude.offsets) - 1:,} rows of num_ids={exclude.num_ids:,}, "
                f"but there are {count:,} queries and {num_items:,} items."
            )
        if exclude.device != scores.device:
            raise DataError(f"exclude is on {exclude.device}, and the vectors on {scores.device}.")
    if id_range is not None:
        check_indices("id_range", id_range, (count, 2), scores.device)


def check_indices(name: str, given: Any, shape: tuple[int, ...], device: torch.device) -> None:
    is_index = isinstance(given, Tensor) and given.dtype in (torch.int64, torch.int32)
    if not is_index or (given.shape, given.device) != (shape, device):
        raise DataError(f"{name} must be int64 {list(shape)} on {device}, not {_described(given)}.")


def _check_vectors(queries: Any, items: Any, bias: Any) -> None:
    are_tables = all(
        isinstance(t, Tensor) and t.is_floating_point() and (t.ndim, t.layout) == (2, torch.strided)
        for t in (queries, items)
    )
    if not are_tables or (queries.shape[1], queries.device) != (items.shape[1], items.device):
        raise DataError(
            "queries and items must be floating-point tensors [B, d] and [N, d] on one device, "
            f"not {_described(queries)} and {_described(items)}."
        )
    fits = isinstance(bias, Tensor) and (bias.shape, bias.device) == (items.shape[:1], items.device)
    if bias is not None and not fits:
        raise DataError(
            f"bias must be a tensor [{len(items)}] on {items.device}, not {_described(bias)}."
        )


def _described(given: object) -> str:
    if not isinstance(given, Tensor):
        return type(given).__name__
    return f"{str(given.dtype).removeprefix('torch.')} {list(given.shape)} on {given.device}"
