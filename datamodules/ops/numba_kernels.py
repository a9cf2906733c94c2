"""Serial CPU kernels that permute, gather and draw. spec.py defines the terms.

Each kernel takes a small block of examples through one stage after another. The stages that only
hash vectorise. Those that read the tables prefetch, so that their cache misses overlap.

All integers are unsigned, because Numba turns arithmetic on mixed signs into floats, and checks
signed indices for wrap-around. Each layout has its own kernel, so that a process compiles only the
one that it uses. The kernels share these arguments:

- `permutation`, `draws` and `slots_per_pair` are the fields of a `Permutation`, a `Draws` and a
  `Divisor` from spec.py, as tuples.
- `order` is (permutation, an explicit order or an empty array).
- `first` and `stride` give the positions to make: output i is for position `first + i * stride`.
"""

from typing import Any

import numpy as np
from numba import uint32 as u32
from numba import uint64 as u64

from . import spec
from .draw_kernels import (
    AHEAD,
    BITS,
    BLOCK,
    PENDING,
    SCRATCH_ROWS,
    Fields,
    Table,
    bit_number,
    confirm,
    draw_block,
    guess,
    is_set,
    random,
    request_bit,
    settle,
    sift,
)
from .jit import Array, high_product, inlined, kernel, prefetch, step

Order = tuple[Fields, Array]
# (words, wide, shift, mask), which describes pairs of one word or of two in the same way. Pair p
# has the row `words[p << wide] >> shift` and the member `words[(p << wide) + wide] & mask`.
Pairs = tuple[Array, int, int, int]

_LINE = 8  # the int64 in a cache line


@inlined
def _scramble(digit: int, key: int) -> Any:
    bits = u32(u32(digit ^ key) * u32(spec.ROUND_1))
    return u32(u32(bits ^ (bits >> u32(15))) * u32(spec.ROUND_2))


@step
def _feistel(cells: Array, permutation: Fields, digits: Array) -> Any:
    """Pass `cells` through the Feistel network, in place.

    The result has its top bit set if any cell is now beyond the permutation's size.
    """
    size, key, low_bits, high_radix, rounds = permutation
    high, low, count = digits[0], digits[1], len(cells)
    radix, low_mask, unused = u32(high_radix), u32((1 << low_bits) - 1), u32((32 - low_bits) & 31)
    for i in range(count):
        high[i], low[i] = cells[i] >> u64(low_bits), cells[i] & low_mask
    for turn in range(rounds):
        round_key = u32(random(u64(key), u64(2 * turn)))
        for i in range(count):
            total = u32(high[i] + u32(u64(_scramble(low[i], round_key)) * u64(radix) >> u64(32)))
            # This is total % radix: if total < radix, the subtraction wraps to a larger number.
            high[i] = min(total, u32(total - radix))
        round_key = u32(random(u64(key), u64(2 * turn + 1)))
        for i in range(count):
            low[i] = u32(low[i] + u32(_scramble(high[i], round_key) >> unused)) & low_mask
    room = u64(0)
    for i in range(count):
        cells[i] = u64(high[i]) << u64(low_bits) | u64(low[i])
        room |= u64(size - 1) - cells[i]
    return room


@step
def _find_slots(order: Order, first: int, stride: int, slots: Array, digits: Array) -> None:
    permutation, given = order
    if len(given):
        for i in range(len(slots)):
            slots[i] = given[u64(first + i * stride)]
        return
    for i in range(len(slots)):
        slots[i] = first + i * stride
    if _feistel(slots, permutation, digits) >> u64(63):
        for i in range(len(slots)):
            while slots[i] >= u64(permutation[0]):
                _feistel(slots[i : i + 1], permutation, digits)


@step
def _number_pairs(slots: Array, slots_per_pair: Fields, numbers: Array) -> None:
    """Find the number of each slot's pair. A shift vectorises, and the multiplication does not."""
    value, multiplier, shift = slots_per_pair
    if value == 1 << shift:
        for i in range(len(slots)):
            numbers[i] = slots[i] >> u64(shift)
    else:
        for i in range(len(slots)):
            numbers[i] = high_product(slots[i] << u64(3), u64(multiplier)) >> u64(shift)


