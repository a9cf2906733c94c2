import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from freshbatch import ops

CPU = torch.device("cpu")
NUMBA = ops.get_backend("numba", CPU)
# The tests are seeded, so this only has to tell chance from bias, which gives far smaller values.
SIGNIFICANCE = 1e-4


def shuffle(size, epoch, positions=None):
    permutation = ops.Permutation.keyed(size, ops.derive_key(0, "order", epoch))
    return NUMBA.permute(permutation, positions or range(size), CPU).numpy()


def test_every_small_size_is_a_bijection():
    for size in range(1, 600):
        assert sorted(shuffle(size, size)) == list(range(size))


@given(st.integers(1, 300_000), st.integers(0, 1000))
def test_any_size_is_a_bijection(size, epoch):
    assert np.array_equal(np.sort(shuffle(size, epoch)), np.arange(size))


@pytest.mark.parametrize("size", [2, 3, 4, 5, 7, 8, 15, 16, 17, 33, 64, 100])
def test_each_example_is_equally_likely_at_each_position(size):
    counts = np.zeros((size, size))
    for epoch in range(4000):
        counts[np.arange(size), shuffle(size, epoch)] += 1
    # Rows and columns have fixed sums: (size - 1)**2 degrees of freedom, and a wider variance.
    scaled = counts.ravel() * (size - 1) / size
    assert chisquare(scaled, ddof=size**2 - 1 - (size - 1) ** 2).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_all_orders_of_a_few_examples_are_equally_likely(size):
    counts = dict.fromkeys(itertools.permutations(range(size)), 0)
    for epoch in range(60 * math.factorial(size)):
        counts[tuple(shuffle(size, epoch))] += 1
    assert chisquare(list(counts.values())).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("size", [5_000, 70_001, 1_000_003])
@pytest.mark.parametrize("lag", [1, 256, 1024])
def test_nearby_positions_hold_unrelated_examples(size, lag):
    order = shuffle(size, 0)
    coarse, fine = order * 16 // size, order % 16
    for part in (coarse, fine):
        joint = np.bincount(part[:-lag] * 16 + part[lag:], minlength=256)
        assert chisquare(joint, ddof=30).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("size", [2**31 + 11, 2**40 + 3, 2**60])
def test_huge_sizes_spread_over_the_whole_range(size):
    slots = shuffle(size, 0, range(size - 20_000, size))
    assert len(set(slots)) == 20_000
    assert 0 <= slots.min() <= slots.max() < size
    assert chisquare(np.bincount(slots // -(-size // 20))).pvalue > SIGNIFICANCE


def test_no_key_is_the_identity():
    positions = range(3, 1000, 7)
    slots = NUMBA.permute(ops.Permutation.keyed(1000, None), positions, CPU)
    assert slots.tolist() == list(positions)
