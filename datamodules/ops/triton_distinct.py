"""CUDA kernels that make whole groups of distinct draws, with one lane per draw.

They run the merge sort that distinct_kernels.py explains, with one launch for each of its levels.
An entry has a draw's rank in its high half, and the draw's number in its low half. `multiplier` and
`shift` are the `spec.Divisor` for `per_pair`.
"""

# mypy: allow-untyped-decorators

import triton.language as tl

from .triton_kernels import (
    GUESSES,
    _count_members,
    _divide,
    _entry_point,
    _id_range,
    _lanes,
    _span,
    _uniform,
)


@_entry_point
def distinct_codes(
    available: tl.tensor, groups: tl.tensor, entries: tl.tensor, count: tl.int64, key: tl.int64,
    per_pair: tl.int64, multiplier: tl.int64, shift: tl.int64, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Give each draw its rank among the ids that the earlier draws of its group left over."""
    lane, live = _lanes(count, BLOCK)
    at = _divide(lane, multiplier, shift)
    k = lane - at * per_pair
    left = tl.maximum(tl.load(available + at, mask=live, other=0) - k, 0)
    counter = tl.load(groups + at, mask=live, other=0) * per_pair + k
    tl.store(entries + lane, (_uniform(key, counter, GUESSES, left) << 32) | k, mask=live)


@_entry_point
def distinct_merge(
    entries: tl.tensor, merged: tl.tensor, count: tl.int64, run: tl.int64, per_pair: tl.int64,
    multiplier: tl.int64, shift: tl.int64, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Merge each two neighbouring runs. Each entry finds its place by searching the other run."""
    lane, live = _lanes(count, BLOCK)
    k = lane - _divide(lane, multiplier, shift) * per_pair
    group, place, is_later = lane - k, k & (run - 1), (k & run) != 0
    other = (k - place) ^ run
    entry = tl.load(entries + lane, mask=live, other=0)
    # A rank of the earlier run, less its place in that run, compares with the later run's ranks.
    own = tl.where(is_later, entry, entry - (place << 32))
    left = tl.where(live, tl.maximum(tl.minimum(per_pair - other, run), 0), 0)
    passed = tl.zeros_like(lane)
    steps = run.to(tl.int64)
    while steps > 0:
        half = left >> 1
        found = tl.load(entries + group + other + passed + half, mask=left > 0, other=0)
        found = tl.where(is_later, found - ((passed + half) << 32), found)
        passed += tl.where(found < own, left - half, 0)
        left = half
        steps = steps >> 1
    start = group + tl.minimum(other, k - place)
    tl.store(
        merged + start + place + passed, entry + tl.where(is_later, passed << 32, 0), mask=live
    )


@_entry_point
def distinct_ids(
    entries: tl.tensor, rows: tl.tensor, available: tl.tensor, drawn: tl.tensor, count: tl.int64,
    pairs: tl.tensor, offsets: tl.tensor, id_ranges: tl.tensor, num_ids: tl.int64,
    per_pair: tl.int64, multiplier: tl.int64, shift: tl.int64, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Turn each rank into the id that its row lacks, and store it in the order of the draws."""
    lane, live = _lanes(count, BLOCK)
    at = _divide(lane, multiplier, shift)
    entry = tl.load(entries + lane, mask=live, other=0)
    k = entry - (entry >> 32 << 32)
    is_drawn = live & (k < tl.load(available + at, mask=live, other=0))
    row = tl.load(rows + at, mask=live, other=0)
    first_id, _ = _id_range(id_ranges, row, live, num_ids)
    start, length = _span(offsets, row, is_drawn)
    rank = first_id + (entry >> 32)
    found = rank + _count_members(pairs, start, length, rank, 1)
    tl.store(drawn + at * per_pair + k, tl.where(is_drawn, found, -1), mask=live)
