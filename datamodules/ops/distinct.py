"""Makes distinct draws a whole pair at a time, where that is faster than one draw at a time.

A single draw must decode all the earlier draws of its pair, so K of them take a time of K squared.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from .backends import Backend
from .row_sets import RowSets
from .spec import Draws, Recipe
from .take import take_columns

_MOST_SINGLE_DRAWS = 8


def needs_groups(draws: Draws) -> bool:
    """Whether a pair has so many distinct draws that they should be made together."""
    return draws.distinct and draws.per_pair > _MOST_SINGLE_DRAWS


def slots_at(backend: Backend, recipe: Recipe, positions: range, device: torch.device) -> Tensor:
    """int64 [n]: the slots at `positions`, in the recipe's given order or in its shuffle."""
    given = recipe.given_slots(positions)
    return backend.permute(recipe.permutation, positions, device) if given is None else given


def sample(
    backend: Backend, table: RowSets, recipe: Recipe, positions: range
) -> tuple[Tensor, Tensor, Tensor]:
    """What `backend.sample` gives, but in the grouped layout in a time linear in `per_pair`."""
    if recipe.layout != "grouped" or not needs_groups(recipe.draws):
        return backend.sample(table, recipe, positions)
    pair = slots_at(backend, recipe, positions, table.device).contiguous()
    row, member = take_columns(table.pairs if recipe.pairs is None else recipe.pairs, pair)
    return row, member, backend.draw_distinct(table, row, table.num_absent(row), pair, recipe.draws)


def blocks(
    backend: Backend, table: RowSets, rows: Tensor, draws: Draws, block_size: int
) -> Iterator[tuple[slice, Tensor]]:
    """Yield each block's slice of the pairs, and its distinct draws as int64 [pairs, per_pair].

    Args:
        rows: [pairs], the row of each pair. Every row must lack enough ids.
        block_size: About how many draws a block has.
    """
    step = max(1, block_size // draws.per_pair)
    for start in range(0, len(rows), step):
        own = rows[start : start + step].long().contiguous()
        groups = torch.arange(start, start + len(own), device=rows.device)
        drawn = backend.draw_distinct(table, own, table.num_absent(own), groups, draws)
        yield slice(start, start + len(own)), drawn
