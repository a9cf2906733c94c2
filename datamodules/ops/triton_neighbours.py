"""CUDA kernels that draw neighbours. They mirror the two pickers of torch_neighbours.py.

Torch numbers the nodes around them, by its radix sort.
"""

# mypy: allow-untyped-decorators

from collections.abc import Iterator, Sequence

import torch
import triton.language as tl
from torch import Tensor

from . import neighbours, torch_neighbours
from .neighbours import InEdges, Neighbourhood, Sampling, Seeds
from .torch_neighbours import Pickers, Rows
from .triton_kernels import (
    GUESSES,
    STREAMS,
    _any,
    _entry_point,
    _high_product,
    _lanes,
    _random,
    _uniform,
)
from .triton_launch import launch

DRAW_BITS = tl.constexpr(neighbours.DRAW_BITS)
_LANES_PER_THREAD = 2

gather_rows = torch_neighbours.gather_rows


@_entry_point
def uniform_neighbours(
    nodes: tl.tensor, available: tl.tensor, rows: tl.tensor, ks: tl.tensor, places: tl.tensor,
    count: tl.int64, key: tl.int64, REPLACE: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """One lane for each edge. It computes its node's earlier draws again, and reads none."""
    lane, live = _lanes(count, BLOCK)
    row = tl.load(rows + lane, mask=live, other=0)
    k = tl.load(ks + lane, mask=live, other=0)
    first = tl.load(nodes + row, mask=live, other=0) << DRAW_BITS
    length = tl.load(available + row, mask=live, other=0)
    if REPLACE:
        place = _uniform(key, first + k, GUESSES, length)
    else:
        place = _uniform(key, first + k, GUESSES, tl.maximum(length - k, 0))
        earlier = tl.max(k, axis=0) - 1
        while earlier >= 0:
            taken = _uniform(key, first + earlier, GUESSES, tl.maximum(length - earlier, 0))
            place += ((earlier < k) & (place >= taken)).to(tl.int64)
            earlier -= 1
    tl.store(places + lane, place, mask=live)


@_entry_point
def weighted_neighbours(
    nodes: tl.tensor, starts: tl.tensor, available: tl.tensor, weights: tl.tensor,
    cut_starts: tl.tensor, cut_lengths: tl.tensor, places: tl.tensor, count: tl.int64,
    key: tl.int64, k: tl.int64, num_cuts: tl.int64, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Draw k of each node. The launches of the `num_cuts` draws before it have left their cuts."""
    lane, live = _lanes(count, BLOCK)
    start = tl.load(starts + lane, mask=live, other=0)
    length = tl.load(available + lane, mask=live, other=0)
    is_drawn = live & (num_cuts < length)
    before = tl.load(weights + start)
    left = tl.load(weights + start + length) - before
    earlier = tl.zeros((), tl.int64)
    while earlier < num_cuts:
        left -= tl.load(cut_lengths + earlier * count + lane, mask=is_drawn, other=0)
        earlier += 1
    counter = (tl.load(nodes + lane, mask=live, other=0) << DRAW_BITS) + k
    drawn = _high_product(_random(key, counter * STREAMS + GUESSES), left)
    point = drawn
    while earlier > 0:
        earlier -= 1
        at = earlier * count + lane
        is_past = is_drawn & (point >= tl.load(cut_starts + at, mask=is_drawn, other=0))
        point += tl.load(cut_lengths + at, mask=is_past, other=0)
    point += before
    entry = start
    rest = tl.where(is_drawn, length, 0)
    while _any(rest > 0):
        half = rest >> 1
        is_past = tl.load(weights + entry + half + 1, mask=rest > 0, other=0) <= point
        entry += tl.where(is_past, rest - half, 0)
        rest = half
    own = tl.load(weights + entry, mask=is_drawn, other=0)
    weight = tl.load(weights + entry + 1, mask=is_drawn, other=0) - own
    tl.store(places + k * count + lane, entry - start, mask=live)
    tl.store(cut_starts + k * count + lane, drawn - (point - own), mask=live)
    tl.store(cut_lengths + k * count + lane, weight, mask=live)


def pick_uniformly(
    rows: Rows, row: Tensor, k: Tensor, key: int, width: int, replace: bool
) -> Tensor:
    places = torch.empty_like(k)
    launch(
        uniform_neighbours,
        places,
        _LANES_PER_THREAD,
        nodes=rows.nodes,
        available=rows.available,
        rows=row,
        ks=k,
        places=places,
        key=key,
        REPLACE=replace,
    )
    return places


def pick_by_weight(rows: Rows, weights: Tensor, key: int, width: int, replace: bool) -> Tensor:
    names = "cut_starts", "cut_lengths", "places"
    results = {name: rows.nodes.new_empty(width, len(rows.nodes)) for name in names}
    for k in range(width):
        launch(
            weighted_neighbours,
            rows.nodes,
            _LANES_PER_THREAD,
            count=len(rows.nodes),
            weights=weights,
            key=key,
            k=k,
            num_cuts=0 if replace else k,
            **rows._asdict(),
            **results,
        )
    return results["places"]


def neighbourhoods(
    graph: Sequence[InEdges], sampling: Sampling, seeds: Seeds
) -> Iterator[Neighbourhood]:
    pickers = Pickers(pick_uniformly, pick_by_weight)
    return torch_neighbours.neighbourhoods(graph, sampling, seeds, pickers)
