"""The readable reference, which runs on any device. `Backend` describes its main functions.

Unlike the kernels, it waits for the device a few times per chunk to learn what is left to draw.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from . import spec, torch_neighbours, torch_padding
from .row_sets import RowSets
from .spec import Draws, Permutation, Recipe
from .take import serial, take_columns
from .torch_random import LOW_32, random_bits, scale, shift_right, uniform
from .weights import Weights

padding = torch_padding
neighbours = torch_neighbours

# (row [n], member [n], counter [n]) -> drawn [n]
DrawFunction = Callable[[Tensor, Tensor, Tensor], Tensor]


def permute(permutation: Permutation, positions: range, device: torch.device) -> Tensor:
    keys = random_bits(permutation.key, torch.arange(2 * permutation.rounds, device="cpu")) & LOW_32
    round_keys = keys.view(-1, 2).tolist()
    slots = _feistel(_as_tensor(positions, device), permutation, round_keys)
    while len(outside := (slots >= permutation.size).nonzero().view(-1)):
        slots[outside] = _feistel(slots[outside], permutation, round_keys)
    return slots


def draw(
    table: RowSets, rows: Tensor, counters: Tensor, draws: Draws, *, may_wait: bool = False
) -> Tensor:
    """`may_wait` saves work: each step then takes only the rows that the earlier ones left."""
    if draws.distinct:
        return _absent_id(table, rows, _distinct_rank(table.num_absent(rows), counters, draws))
    if not (may_wait or rows.is_cpu):
        drawn = _search(table, rows, counters, draws.key)
        for stream in reversed(range(spec.GUESSES)):  # the first good guess is written last
            guess = _guess(table, rows, counters, draws.key, stream)
            drawn = drawn.where(holds(table, rows, guess), guess)
        return drawn
    drawn = torch.empty_like(rows)
    pending = torch.arange(len(rows), device=rows.device)
    for stream in range(spec.GUESSES):
        own = rows[pending]
        drawn[pending] = guess = _guess(table, own, counters[pending], draws.key, stream)
        pending = pending[holds(table, own, guess)]
    drawn[pending] = _search(table, rows[pending], counters[pending], draws.key)
    return drawn


def _guess(table: RowSets, rows: Tensor, counters: Tensor, key: int, stream: int) -> Tensor:
    """Draw from all the ids in each row's range, whether the row holds them or not."""
    first, size = table.id_range(rows)
    guess = first + uniform(key, counters, stream, size)
    if (weights := table.weights) is None:
        return guess
    bits = random_bits(key ^ spec.COIN_KEY, counters * spec.STREAMS + stream)
    keep, other = weights.alias[guess].unbind(1)
    return guess.where(shift_right(bits, 64 - weights.coin_bits) < keep, other)


def _search(table: RowSets, rows: Tensor, counters: Tensor, key: int) -> Tensor:
    """Draw from the ids that each row lacks, by a binary search."""
    if table.weights is None:
        rank = uniform(key, counters, spec.GUESSES, table.num_absent(rows))
        return _absent_id(table, rows, rank)
    bits = random_bits(key, counters * spec.STREAMS + spec.GUESSES)
    return _weighted_absent_id(table, table.weights, rows, bits)


def draw_below(table: RowSets, rows: Tensor, counters: Tensor, key: int, limits: Tensor) -> Tensor:
    num_absent = table.num_absent(rows) - (table.num_ids - limits)
    return _absent_id(table, rows, uniform(key, counters, spec.GUESSES, num_absent))


def draw_distinct(
    table: RowSets, rows: Tensor, available: Tensor, groups: Tensor, draws: Draws
) -> Tensor:
    k = torch.arange(draws.per_pair, device=rows.device)
    left = (available[:, None] - k).clamp_(min=0)
    codes = uniform(draws.key, groups[:, None] * draws.per_pair + k, spec.GUESSES, left)
    return _absent_id(table, rows[:, None], _decoded(codes)).masked_fill_(left == 0, -1)


def contains(table: RowSets, rows: Tensor, ids: Tensor) -> Tensor:
    if not (table.bitmap_is_exact or rows.is_cpu):  # picking out the set bits would have to wait
        return holds(table, *torch.broadcast_tensors(rows, ids))
    bit = (rows * table.window + (ids & table.id_mask)).bitwise_and_(8 * len(table.bitmap) - 1)
    byte = table.bitmap.index_select(0, (bit >> 3).view(-1)).view_as(bit)
    is_held = ((byte >> (bit.byte() & 7)) & 1).bool() & ((ids >= 0) & (ids < table.num_ids))
    if table.bitmap_is_exact:
        return is_held
    rows, ids = torch.broadcast_tensors(rows, ids)
    suspects = is_held.nonzero(as_tuple=True)
    return is_held.index_put_(suspects, holds(table, rows[suspects], ids[suspects]))


def absent_mask(table: RowSets, rows: Tensor, pool: Tensor) -> Tensor:
    first, size = table.id_range(rows[:, None])
    return ~contains(table, rows[:, None], pool[None]) & (pool >= first) & (pool < first + size)


def sample(table: RowSets, recipe: Recipe, positions: range) -> tuple[Tensor, Tensor, Tensor]:
    slots = recipe.given_slots(positions)
    if slots is None:
        slots = permute(recipe.permutation, positions, table.device)

    def draw_ids(rows: Tensor, members: Tensor, counters: Tensor) -> Tensor:
        return draw(table, rows, counters, recipe.draws, may_wait=True)

    return assemble(table, recipe, slots, draw_ids)


def draw_places(lengths: Tensor, counters: Tensor, key: int) -> Tensor:
    """Draw a uniform position in each of the rows that have `lengths`, or 0 in an empty one."""
    return uniform(key, counters, spec.GUESSES, lengths)


