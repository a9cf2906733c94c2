"""`contains`, and draws from a range of ids for each row, on every back end."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from freshbatch import Ragged, ops
from tests.ops.test_backends import KERNELS, LAYOUTS, REFERENCE, assert_same_sample, device_for

SHAPES = [
    ((23, 1), (31,)),
    ((31,), (23, 1)),
    ((5, 1), (5, 130)),
    ((600,), (600,)),
    ((), (9,)),
    ((), ()),
    ((4, 1), (3, 1, 1)),
    ((2, 1, 6), (3, 1)),
    ((1, 6), (6,)),
    ((0, 1), (4,)),
]


@pytest.mark.parametrize("name", ["torch", *KERNELS])
@pytest.mark.parametrize("num_ids", [40, 100_000])
def test_contains_is_a_dense_lookup(name, num_ids):
    random, device = np.random.default_rng(0), device_for(name)
    held = random.random((30, 40)) < random.random((30, 1)) ** 2
    table = Ragged.from_pairs(*held.nonzero(), (30, num_ids))
    assert table.bitmap_is_exact == (num_ids == 40)
    table = replace(table, backend=name).to(device)
    # Some of these share a bit of the bitmap with a member, or wrap around to one.
    asked = [*range(-3, 43), *range(table.window, table.window + 9), 2**31, 2**32 + 1, -(2**63)]
    for row_shape, id_shape in SHAPES:
        rows, ids = random.integers(30, size=row_shape), random.choice(asked, id_shape)
        expected = held[rows, np.clip(ids, 0, 39)] & (ids >= 0) & (ids < 40)
        found = table.contains(*(torch.as_tensor(x, device=device) for x in (rows, ids)))
        assert (found.dtype, found.shape) == (torch.bool, expected.shape)
        assert found.tolist() == expected.tolist()


def test_contains_on_several_threads_and_with_strided_ids():
    held = torch.rand(701, 803, generator=torch.Generator().manual_seed(0)) < 0.1
    table, before = Ragged.from_pairs(*held.nonzero().T, held.shape), torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        found = table.contains(torch.arange(701)[:, None], torch.arange(803)[::2])
    finally:
        torch.set_num_threads(before)
    assert torch.equal(found, held[:, ::2])


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_row_with_a_range_draws_as_if_there_were_no_other_ids(name, layout):
    held = np.random.default_rng(0).random((8, 9)) < np.linspace(0.1, 1, 8)[:, None]
    held[:, 4] = False
    pairs, firsts = np.argwhere(held).astype(np.int32), np.arange(8, dtype=np.int32) % 3 * 50
    alone = Ragged.from_sorted(pairs, held.shape)
    shifted = np.stack([pairs[:, 0], pairs[:, 1] + firsts[pairs[:, 0]]], axis=1)
    id_ranges = torch.from_numpy(np.stack([firsts, np.full_like(firsts, 9)], axis=1))
    ranged = replace(Ragged.from_sorted(shifted, (8, 200)), id_ranges=id_ranges)
    size = len(pairs) * ops.slots_per_pair(layout, 3)
    recipe = ops.Recipe(layout, ops.Permutation.keyed(size, 1), ops.Draws(2, 3))
    assert_same_sample(name, ranged, recipe, range(size))

    rows, counters = torch.arange(400) % 8, torch.arange(400)
    local, drawn = (REFERENCE.draw(t, rows, counters, recipe.draws) for t in (alone, ranged))
    assert torch.equal(drawn, local + id_ranges[rows, 0])
