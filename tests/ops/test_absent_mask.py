"""The mask of a shared pool has no wrong cell, on any back end."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from freshbatch import ops
from tests.ops.test_backends import KERNELS, device_for


@pytest.mark.parametrize("name", ["torch", *KERNELS])
@settings(max_examples=25)
@given(seed=st.integers(0, 2**32))
def test_the_mask_is_that_of_a_dense_table(name, seed):
    random = np.random.default_rng(seed)
    # Wide tables fold their bitmaps and make the pool's ids collide. Some rows outgrow the pool.
    ids, size = int(random.choice([1, 7, 90, 3000])), int(random.choice([0, 1, 3, 20]))
    held = random.random((9, ids)) < random.choice([0, 0.002, 0.3, 1], (9, 1))
    ranges = np.sort(random.integers(0, ids + 1, (9, 2)))
    ranges = ranges if (is_typed := random.random() < 0.4) else np.tile([0, ids], (9, 1))
    in_range = (np.arange(ids) >= ranges[:, :1]) & (np.arange(ids) < ranges[:, 1:])
    pairs = np.argwhere(held & in_range).astype(np.int32, order="C")
    table = ops.Ragged.from_sorted(pairs, held.shape, True, int(random.choice([1, 32])))
    if is_typed:
        table = replace(table, id_ranges=torch.tensor(np.diff(ranges, prepend=0)).int())
    rows, pool = random.integers(0, 9, 13), random.integers(0, ids, size)
    pool[size // 2 :] = pool[: size - size // 2]

    device = device_for(name)
    given = table.to(device), torch.tensor(rows, device=device), torch.tensor(pool, device=device)
    mask = ops.get_backend(name, device).absent_mask(*given)
    assert mask.dtype == torch.bool
    assert np.array_equal(mask.cpu().numpy(), (~held & in_range)[rows][:, pool])


def test_threads_give_the_same_mask(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    held = torch.rand(500, 700, generator=torch.Generator().manual_seed(0)) < 0.1
    table = ops.Ragged.from_pairs(*held.nonzero().T, held.shape)
    rows, pool = torch.arange(20_000) % 500, torch.arange(100, 612)
    mask = ops.get_backend("numba", table.device).absent_mask(table, rows, pool)
    assert torch.equal(mask, ~held[rows][:, pool])
