"""Serial CPU kernels for one hop of sampling. neighbours.py defines the terms.

Like the other kernels, they use unsigned integers and prefetch. An array that a graph does not
have, such as its times, is passed as an empty one.
"""

from typing import Any

import numpy as np
from numba import uint32 as u32
from numba import uint64 as u64

from . import spec
from .draw_kernels import scaled, search_bits
from .jit import (
    Array,
    end_streaming,
    high_product,
    inlined,
    kernel,
    only_if,
    prefetch,
    step,
    stream_words,
)
from .neighbours import DRAW_BITS

_AHEAD = 32
_BLOCK, _MOST_RANKS = 256, 1 << 16  # nodes that draw together, and the most draws that they hold
_LINE_BYTES = 64
_STAGED_WORDS = 2048  # which stay in the first-level cache


@inlined
def _count_up_to(values: Array, start: int, length: int, limit: int) -> Any:
    """How many of `length` ascending values from `start` on are at most `limit`."""
    count = u64(0)
    while length:
        half = length >> u64(1)
        if values[start + count + half] <= limit:
            count += length - half
        length = half
    return count


@kernel
def spans(
    offsets: Array, times: Array, nodes: Array, limits: Array, fanout: int, replace: bool,
    starts: Array, available: Array, bounds: Array,
) -> None:  # fmt: skip
    """Find each node's row, how much of it can be drawn, and where its draws go in the result."""
    bounds[0] = total = u64(0)
    for i in range(len(nodes)):
        if i + _AHEAD < len(nodes):
            prefetch(offsets, nodes[i + _AHEAD])
        starts[i] = start = offsets[nodes[i]]
        length = offsets[nodes[i] + u64(1)] - start
        if len(times):
            length = _count_up_to(times, start, length, limits[i])
        available[i] = length
        if fanout >= 0 and length:
            length = u64(fanout) if replace else min(length, u64(fanout))
        total += length
        bounds[i + 1] = total


@step
def _pick_uniformly(
    key: int, replace: bool, count: int, counters: Array, lengths: Array, ranks: Array
) -> None:
    """Fill `ranks` [draws, block] for `count` nodes. The loops over the nodes vectorise.

    Without replacement, draw k picks among what the earlier ones left: a Lehmer code.
    """
    for k in range(len(ranks)):
        taken = u64(0 if replace else k)
        for i in range(count):
            ranks[k, i] = scaled(search_bits(key, counters[i] + u64(k)), lengths[i] - taken)
    for earlier in range(-1 if replace else len(ranks) - 2, -1, -1):
        before = ranks[earlier]
        for k in range(earlier + 1, len(ranks)):
            own = ranks[k]
            for i in range(count):
                own[i] += u32(own[i] >= before[i])


@step
def _pick_by_weight(
    key: int, counter: int, start: int, length: int, replace: bool, weights: Array, cuts: Array,
    out: Array,
) -> None:  # fmt: skip
    """Each draw picks a point of the row's total weight. Without replacement, it cuts its edge out.

    `cuts` has where each edge was cut from the line that was left, and how long it was.
    """
    left = weights[start + length] - weights[start]
    for k in range(len(out)):
        point = drawn = high_product(search_bits(key, counter + u64(k)), left)
        for earlier in range(-1 if replace else k - 1, -1, -1):
            if point >= cuts[0, earlier]:
                point += cuts[1, earlier]
        point += weights[start]
        out[k] = entry = start + _count_up_to(weights, start + u64(1), length, point)
        if not replace:
            cuts[0, k] = drawn - (point - weights[entry])
            cuts[1, k] = weights[entry + u64(1)] - weights[entry]
            left -= cuts[1, k]


@inlined
def _draws(available: Array, bounds: Array, replace: bool, i: int) -> Any:
    """Whether node `i` draws its edges. If not, it takes its whole row."""
    return available[i] > (u64(0) if replace else bounds[i + u64(1)] - bounds[i])


