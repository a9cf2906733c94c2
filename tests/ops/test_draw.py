import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from freshbatch import ops

NUMBA = ops.get_backend("numba", torch.device("cpu"))
SIGNIFICANCE = 1e-4


def draw_for_one_row(members, num_ids, count, per_pair=1, distinct=False, indexed=True):
    pairs = np.array([(1, member) for member in sorted(members)], np.int32).reshape(-1, 2)
    table = ops.Ragged.from_sorted(pairs, (3, num_ids), indexed)
    draws = ops.Draws(ops.derive_key(0, "negatives"), per_pair, distinct)
    rows = torch.ones(count, dtype=torch.int64)
    return NUMBA.draw(table, rows, torch.arange(count), draws).numpy()


@given(st.sets(st.integers(0, 29), max_size=29), st.booleans(), st.booleans())
def test_draws_reach_exactly_the_absent_ids(members, distinct, indexed):
    drawn = draw_for_one_row(members, 30, 2000, distinct=distinct, indexed=indexed)
    assert set(drawn) == set(range(30)) - members


@pytest.mark.parametrize("missing", range(10))
def test_a_row_with_nine_of_ten_ids_gets_the_tenth(missing):
    assert set(draw_for_one_row(set(range(10)) - {missing}, 10, 1000)) == {missing}


@pytest.mark.parametrize(("held", "num_ids"), [(0, 7), (1, 10), (8, 10), (90, 100), (900, 1000)])
@pytest.mark.parametrize("distinct", [False, True])
def test_draws_are_uniform(held, num_ids, distinct):
    members = np.random.default_rng(0).permutation(num_ids)[:held]
    counts = np.bincount(draw_for_one_row(members, num_ids, 200_000, 2, distinct), None, num_ids)
    assert not counts[members].any()
    assert chisquare(np.delete(counts, members)).pvalue > SIGNIFICANCE


def test_draws_are_uniform_where_32_random_bits_would_not_be():
    num_ids = 3 * 2**29  # 32 bits would hit two ids of every three half as often again
    drawn = draw_for_one_row({0}, num_ids, 100_000)
    assert chisquare(np.bincount(drawn % 3)).pvalue > SIGNIFICANCE
    assert chisquare(np.bincount(drawn * 10 // num_ids)).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("distinct", [False, True])
def test_a_pairs_draws_are_jointly_uniform(distinct):
    absent = [0, 3, 4, 7]
    drawn = draw_for_one_row({1, 2, 5, 6}, 8, 3 * 30_000, 3, distinct).reshape(-1, 3)
    outcomes, counts = np.unique(drawn, axis=0, return_counts=True)
    possible = itertools.permutations(absent, 3) if distinct else itertools.product(*[absent] * 3)
    assert list(map(tuple, outcomes)) == sorted(possible)
    assert chisquare(counts).pvalue > SIGNIFICANCE


def test_the_bitmap_changes_no_result():
    members = set(range(0, 100, 3))
    with_bitmap, without = (draw_for_one_row(members, 100, 5000, indexed=i) for i in (True, False))
    assert np.array_equal(with_bitmap, without)


@given(st.lists(st.floats(0, 1e300) | st.integers(0, 3), min_size=1, max_size=40).filter(any))
def test_the_alias_table_holds_exactly_the_weights(weights):
    table = ops.Ragged.from_sorted(np.empty((0, 2), np.int32), (1, len(weights)))
    scaled = table.weighted(np.array(weights, float)).weights
    mass = [0] * len(weights)
    for own, (keep, other) in enumerate(scaled.alias.tolist()):
        assert 0 <= keep <= 1 << scaled.coin_bits
        mass[own] += keep
        mass[other] += (1 << scaled.coin_bits) - keep
    assert mass == scaled.below.diff().tolist()
    assert [units > 0 for units in mass] == [weight > 0 for weight in weights]
    shares = [weight / sum(weights) for weight in weights]
    assert [units / sum(mass) for units in mass] == pytest.approx(shares, rel=1e-12, abs=1e-16)


@pytest.mark.parametrize("members_weigh", [1, 30, 1e12])
def test_weighted_draws_follow_the_absent_ids_weights(members_weigh):
    random = np.random.default_rng(0)
    weights = random.lognormal(0, 1, 60) * (np.arange(60) % 7 > 0)
    members = np.sort(random.permutation(60)[:25])
    weights[members] *= members_weigh
    pairs = np.array([(row, member) for row in range(9) for member in members], np.int32)
    table = ops.Ragged.from_sorted(pairs, (9, 60)).weighted(weights)
    counters = torch.arange(300_000)
    counts = np.bincount(NUMBA.draw(table, counters % 9, counters, ops.Draws(1, 1)), None, 60)
    weights[members] = 0
    assert not counts[weights == 0].any()
    expected = weights[weights > 0] / weights.sum() * counts.sum()
    assert chisquare(counts[weights > 0], expected).pvalue > SIGNIFICANCE