@inlined
def _request_pair(pairs: Pairs, number: int) -> None:
    prefetch(pairs[0], number << u64(pairs[1]))


@inlined
def _pair(pairs: Pairs, number: int) -> tuple[Any, Any]:
    words, wide, shift, mask = pairs
    at = number << u64(wide)
    return u64(words[at]) >> u64(shift), u64(words[at + u64(wide)]) & u64(mask)


@step
def _gather(pairs: Pairs, numbers: Array, rows: Array, members: Array) -> None:
    for i in range(len(rows)):
        _request_pair(pairs, numbers[i])
    for i in range(len(rows)):
        rows[i], members[i] = _pair(pairs, numbers[i])


@inlined
def _gather_and_draw(
    table: Table, draws: Fields, pairs: Pairs, numbers: Array, counters: Array, is_drawn: Any,
    rows: Array, members: Array, drawn: Array, scratch: Array,
) -> None:  # fmt: skip
    """Gather the pairs `numbers`, and draw an id for each, or for those where `is_drawn` is 1.

    A slot misses the cache for its pair, and then for its bit of the bitmap. One loop prefetches
    the pair of a later slot and tests the bit of an earlier one, so that all the misses overlap.
    """
    bits, pending, count, kept = scratch[BITS], scratch[PENDING], len(rows), u64(0)
    always = u64(draws[2])
    if len(table[6]):  # a guess then depends on its row
        _gather(pairs, numbers, rows, members)
    for i in range(min(AHEAD, count)):
        _request_pair(pairs, numbers[i])
    guess(table, u64(draws[0]), u64(0), rows, counters, drawn, scratch)
    for i in range(count + AHEAD):
        if i < count:
            _request_pair(pairs, numbers[u64(i + AHEAD) % u64(BLOCK)])
            if i % _LINE == 0:
                prefetch(rows, i + 2 * AHEAD)
                prefetch(members, i + 2 * AHEAD)
                prefetch(drawn, i + BLOCK)
            row, members[i] = _pair(pairs, numbers[i])
            rows[i] = row
            bit = bit_number(table, row, drawn[i])
            bits[i] = bit = bit if is_drawn is None else bit * is_drawn[i]
            request_bit(table, bit)
        if i >= AHEAD:
            j = pending[kept] = u64(i - AHEAD)
            is_hit = is_set(table, bits[j]) | always
            kept += is_hit if is_drawn is None else is_hit & is_drawn[j]
    settle(table, draws, rows, counters, drawn, kept, scratch)


@step
def _copy_cells(cells: Array, width: int, first: int, out: Array) -> None:
    """Fill `out` from the cell `first` on, as if `cells` were broadcast to [n, width]."""
    line, column, done = first // width, first % width, 0
    while done < len(out):
        source, count = cells[min(line, len(cells) - 1)], min(width - column, len(out) - done)
        if len(source) == 1:
            out[done : done + count] = source[0]
        else:
            for i in range(count):
                out[u64(done + i)] = source[u64(column + i)]
        line, column, done = line + 1, 0, done + count


@kernel
def permute(order: Order, first: int, stride: int, slots: Array) -> None:
    digits = np.empty((2, BLOCK), np.uint32)
    for start in range(0, len(slots), BLOCK):
        _find_slots(order, first + start * stride, stride, slots[start : start + BLOCK], digits)


@kernel
def draw(table: Table, draws: Fields, rows: Array, counters: Array, drawn: Array) -> None:
    scratch = np.empty((SCRATCH_ROWS, BLOCK), np.uint64)
    for start in range(0, len(rows), BLOCK):
        block = slice(start, start + BLOCK)
        draw_block(table, draws, rows[block], counters[block], drawn[block], scratch)


@kernel
def contains(table: Table, rows: Array, ids: Array, first: int, is_held: Array) -> None:
    """Fill `is_held` for the cells from `first` on, of `rows` and `ids` [n or 1, width or 1]."""
    scratch = np.empty((SCRATCH_ROWS + 2, BLOCK), np.uint64)
    pending, num_ids, width = scratch[PENDING], u64(table[3]), max(rows.shape[1], ids.shape[1])
    for start in range(0, len(is_held), BLOCK):
        held = is_held[start : start + BLOCK]
        row, wanted = scratch[-1][: len(held)], scratch[-2][: len(held)]
        _copy_cells(rows, width, first + start, row)
        _copy_cells(ids, width, first + start, wanted)
        suspects = pending[: sift(table, row, wanted, scratch)]
        held[:] = False
        for j in range(confirm(table, row, wanted, suspects, scratch)):
            held[pending[j]] = wanted[pending[j]] < num_ids