@kernel
def pick(
    key: int, width: int, replace: bool, entries: Array, weights: Array, nodes: Array,
    starts: Array, available: Array, bounds: Array, first_target: int, sources: Array,
    targets: Array, ids: Array,
) -> None:  # fmt: skip
    """Draw the edges of `nodes`, whose positions start at `first_target`.

    A node that takes its whole row draws nothing, and all others draw `width` of the `entries`,
    each of which is one uint64.
    """
    block = max(1, min(_BLOCK, _MOST_RANKS // max(1, width)))
    ranks, cuts = np.empty((width, block), np.uint32), np.empty((2, width), np.uint64)
    counters, lengths = np.empty((2, block), np.uint64)
    picked, done = ids, bounds[0]
    for first in range(0, len(nodes), block):
        own, count = range(u64(first), u64(min(first + block, len(nodes)))), 0
        for i in own:
            counters[count], lengths[count] = nodes[i] << u64(DRAW_BITS), available[i]
            count += _draws(available, bounds, replace, i)
        if count and not len(weights):
            _pick_uniformly(u64(key), replace, count, counters, lengths, ranks)
        j = u64(0)
        for i in own:
            begin, end, start = bounds[i], bounds[i + u64(1)], starts[i]
            draws = _draws(available, bounds, replace, i)
            if not draws:
                for at in range(begin, end):
                    picked[at] = start + at - begin
            elif len(weights):
                out = picked[begin:end]
                _pick_by_weight(
                    u64(key), counters[j], start, lengths[j], replace, weights, cuts, out
                )
            else:
                for k in range(u64(width)):
                    picked[begin + k] = start + u64(ranks[k, j])
            j += u64(draws)
            for at in range(begin, end):
                targets[at] = u64(first_target) + i
                prefetch(entries, picked[at])
        stop = bounds[min(first + block, len(nodes))]
        for at in range(done, stop):
            entry = entries[picked[at]]
            sources[at], ids[at] = u64(u32(entry)), entry >> u64(32)
        done = stop


@inlined
def _bit(bitmap: Array, node: int) -> Any:
    return bitmap[node >> u64(6)] >> (node & u64(63)) & u64(1)


@inlined
def _set_bit(bitmap: Array, node: int) -> None:
    bitmap[node >> u64(6)] |= u64(1) << (node & u64(63))


@kernel
def number_directly(table: Array, nodes: Array, count: int, met: Array, places: Array) -> Any:
    """Replace the nodes `met` by their positions in `nodes`, and append the new ones to that.

    `count` nodes are known so far, and the new count is returned. `table` has a spare slot and then
    one for each node, and `places` is as long as `met`. Both are scratch space. Bitmaps, which stay
    in the cache, find the nodes that are met again, and only those use the table.
    """
    seen, repeated = np.zeros((2, len(table) // 64 + 1), np.uint64)
    for node in nodes[:count]:
        _set_bit(seen, node)
    total, repeats = u64(count), u64(0)
    for i in range(len(met)):
        node = met[i]
        is_old = _bit(seen, node)
        _set_bit(seen, node)
        # Each of these is overwritten unless it applies, which saves a branch.
        nodes[total], places[repeats] = node, i
        met[i] = total + only_if(is_old != 0, node - total)
        total, repeats = total + u64(1) - is_old, repeats + is_old
    for i in places[:repeats]:
        _set_bit(repeated, met[i])
    for position in range(total):
        node = nodes[position]
        table[only_if(_bit(repeated, node) != 0, node + u64(1))] = position
    for i in places[:repeats]:
        met[i] = table[met[i] + u64(1)]
    return total


@inlined
def _slot(node: int, owner: int, shift: int) -> Any:
    return (node * u64(spec.GOLDEN) + owner * u64(spec.MIX_1)) >> u64(shift)


@kernel
def number_by_hash(
    table: Array, shift: int, nodes: Array, owners: Array, count: int, met: Array, met_by: Array
) -> Any:
    """The same through a hash table of 2**(64 - shift) zeros.

    If `met_by` gives each node's seed, a node is new once for each seed, which `owners` records.
    """
    is_disjoint, last, total = len(met_by) > 0, u64(len(table) - 1), u64(0)
    for i in range(-count, len(met)):  # the known nodes first
        if 0 <= i + _AHEAD < len(met) and not is_disjoint:
            prefetch(table, _slot(met[i + _AHEAD], u64(0), shift))
        node, owner = nodes[total] if i < 0 else met[i], u64(0)
        if is_disjoint:
            owner = owners[total] if i < 0 else met_by[i]
        slot = _slot(node, owner, shift)
        while table[slot]:
            at = u64(table[slot]) - u64(1)
            if nodes[at] == node and (not is_disjoint or owners[at] == owner):
                break
            slot = (slot + u64(1)) & last
        if not table[slot]:
            nodes[total] = node
            if is_disjoint:
                owners[total] = owner
            total += u64(1)
            table[slot] = total
        if i >= 0:
            met[i] = u64(table[slot]) - u64(1)
    return total


@kernel
def take_rows(words: Array, width: int, rows: Array, out: Array, streams: bool) -> None:
    """Copy `rows` of a flat table whose rows have `width` words, and prefetch those to come.

    A result that `streams` bypasses the cache. Each of its rows must be aligned to 16 bytes.
    """
    if width == 1:  # the processor overlaps these reads by itself
        for i in range(len(rows)):
            out[i] = words[rows[i]]
        return
    per_line, size, last = _LINE_BYTES // words.itemsize, u64(width), len(rows) - 1
    ahead = max(2, 4 * _AHEAD * per_line // (width + per_line))
    # Reading and streaming compete for the same buffers, so they take turns, a block at a time.
    block = max(1, _STAGED_WORDS // width)
    staged = np.empty(block * width if streams else 0, words.dtype)
    for first in range(0, len(rows), block):
        stop, start = min(first + block, len(rows)), u64(first) * size
        target = staged if streams else out[start:]
        for i in range(first, stop):
            # One line from much further on, so that the row's page is looked up in good time.
            prefetch(words, rows[min(i + 4 * ahead, last)] * size)
            coming = rows[min(i + ahead, last)] * size
            for at in range(0, min(width, _AHEAD * per_line), per_line):
                prefetch(words, coming + u64(at))
            prefetch(words, coming + size - u64(1))
            source, place = rows[i] * size, u64(i - first) * size
            for at in range(size):
                target[place + at] = words[source + at]
        for at in range(0, (stop - first) * width if streams else 0, 4):
            stream_words(staged, u64(at), out, start + u64(at))
    end_streaming()
