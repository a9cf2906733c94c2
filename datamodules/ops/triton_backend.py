"""The CUDA back end. A call is one launch, and keys are scalars, so nothing waits for a copy."""

from typing import Any

import torch
from torch import Tensor

from . import torch_backend, triton_distinct, triton_neighbours, triton_padding
from . import triton_kernels as kernels
from .row_sets import RowSets
from .spec import Divisor, Draws, Permutation, Recipe
from .triton_launch import launch

padding = triton_padding
neighbours = triton_neighbours
# This has no kernel. Torch runs it for many batches at once, and never waits for the device.
draw_below = torch_backend.draw_below

_LANES_PER_THREAD = 2  # registers spill with four


def permute(permutation: Permutation, positions: range, device: torch.device) -> Tensor:
    slots = torch.empty(len(positions), dtype=torch.int64, device=device)
    arguments = _order_arguments(permutation, positions)
    launch(kernels.permute, slots, _LANES_PER_THREAD, slots=slots, **arguments)
    return slots


def draw(table: RowSets, rows: Tensor, counters: Tensor, draws: Draws) -> Tensor:
    drawn = torch.empty_like(rows)
    arguments = {"rows": rows, "counters": counters, **_draw_arguments(table, draws)}
    launch(kernels.draw, drawn, _LANES_PER_THREAD, drawn=drawn, **arguments)
    return drawn


def draw_distinct(
    table: RowSets, rows: Tensor, available: Tensor, groups: Tensor, draws: Draws
) -> Tensor:
    entries = rows.new_empty(len(rows), draws.per_pair)
    spare, (_, multiplier, shift) = torch.empty_like(entries), Divisor.of(draws.per_pair)

    def run(kernel: Any, **arguments: Any) -> None:
        sizes = {"per_pair": draws.per_pair, "multiplier": multiplier, "shift": shift}
        launch(kernel, entries, _LANES_PER_THREAD, entries=entries, **sizes, **arguments)

    run(triton_distinct.distinct_codes, available=available, groups=groups, key=draws.key)
    for level in range((draws.per_pair - 1).bit_length()):
        run(triton_distinct.distinct_merge, merged=spare, run=1 << level)
        entries, spare = spare, entries
    run(
        triton_distinct.distinct_ids,
        rows=rows,
        available=available,
        drawn=spare,
        pairs=table.pairs,
        offsets=table.offsets,
        id_ranges=table.id_ranges,
        num_ids=table.num_ids,
    )
    return spare


def contains(table: RowSets, rows: Tensor, ids: Tensor) -> Tensor:
    rows, ids = torch.broadcast_tensors(rows, ids)
    is_held = rows.new_empty(rows.shape, dtype=torch.uint8)
    width, multiplier, shift = Divisor.of(rows.shape[1])
    launch(
        kernels.contains,
        is_held,
        _LANES_PER_THREAD,
        rows=rows,
        ids=ids,
        is_held=is_held,
        width=width,
        multiplier=multiplier,
        shift=shift,
        rows_down=rows.stride(0),
        rows_across=rows.stride(1),
        ids_down=ids.stride(0),
        ids_across=ids.stride(1),
        **_table_arguments(table),
    )
    return is_held.view(torch.bool)


def absent_mask(table: RowSets, rows: Tensor, pool: Tensor) -> Tensor:
    mask = rows.new_empty(len(rows), len(pool), dtype=torch.uint8)
    width, multiplier, shift = Divisor.of(max(1, len(pool)))
    launch(
        kernels.absent_mask,
        mask,
        _LANES_PER_THREAD,
        rows=rows,
        pool=pool,
        mask=mask,
        width=width,
        multiplier=multiplier,
        shift=shift,
        id_ranges=table.id_ranges,
        **_table_arguments(table),
    )
    return mask.view(torch.bool)


def sample(table: RowSets, recipe: Recipe, positions: range) -> tuple[Tensor, Tensor, Tensor]:
    rows, members, third = recipe.empty_columns(len(positions), table.device)
    lanes_per_pair = Divisor.of(recipe.draws.per_pair + (recipe.layout == "labelled"))
    launch(
        kernels.sample,
        third,
        _LANES_PER_THREAD,
        rows=rows,
        members=members,
        third=third,
        sampled=table.pairs if recipe.pairs is None else recipe.pairs,
        order=recipe.order,
        values=recipe.values,
        multiplier=lanes_per_pair.multiplier,
        shift=lanes_per_pair.shift,
        LAYOUT=recipe.layout,
        **_order_arguments(recipe.permutation, positions),
        **_draw_arguments(table, recipe.draws),
    )
    return rows, members, third


def _order_arguments(permutation: Permutation, positions: range) -> dict[str, Any]:
    return {
        "first": positions.start,
        "step": positions.step,
        "size": permutation.size,
        "order_key": permutation.key,
        "low_bits": permutation.low_bits,
        "high_radix": permutation.high_radix,
        "rounds": permutation.rounds,
    }


def _draw_arguments(table: RowSets, draws: Draws) -> dict[str, Any]:
    weights = table.weights
    return {
        "alias": weights and weights.alias,
        "below": weights and weights.below,
        "held": weights and weights.held,
        "coin_bits": weights.coin_bits if weights else 0,
        "id_ranges": table.id_ranges,
        "draw_key": draws.key,
        "per_pair": draws.per_pair,
        "DISTINCT": draws.distinct and draws.per_pair > 0,
        **_table_arguments(table),
    }


def _table_arguments(table: RowSets) -> dict[str, Any]:
    return {
        "pairs": table.pairs,
        "offsets": table.offsets,
        "bitmap": table.bitmap,
        "last_bit": 8 * len(table.bitmap) - 1,
        "window": table.window,
        "id_mask": table.id_mask,
        "num_ids": table.num_ids,
        "EXACT_BITMAP": table.bitmap_is_exact,
    }
