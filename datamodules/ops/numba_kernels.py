"""Serial CPU kernels that permute, gather and draw. spec.py defines the terms.

Each kernel takes a small block of examples through one stage after another. The permutation's
stages vectorise. Each later stage prefetches the memory that the next one reads, so that cache
misses overlap with hashing and stores.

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
    BITS,
    SCRATCH_ROWS,
    Fields,
    Table,
    draw_block,
    guess,
    random,
    request_bit,
    settle,
    weigh_first_guesses,
)
from .jit import Array, high_product, inlined, kernel, prefetch, step

Order = tuple[Fields, Array]
# (words, wide, shift, mask), which describes pairs of one word or of two in the same way. Pair p
# has the row `words[p << wide] >> shift` and the member `words[(p << wide) + wide] & mask`.
Pairs = tuple[Array, int, int, int]

_BLOCK = 512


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


@inlined
def _request_pair(pairs: Pairs, slot: int, slots_per_pair: Fields) -> Any:
    """Return the number of the slot's pair, and prefetch that pair."""
    _, multiplier, shift = slots_per_pair
    pair = high_product(slot << u64(3), u64(multiplier)) >> u64(shift)
    prefetch(pairs[0], pair << u64(pairs[1]))
    return pair


@inlined
def _pair(pairs: Pairs, number: int) -> tuple[Any, Any]:
    words, wide, shift, mask = pairs
    at = number << u64(wide)
    return u64(words[at]) >> u64(shift), u64(words[at + u64(wide)]) & u64(mask)


@kernel
def permute(order: Order, first: int, stride: int, slots: Array) -> None:
    digits = np.empty((2, _BLOCK), np.uint32)
    for start in range(0, len(slots), _BLOCK):
        _find_slots(order, first + start * stride, stride, slots[start : start + _BLOCK], digits)


@kernel
def draw(table: Table, draws: Fields, rows: Array, counters: Array, drawn: Array) -> None:
    scratch = np.empty((SCRATCH_ROWS, _BLOCK), np.uint64)
    for start in range(0, len(rows), _BLOCK):
        block = slice(start, start + _BLOCK)
        draw_block(table, draws, rows[block], counters[block], drawn[block], scratch)


@kernel
def triples(
    table: Table, draws: Fields, pairs: Pairs, slots_per_pair: Fields, values: Array, order: Order,
    first: int, stride: int, rows: Array, members: Array, drawn: Array,
) -> None:  # fmt: skip
    digits = np.empty((2, _BLOCK), np.uint32)
    scratch = np.empty((SCRATCH_ROWS + 2, _BLOCK), np.uint64)
    bits, slots, pair = scratch[BITS], scratch[-1], scratch[-2]
    key, num_ids = u64(draws[0]), u64(table[3])
    for start in range(0, len(rows), _BLOCK):
        block = slice(start, start + _BLOCK)
        row, member, found = rows[block], members[block], drawn[block]
        _find_slots(order, first + start * stride, stride, slots[: len(row)], digits)
        for i in range(len(row)):
            slot = slots[i]
            pair[i] = _request_pair(pairs, slot, slots_per_pair)
            found[i] = guess(key, slot, u64(0), num_ids)
        weigh_first_guesses(table, key, slots, found)
        for i in range(len(row)):
            owner, held = _pair(pairs, pair[i])
            bits[i] = request_bit(table, owner, found[i])
            row[i], member[i] = owner, held
        settle(table, draws, row, slots, found, bits[:0], scratch)


@kernel
def grouped(
    table: Table, draws: Fields, pairs: Pairs, slots_per_pair: Fields, values: Array, order: Order,
    first: int, stride: int, rows: Array, members: Array, drawn: Array,
) -> None:  # fmt: skip
    """Make the grouped layout. `drawn` is [len(rows), per_pair], flattened."""
    digits = np.empty((2, _BLOCK), np.uint32)
    scratch = np.empty((SCRATCH_ROWS + 3, _BLOCK), np.uint64)
    bits, pair, repeated, counters = scratch[BITS], scratch[-1], scratch[-2], scratch[-3]
    key, per_pair, num_ids = u64(draws[0]), draws[1], u64(table[3])
    for start in range(0, len(rows), _BLOCK):
        row, member = rows[start : start + _BLOCK], members[start : start + _BLOCK]
        _find_slots(order, first + start * stride, stride, pair[: len(row)], digits)
        for i in range(len(row)):
            prefetch(pairs[0], pair[i] << u64(pairs[1]))
        for i in range(len(row)):
            row[i], member[i] = _pair(pairs, pair[i])
        groups = drawn[start * per_pair : (start + _BLOCK) * per_pair]
        place, left = u64(0), u64(0)
        owner, counter = u64(0), u64(0)
        for part in range(0, len(groups), _BLOCK):
            found = groups[part : part + _BLOCK]
            for i in range(len(found)):
                if not left:
                    owner, counter, left = row[place], pair[place] * u64(per_pair), u64(per_pair)
                    place += u64(1)
                guessed = guess(key, counter, u64(0), num_ids)
                repeated[i], counters[i], found[i] = owner, counter, guessed
                bits[i] = request_bit(table, owner, guessed)
                counter, left = counter + u64(1), left - u64(1)
            if len(table[5][0]):
                draw_block(table, draws, repeated[: len(found)], counters, found, scratch)
            else:
                settle(table, draws, repeated[: len(found)], counters, found, bits[:0], scratch)


@kernel
def labelled(
    table: Table, draws: Fields, pairs: Pairs, slots_per_pair: Fields, values: Array, order: Order,
    first: int, stride: int, rows: Array, items: Array, labels: Array,
) -> None:  # fmt: skip
    """Make the labelled layout.

    A slot that holds a member also computes a guess and discards it, which is faster than a branch.
    """
    digits = np.empty((2, _BLOCK), np.uint32)
    scratch = np.empty((SCRATCH_ROWS + 3, _BLOCK), np.uint64)
    bits, slots, pair, is_drawn = scratch[BITS], scratch[-1], scratch[-2], scratch[-3]
    key, num_ids = u64(draws[0]), u64(table[3])
    for start in range(0, len(rows), _BLOCK):
        block = slice(start, start + _BLOCK)
        row, item, label = rows[block], items[block], labels[block]
        _find_slots(order, first + start * stride, stride, slots[: len(row)], digits)
        for i in range(len(row)):
            slot = slots[i]
            pair[i] = number = _request_pair(pairs, slot, slots_per_pair)
            is_drawn[i] = slot != number * u64(slots_per_pair[0])
            slots[i] = counter = slot - number - u64(1)
            item[i] = guess(key, counter, u64(0), num_ids)
        weigh_first_guesses(table, key, slots, item)
        for i in range(len(row)):
            (owner, held), found = _pair(pairs, pair[i]), item[i]
            bits[i] = request_bit(table, is_drawn[i] * owner, is_drawn[i] * found)
            row[i], item[i] = owner, held + is_drawn[i] * (found - held)
        settle(table, draws, row, slots, item, is_drawn, scratch)
        for i in range(len(row)):
            label[i] = is_drawn[i] == u64(0)
        if len(values):
            places, kept = slots, u64(0)
            for i in range(len(row)):
                places[kept] = i
                kept += u64(1) - is_drawn[i]
            for j in range(kept):
                label[places[j]] = values[pair[places[j]]]