@kernel
def triples(
    table: Table, draws: Fields, pairs: Pairs, slots_per_pair: Fields, values: Array, order: Order,
    first: int, stride: int, rows: Array, members: Array, drawn: Array,
) -> None:  # fmt: skip
    digits = np.empty((2, BLOCK), np.uint32)
    scratch = np.empty((SCRATCH_ROWS + 2, BLOCK), np.uint64)
    for start in range(0, len(rows), BLOCK):
        block = slice(start, start + BLOCK)
        row, member, found = rows[block], members[block], drawn[block]
        slots, pair = scratch[-1][: len(row)], scratch[-2]
        _find_slots(order, first + start * stride, stride, slots, digits)
        _number_pairs(slots, slots_per_pair, pair)
        _gather_and_draw(table, draws, pairs, pair, slots, None, row, member, found, scratch)


@kernel
def grouped(
    table: Table, draws: Fields, pairs: Pairs, slots_per_pair: Fields, values: Array, order: Order,
    first: int, stride: int, rows: Array, members: Array, drawn: Array,
) -> None:  # fmt: skip
    """Make the grouped layout. `drawn` is [len(rows), per_pair], flattened."""
    digits = np.empty((2, BLOCK), np.uint32)
    scratch = np.empty((SCRATCH_ROWS + 3, BLOCK), np.uint64)
    pair, repeated, counters, per_pair = scratch[-1], scratch[-2], scratch[-3], draws[1]
    for start in range(0, len(rows), BLOCK):
        row = rows[start : start + BLOCK]
        _find_slots(order, first + start * stride, stride, pair[: len(row)], digits)
        _gather(pairs, pair, row, members[start : start + BLOCK])
        groups = drawn[start * per_pair : (start + BLOCK) * per_pair]
        place, left = u64(0), u64(0)
        owner, counter = u64(0), u64(0)
        for part in range(0, len(groups), BLOCK):
            found = groups[part : part + BLOCK]
            for i in range(len(found)):
                if not left:
                    owner, counter, left = row[place], pair[place] * u64(per_pair), u64(per_pair)
                    place += u64(1)
                repeated[i], counters[i] = owner, counter
                counter, left = counter + u64(1), left - u64(1)
            draw_block(table, draws, repeated[: len(found)], counters, found, scratch)


@kernel
def labelled(
    table: Table, draws: Fields, pairs: Pairs, slots_per_pair: Fields, values: Array, order: Order,
    first: int, stride: int, rows: Array, items: Array, labels: Array,
) -> None:  # fmt: skip
    """Make the labelled layout.

    A slot that holds a member also computes a guess and discards it, which is faster than a branch.
    """
    digits = np.empty((2, BLOCK), np.uint32)
    scratch = np.empty((SCRATCH_ROWS + 4, BLOCK), np.uint64)
    pair, held = scratch[-1], scratch[-2]
    for start in range(0, len(rows), BLOCK):
        block = slice(start, start + BLOCK)
        row, item, label = rows[block], items[block], labels[block]
        slots, is_drawn = scratch[-3][: len(row)], scratch[-4][: len(row)]
        _find_slots(order, first + start * stride, stride, slots, digits)
        _number_pairs(slots, slots_per_pair, pair)
        for i in range(len(row)):
            is_drawn[i] = slots[i] != pair[i] * u64(slots_per_pair[0])
            slots[i] -= pair[i] + u64(1)
        _gather_and_draw(table, draws, pairs, pair, slots, is_drawn, row, held, item, scratch)
        for i in range(len(row)):
            item[i] = held[i] + is_drawn[i] * (item[i] - held[i])
            label[i] = is_drawn[i] == u64(0)
        if len(values):
            places, kept = slots, u64(0)
            for i in range(len(row)):
                places[kept] = i
                kept += u64(1) - is_drawn[i]
            for j in range(kept):
                label[places[j]] = values[pair[places[j]]]
