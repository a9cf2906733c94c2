"""CUDA kernels with one lane (thread) per slot. They mirror torch_backend.py function by function.

spec.py defines the terms. All scalars are declared int64 and never specialised, so that a new
epoch's key or a short last chunk does not trigger a compilation. `_any` is a vote among the lanes
of a program, by which it skips work that none of them needs. No lane's result depends on another's,
so a program may have any number of warps.
"""

# mypy: allow-untyped-decorators

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

from . import spec

GOLDEN = tl.constexpr(spec.GOLDEN)
MIX_1 = tl.constexpr(spec.MIX_1)
MIX_2 = tl.constexpr(spec.MIX_2)
ROUND_1 = tl.constexpr(spec.ROUND_1)
ROUND_2 = tl.constexpr(spec.ROUND_2)
COIN_KEY = tl.constexpr(spec.COIN_KEY)
GUESSES = tl.constexpr(spec.GUESSES)
STREAMS = tl.constexpr(spec.STREAMS)


def _entry_point(function: Callable[..., None]) -> Any:
    parameters = inspect.signature(function).parameters.values()
    scalars = [parameter.name for parameter in parameters if parameter.annotation is tl.int64]
    return triton.jit(function, do_not_specialize=scalars)


@triton.jit
def _any(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32), axis=0) > 0