def assemble(
    table: RowSets, recipe: Recipe, slots: Tensor, draw_ids: DrawFunction
) -> tuple[Tensor, Tensor, Tensor]:
    """Make the recipe's columns for `slots`, with the negatives that `draw_ids` gives."""
    per_pair = recipe.draws.per_pair
    pair = torch.empty_like(slots)
    serial(pair)[...] = serial(slots) // spec.slots_per_pair(recipe.layout, per_pair)
    pairs = table.pairs if recipe.pairs is None else recipe.pairs
    row, member = take_columns(pairs, pair)
    if recipe.layout == "triples":
        return row, member, draw_ids(row, member, slots)
    if recipe.layout == "grouped":
        counters = pair[:, None] * per_pair + torch.arange(per_pair, device=pair.device)
        rows, members = row.repeat_interleave(per_pair), member.repeat_interleave(per_pair)
        return row, member, draw_ids(rows, members, counters.view(-1)).reshape(-1, per_pair)
    is_drawn = slots % (1 + per_pair) > 0
    if per_pair:
        member[is_drawn] = draw_ids(row[is_drawn], member[is_drawn], (slots - pair - 1)[is_drawn])
    label = (~is_drawn).float()
    return row, member, label if recipe.values is None else recipe.values[pair].where(~is_drawn, 0)


def holds(table: RowSets, rows: Tensor, ids: Tensor) -> Tensor:
    """Whether each row holds its id: bool, shaped as `rows` and `ids` are."""
    if len(table.pairs) == 0:
        return torch.zeros_like(rows, dtype=torch.bool)
    up_to = _count_members(table, rows, lambda member, _: member <= ids)
    last = table.pairs[(table.offsets[rows] + up_to - 1).clamp(min=0), 1]
    return (up_to > 0) & (last == ids)


def _as_tensor(positions: range, device: torch.device) -> Tensor:
    # torch.arange works out its length in floating point, which is wrong beyond 2**53.
    return torch.arange(len(positions), device=device) * positions.step + positions.start


def _stir(digit: Tensor, other: Tensor, key: int, radix: int) -> Tensor:
    bits = (other ^ key) * spec.ROUND_1 & LOW_32
    bits = (bits ^ (bits >> 15)) * spec.ROUND_2 & LOW_32
    return (digit + (bits * radix >> 32)) % radix


def _feistel(cells: Tensor, permutation: Permutation, round_keys: list[list[int]]) -> Tensor:
    low_radix = 1 << permutation.low_bits
    high, low = cells >> permutation.low_bits, cells & (low_radix - 1)
    for high_key, low_key in round_keys:
        high = _stir(high, low, high_key, permutation.high_radix)
        low = _stir(low, high, low_key, low_radix)
    return high * low_radix + low


def _count_members(
    table: RowSets, rows: Tensor, test: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Count each row's members that pass `test(member, its rank)`. They must come first."""
    start = table.offsets[rows]
    length = table.offsets[rows + 1] - start
    count = torch.zeros_like(start)
    for step in reversed(range(table.search_steps)):
        rank = count + ((1 << step) - 1)
        entry = (start + rank).clamp(max=len(table.pairs) - 1)
        count = count + ((rank < length) & test(table.pairs[entry, 1], entry - start)) * (1 << step)
    return count


def _absent_id(table: RowSets, rows: Tensor, rank: Tensor) -> Tensor:
    """Each row's rank-th absent id. `member - j` ids are absent below the j-th member."""
    rank = rank + table.id_range(rows)[0]
    return rank + _count_members(table, rows, lambda member, j: member - j <= rank)


def _weighted_absent_id(table: RowSets, weights: Weights, rows: Tensor, bits: Tensor) -> Tensor:
    """Like `_absent_id`, but it picks a point within the total weight of the absent ids."""
    start, below = table.offsets[rows], weights.below

    def weight_of_first(members: Tensor) -> Tensor:
        return weights.held[start + members] - weights.held[start]

    point = scale(bits, below[-1] - weight_of_first(table.offsets[rows + 1] - start))
    passed = _count_members(table, rows, lambda id_, j: below[id_] - weight_of_first(j) <= point)
    return torch.searchsorted(below, point + weight_of_first(passed), right=True) - 1


def _distinct_rank(num_absent: Tensor, counters: Tensor, draws: Draws) -> Tensor:
    """Decode a Lehmer code: draw k picks among what the pair's k earlier draws left over."""
    k = counters % draws.per_pair
    rank = uniform(draws.key, counters, spec.GUESSES, num_absent - k)
    for earlier in reversed(range(draws.per_pair - 1)):
        taken = uniform(draws.key, counters - k + earlier, spec.GUESSES, num_absent - earlier)
        rank += (earlier < k) & (rank >= taken)
    return rank


def _decoded(codes: Tensor) -> Tensor:
    """What `_distinct_rank` gives for each draw, for whole rows of Lehmer codes [n, count].

    Runs of draws are joined two at a time. Each run has its ranks among the ids that were left when
    it began. To the later of two runs, the earlier one's ranks are like the members of a row.
    """
    count, run = codes.shape[1], 1
    while run < count:
        whole = count - count % (2 * run)
        _skip_taken(*codes[:, :whole].unflatten(1, (-1, 2, run)).unbind(2))
        if whole + run < count:
            _skip_taken(codes[:, whole : whole + run], codes[:, whole + run :])
        run *= 2
    return codes


def _skip_taken(taken: Tensor, ranks: Tensor) -> None:
    """Turn `ranks` among the ids that are not `taken` into ranks among all of them, in place."""
    free_below = taken.sort().values - torch.arange(taken.shape[-1], device=taken.device)
    ranks += torch.searchsorted(free_below.contiguous(), ranks.contiguous(), right=True)
