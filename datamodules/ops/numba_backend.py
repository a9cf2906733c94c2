"""The CPU back end. It hands tensors to the Numba kernels, one part to each thread."""

import numpy as np
import torch
from torch import Tensor

from . import distinct_kernels, mask_kernels, numba_neighbours, numba_padding, torch_backend
from . import numba_kernels as kernels
from .draw_kernels import Fields, Table
from .jit import Array
from .row_sets import RowSets
from .spec import Divisor, Draws, Permutation, Recipe, slots_per_pair
from .threads import run_in_parts

padding = numba_padding
neighbours = numba_neighbours
draw_below = torch_backend.draw_below  # This has no kernel.

_SAMPLERS = {"triples": kernels.triples, "grouped": kernels.grouped, "labelled": kernels.labelled}
_LOOKUPS_PER_DRAW = 8  # threads measure their work in draws
_CELLS_PER_DRAW = 128
_NO_INDICES = np.empty(0, np.uint64)
_NO_WORDS = np.empty(0, np.uint32)
_NO_VALUES = np.empty(0, np.float32)


def permute(permutation: Permutation, positions: range, device: torch.device) -> Tensor:
    slots = torch.empty(len(positions), dtype=torch.int64, device=device)
    order, out = (_fields(permutation), _NO_INDICES), _unsigned(slots)

    def task(part: slice) -> None:
        kernels.permute(order, positions[part].start, positions.step, out[part])

    run_in_parts(task, len(positions))
    return slots


def draw(table: RowSets, rows: Tensor, counters: Tensor, draws: Draws) -> Tensor:
    drawn = torch.empty_like(rows)
    arrays = [_unsigned(tensor) for tensor in (rows, counters, drawn)]

    def task(part: slice) -> None:
        kernels.draw(_table(table), _fields(draws), *(array[part] for array in arrays))

    run_in_parts(task, len(rows))
    return drawn


def draw_distinct(
    table: RowSets, rows: Tensor, available: Tensor, groups: Tensor, draws: Draws
) -> Tensor:
    drawn = rows.new_empty(len(rows), draws.per_pair)
    arrays = [_unsigned(tensor) for tensor in (rows, available, groups, drawn)]

    def task(part: slice) -> None:
        own = (array[part].reshape(-1) for array in arrays)
        distinct_kernels.draw_distinct(_table(table), draws.key, draws.per_pair, *own)

    run_in_parts(task, len(rows), draws.per_pair)
    return drawn


def contains(table: RowSets, rows: Tensor, ids: Tensor) -> Tensor:
    is_held = np.empty(np.broadcast_shapes(rows.shape, ids.shape), np.bool_)
    shared, cells = (_table(table), _unsigned(rows), _unsigned(ids)), is_held.reshape(-1)

    def task(part: slice) -> None:
        first, stop = part.start * _LOOKUPS_PER_DRAW, part.stop * _LOOKUPS_PER_DRAW
        kernels.contains(*shared, first, cells[first:stop])

    run_in_parts(task, -(-len(cells) // _LOOKUPS_PER_DRAW))
    return torch.from_numpy(is_held)


def absent_mask(table: RowSets, rows: Tensor, pool: Tensor) -> Tensor:
    mask = np.empty((len(rows), len(pool)), np.bool_)
    fields, own, ids = _table(table), _unsigned(rows), _unsigned(pool)

    def task(part: slice) -> None:
        mask_kernels.absent_mask(fields, own[part], ids, mask[part])

    run_in_parts(task, len(rows), len(pool) // _CELLS_PER_DRAW)
    return torch.from_numpy(mask)


def sample(table: RowSets, recipe: Recipe, positions: range) -> tuple[Tensor, Tensor, Tensor]:
    columns = recipe.empty_columns(len(positions), table.device)
    rows, members = _unsigned(columns[0]), _unsigned(columns[1])
    third = columns[2].numpy() if recipe.layout == "labelled" else _unsigned(columns[2])
    given = _NO_INDICES if recipe.order is None else _unsigned(recipe.order)
    shared = (
        _table(table),
        _fields(recipe.draws),
        _pairs(table, recipe.pairs),
        _fields(Divisor.of(slots_per_pair(recipe.layout, recipe.draws.per_pair))),
        _NO_VALUES if recipe.values is None else recipe.values.numpy(),
        (_fields(recipe.permutation), given),
    )

    def task(part: slice) -> None:
        outputs = rows[part], members[part], third[part].reshape(-1)
        _SAMPLERS[recipe.layout](*shared, positions[part].start, positions.step, *outputs)

    run_in_parts(task, len(positions), columns[2].shape[1:].numel())
    return columns


def _unsigned(indices: Tensor) -> Array:
    return indices.numpy().view(np.uint64)


def _words(numbers: Tensor) -> Array:
    return numbers.numpy().view(np.uint32).ravel()


def _fields(description: Permutation | Draws | Divisor) -> Fields:
    return tuple(map(int, description))


def _pairs(table: RowSets, given: Tensor | None) -> kernels.Pairs:
    if given is not None or table.packed_pairs is None:
        pairs = table.pairs if given is None else given
        return _words(pairs), 1, 0, 2**32 - 1
    words, bits = table.packed_pairs
    return words, 0, bits, 2**bits - 1


def _table(table: RowSets) -> Table:
    pairs, offsets = _words(table.pairs), _unsigned(table.offsets)
    weights = (_NO_INDICES, _NO_INDICES, _NO_INDICES, 0)
    if given := table.weights:
        weights = (
            _unsigned(given.alias).ravel(),
            _unsigned(given.below),
            _unsigned(given.held),
            given.coin_bits,
        )
    bitmap = table.bitmap.numpy(), table.window, table.id_mask
    id_ranges = _NO_WORDS if table.id_ranges is None else _words(table.id_ranges)
    return pairs, offsets, bitmap, table.num_ids, table.bitmap_is_exact, weights, id_ranges