@triton.jit
def _high_product(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return tl.umulhi(left.to(tl.uint64), right.to(tl.uint64)).to(tl.int64)


@triton.jit
def _divide(number: tl.tensor, multiplier: tl.tensor, shift: tl.tensor) -> tl.tensor:
    """Divide `number` by the `spec.Divisor` that has this `multiplier` and `shift`."""
    return _high_product(number << 3, tl.zeros_like(number) + multiplier) >> shift.to(tl.int64)


@triton.jit
def _random(key: tl.tensor, index: tl.tensor) -> tl.tensor:
    bits = index.to(tl.uint64) * GOLDEN + key.to(tl.uint64)
    bits = (bits ^ (bits >> 30)) * MIX_1
    bits = (bits ^ (bits >> 27)) * MIX_2
    return bits ^ (bits >> 31)


@triton.jit
def _uniform(key: tl.tensor, counter: tl.tensor, stream: tl.tensor, bound: tl.tensor) -> tl.tensor:
    bits = _random(key, counter * STREAMS + stream)
    bound = bound.to(tl.uint32).to(tl.uint64)
    low = bits.to(tl.uint32).to(tl.uint64)
    return (((bits >> 32) * bound + (low * bound >> 32)) >> 32).to(tl.int64)


@triton.jit
def _stir(digit: tl.tensor, other: tl.tensor, key: tl.tensor, radix: tl.tensor) -> tl.tensor:
    bits = (other ^ key.to(tl.uint32)) * ROUND_1
    bits = (bits ^ (bits >> 15)) * ROUND_2
    total = digit + (bits.to(tl.uint64) * radix.to(tl.uint64) >> 32).to(tl.uint32)
    return tl.where(total >= radix, total - radix, total)


@triton.jit
def _feistel(
    cell: tl.tensor, key: tl.tensor, low_bits: tl.tensor, high_radix: tl.tensor, rounds: tl.tensor,
) -> tl.tensor:  # fmt: skip
    shift = low_bits.to(tl.int64)
    low_radix = tl.full((), 1, tl.int64) << shift
    high = (cell >> shift).to(tl.uint32)
    low = (cell & (low_radix - 1)).to(tl.uint32)
    turn = tl.zeros((), tl.int64)
    while turn < rounds:
        high = _stir(high, low, _random(key, 2 * turn), high_radix.to(tl.uint32))
        low = _stir(low, high, _random(key, 2 * turn + 1), low_radix.to(tl.uint32))
        turn += 1
    return high.to(tl.int64) * low_radix + low.to(tl.int64)


@triton.jit
def _permute(
    position: tl.tensor, live: tl.tensor, size: tl.tensor, key: tl.tensor, low_bits: tl.tensor,
    high_radix: tl.tensor, rounds: tl.tensor,
) -> tl.tensor:  # fmt: skip
    slot = position
    walking = live
    while _any(walking):
        slot = tl.where(walking, _feistel(slot, key, low_bits, high_radix, rounds), slot)
        walking = walking & (slot >= size)
    return slot


@triton.jit
def _span(offsets: tl.tensor, row: tl.tensor, live: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return each row's start and length, or 0 for both in lanes that are not `live`."""
    start = tl.load(offsets + row, mask=live, other=0)
    return start, tl.load(offsets + row + 1, mask=live, other=0) - start


@triton.jit
def _count_members(
    pairs: tl.tensor, start: tl.tensor, length: tl.tensor, limit: tl.tensor,
    LESS_RANK: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Count each row's members with `member - LESS_RANK * its rank <= limit`, by binary search.

    Within a row every number fits in 32 bits, which halves the instructions.
    """
    members, left, bound = pairs + 2 * start + 1, length.to(tl.int32), limit.to(tl.int32)
    count = tl.zeros_like(left)
    longest = tl.max(left, axis=0)
    while longest > 0:
        half = left >> 1
        rank = count + half
        member = tl.load(members + 2 * rank.to(tl.int64), mask=left > 0, other=0)
        count += tl.where(member - LESS_RANK * rank <= bound, left - half, 0)
        left = half
        longest = longest >> 1
    return count.to(tl.int64)


@triton.jit
def _distinct_rank(
    num_absent: tl.tensor, counter: tl.tensor, key: tl.tensor, per_pair: tl.tensor,
) -> tl.tensor:  # fmt: skip
    k = counter % per_pair
    rank = _uniform(key, counter, GUESSES, num_absent - k)
    earlier = per_pair.to(tl.int64) - 2
    while earlier >= 0:
        taken = _uniform(key, counter - k + earlier, GUESSES, num_absent - earlier)
        rank += ((earlier < k) & (rank >= taken)).to(tl.int64)
        earlier -= 1
    return rank


@triton.jit
def _weighted_absent_id(
    pairs: tl.tensor, below: tl.tensor, held: tl.tensor, num_ids: tl.tensor, start: tl.tensor,
    length: tl.tensor, bits: tl.tensor, live: tl.tensor,
) -> tl.tensor:  # fmt: skip
    before = tl.load(held + start)
    absent = tl.load(below + num_ids) - (tl.load(held + start + length) - before)
    point = _high_product(bits, absent)
    entry = start
    left = length
    while _any(left > 0):
        half = left >> 1
        member = tl.load(pairs + 2 * (entry + half) + 1, mask=left > 0, other=0)
        absent_below = tl.load(below + member) - (tl.load(held + entry + half) - before)
        entry += tl.where(absent_below <= point, left - half, 0)
        left = half
    point += tl.load(held + entry) - before
    found = tl.zeros_like(start)
    left = tl.where(live, found + num_ids, 0)
    while _any(left > 0):
        half = left >> 1
        found += tl.where(tl.load(below + found + half + 1) <= point, left - half, 0)
        left = half
    return found


@triton.jit
def _id_range(
    id_ranges: tl.tensor, row: tl.tensor, live: tl.tensor, num_ids: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return the first id that each row draws from, and the number of such ids."""
    first = tl.zeros_like(row)
    size = first + num_ids
    if id_ranges is not None:
        first = tl.load(id_ranges + 2 * row, mask=live, other=0).to(tl.int64)
        size = tl.load(id_ranges + 2 * row + 1, mask=live, other=0).to(tl.int64)
    return first, size


@triton.jit
def _holds(
    row: tl.tensor, wanted: tl.tensor, live: tl.tensor, pairs: tl.tensor, offsets: tl.tensor,
    bitmap: tl.tensor, last_bit: tl.tensor, window: tl.tensor, id_mask: tl.tensor,
    EXACT_BITMAP: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    bit = (row * window + (wanted & id_mask)) & last_bit
    byte = tl.load(bitmap + (bit >> 3), mask=live, other=0).to(tl.int32)
    is_held = live & ((byte >> (bit & 7).to(tl.int32)) & 1 != 0)
    if not EXACT_BITMAP:
        first, degree = _span(offsets, row, is_held)
        up_to = _count_members(pairs, first, degree, wanted, 0)
        last = tl.load(pairs + 2 * (first + up_to) - 1, mask=up_to > 0, other=-1)
        is_held = is_held & (last == wanted)
    return is_held


@triton.jit
def _draw(
    row: tl.tensor, counter: tl.tensor, live: tl.tensor, pairs: tl.tensor, offsets: tl.tensor,
    bitmap: tl.tensor, last_bit: tl.tensor, num_ids: tl.tensor, key: tl.tensor,
    per_pair: tl.tensor, EXACT_BITMAP: tl.constexpr, DISTINCT: tl.constexpr,
    alias: tl.tensor, below: tl.tensor, held: tl.tensor, coin_bits: tl.tensor,
    window: tl.tensor, id_mask: tl.tensor, id_ranges: tl.tensor,
) -> tl.tensor:  # fmt: skip
    drawn = tl.zeros_like(row)
    first_id, size = _id_range(id_ranges, row, live, num_ids)
    pending = live
    if not DISTINCT:
        stream = tl.zeros((), tl.int64)
        while (stream < GUESSES) & _any(pending):
            guess = first_id + _uniform(key, counter, stream, size)
            if alias is not None:
                toss = _random(key.to(tl.int64) ^ COIN_KEY, counter * STREAMS + stream)
                coin = (toss >> (64 - coin_bits).to(tl.uint64)).to(tl.int64)
                keep = tl.load(alias + 2 * guess, mask=pending, other=0)
                other = tl.load(alias + 2 * guess + 1, mask=pending, other=0)
                guess = tl.where(coin < keep, guess, other)
            drawn = tl.where(pending, guess, drawn)
            pending = _holds(
                row, guess, pending, pairs, offsets, bitmap, last_bit, window, id_mask, EXACT_BITMAP
            )
            stream += 1
    if _any(pending):
        start, length = _span(offsets, row, pending)
        if alias is not None:
            bits = _random(key, counter * STREAMS + GUESSES)
            found = _weighted_absent_id(pairs, below, held, num_ids, start, length, bits, pending)
        else:
            if DISTINCT:
                rank = first_id + _distinct_rank(size - length, counter, key, per_pair)
            else:
                rank = first_id + _uniform(key, counter, GUESSES, size - length)
            found = rank + _count_members(pairs, start, length, rank, 1)
        drawn = tl.where(pending, found, drawn)
    return drawn


@triton.jit
def _lanes(count: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    lane = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    return lane, lane < count


@_entry_point
def permute(
    slots: tl.tensor, count: tl.int64, first: tl.int64, step: tl.int64, size: tl.int64,
    order_key: tl.int64, low_bits: tl.int64, high_radix: tl.int64, rounds: tl.int64,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    lane, live = _lanes(count, BLOCK)
    slot = _permute(first + lane * step, live, size, order_key, low_bits, high_radix, rounds)
    tl.store(slots + lane, slot, mask=live)


@_entry_point
def draw(
    rows: tl.tensor, counters: tl.tensor, drawn: tl.tensor, count: tl.int64, pairs: tl.tensor,
    offsets: tl.tensor, bitmap: tl.tensor, last_bit: tl.int64, num_ids: tl.int64,
    draw_key: tl.int64, per_pair: tl.int64, EXACT_BITMAP: tl.constexpr,
    DISTINCT: tl.constexpr, BLOCK: tl.constexpr,
    alias: tl.tensor, below: tl.tensor, held: tl.tensor, coin_bits: tl.int64,
    window: tl.int64, id_mask: tl.int64, id_ranges: tl.tensor,
) -> None:  # fmt: skip
    lane, live = _lanes(count, BLOCK)
    row = tl.load(rows + lane, mask=live, other=0)
    counter = tl.load(counters + lane, mask=live, other=0)
    ids = _draw(
        row, counter, live, pairs, offsets, bitmap, last_bit, num_ids,
        draw_key, per_pair, EXACT_BITMAP, DISTINCT, alias, below, held, coin_bits, window, id_mask,
        id_ranges,
    )  # fmt: skip
    tl.store(drawn + lane, ids, mask=live)


@_entry_point
def contains(
    rows: tl.tensor, ids: tl.tensor, is_held: tl.tensor, count: tl.int64, width: tl.int64,
    multiplier: tl.int64, shift: tl.int64, rows_down: tl.int64, rows_across: tl.int64,
    ids_down: tl.int64, ids_across: tl.int64, pairs: tl.tensor, offsets: tl.tensor,
    bitmap: tl.tensor, last_bit: tl.int64, num_ids: tl.int64, window: tl.int64, id_mask: tl.int64,
    EXACT_BITMAP: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Fill `is_held` [n, width]. `rows` and `ids` come with their strides, down and across."""
    lane, live = _lanes(count, BLOCK)
    line = _divide(lane, multiplier, shift)
    column = lane - line * width
    row = tl.load(rows + line * rows_down + column * rows_across, mask=live, other=0)
    wanted = tl.load(ids + line * ids_down + column * ids_across, mask=live, other=-1)
    is_id = (wanted >= 0) & (wanted < num_ids)
    found = _holds(
        row, wanted, is_id, pairs, offsets, bitmap, last_bit, window, id_mask, EXACT_BITMAP
    )
    tl.store(is_held + lane, found.to(tl.uint8), mask=live)


@_entry_point
def absent_mask(
    rows: tl.tensor, pool: tl.tensor, mask: tl.tensor, count: tl.int64, width: tl.int64,
    multiplier: tl.int64, shift: tl.int64, pairs: tl.tensor, offsets: tl.tensor, bitmap: tl.tensor,
    last_bit: tl.int64, num_ids: tl.int64, window: tl.int64, id_mask: tl.int64,
    id_ranges: tl.tensor, EXACT_BITMAP: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Fill `mask` [n, width]. Neighbouring lanes have one row, and so read one piece of bitmap."""
    lane, live = _lanes(count, BLOCK)
    line = _divide(lane, multiplier, shift)
    row = tl.load(rows + line, mask=live, other=0)
    wanted = tl.load(pool + lane - line * width, mask=live, other=0)
    first, size = _id_range(id_ranges, row, live, num_ids)
    in_range = live & (wanted >= first) & (wanted < first + size)
    found = _holds(
        row, wanted, in_range, pairs, offsets, bitmap, last_bit, window, id_mask, EXACT_BITMAP
    )
    tl.store(mask + lane, (in_range & ~found).to(tl.uint8), mask=live)


@_entry_point
def sample(
    rows: tl.tensor, members: tl.tensor, third: tl.tensor, count: tl.int64, first: tl.int64,
    step: tl.int64, size: tl.int64, order_key: tl.int64, low_bits: tl.int64, high_radix: tl.int64,
    rounds: tl.int64, pairs: tl.tensor, offsets: tl.tensor, bitmap: tl.tensor, last_bit: tl.int64,
    num_ids: tl.int64, draw_key: tl.int64, per_pair: tl.int64, multiplier: tl.int64,
    shift: tl.int64, EXACT_BITMAP: tl.constexpr, DISTINCT: tl.constexpr, order: tl.tensor,
    values: tl.tensor, sampled: tl.tensor, LAYOUT: tl.constexpr, BLOCK: tl.constexpr,
    alias: tl.tensor, below: tl.tensor, held: tl.tensor, coin_bits: tl.int64,
    window: tl.int64, id_mask: tl.int64, id_ranges: tl.tensor,
) -> None:  # fmt: skip
    """Permute, gather and draw. `count` is the number of elements of the third column.

    `multiplier` and `shift` are the `spec.Divisor` for the number of lanes that a pair takes.
    """
    lane, live = _lanes(count, BLOCK)
    # A grouped slot takes one lane per negative, so that the stores stay coalesced.
    place = _divide(lane, multiplier, shift) if LAYOUT == "grouped" else lane
    position = first + place * step
    if order is None:
        slot = _permute(position, live, size, order_key, low_bits, high_radix, rounds)
    else:
        slot = tl.load(order + position, mask=live, other=0)

    writes_pair = live
    needs_draw = live
    if LAYOUT == "triples":
        pair = _divide(slot, multiplier, shift)
        counter = slot
    elif LAYOUT == "grouped":
        pair = slot
        k = lane - place * per_pair
        counter = slot * per_pair + k
        writes_pair = live & (k == 0)
    else:
        pair = _divide(slot, multiplier, shift)
        counter = slot - pair - 1
        needs_draw = live & (slot != pair * (per_pair + 1))
    row = tl.load(sampled + 2 * pair, mask=live, other=0).to(tl.int64)
    member = tl.load(sampled + 2 * pair + 1, mask=live, other=0).to(tl.int64)
    drawn = _draw(
        row, counter, needs_draw, pairs, offsets, bitmap, last_bit, num_ids,
        draw_key, per_pair, EXACT_BITMAP, DISTINCT, alias, below, held, coin_bits, window, id_mask,
        id_ranges,
    )  # fmt: skip

    if LAYOUT == "labelled":
        member = tl.where(needs_draw, drawn, member)
        if values is None:
            label = tl.where(needs_draw, 0.0, 1.0)
        else:
            label = tl.load(values + pair, mask=live & ~needs_draw, other=0.0)
        tl.store(third + lane, label, mask=live)
    else:
        tl.store(third + lane, drawn, mask=live)
    tl.store(rows + place, row, mask=writes_pair)
    tl.store(members + place, member, mask=writes_pair)
