"""Neighbourhoods are the same on every back end, and each edge is drawn as often as it should."""

from itertools import combinations, permutations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from freshbatch import ops
from freshbatch.core.transfer import map_tensors
from freshbatch.ops import numba_neighbours
from freshbatch.ops.neighbours import ALL, InEdges, Sampling, Seeds, TooManyEdges
from tests.ops.test_backends import KERNELS, device_for


def sampled(name, graph, sampling, seeds):
    device = torch.device(device_for(name))
    graph, seeds = [e.to(device) for e in graph], map_tensors(seeds, lambda t: t.to(device))
    batches = ops.get_backend(name, device).neighbours.neighbourhoods(graph, sampling, seeds)
    return [map_tensors(batch, torch.Tensor.tolist) for batch in batches]


def random_case(seed):
    random = np.random.default_rng(seed)
    has_times, has_weights, has_links, replace = random.random(4) < 0.4
    # A type with many nodes is numbered through the hash table.
    sizes = random.choice([1, 6, 25, 5000], random.integers(1, 4)).tolist()
    nodes = [random.choice(size, min(size, 25), replace=False) for size in sizes]
    graph, hops = [], random.integers(1, 4)
    for types in random.integers(len(sizes), size=(random.integers(1, 4), 2)).tolist():
        count = random.choice([0, 8, 120])
        edges = [*(random.choice(nodes[at], count) for at in types), np.arange(count)]
        extras = (
            random.integers(9, size=count) if has_times else None,
            10.0 ** random.uniform(-3, 3, count) if has_weights else None,
            random.integers(-1, 9, count) if has_links else None,
        )
        graph.append(InEdges.of(types, [sizes[at] for at in types], edges, *extras))
    fanouts = random.choice([0, 1, 2, 3, 11, ALL], (len(graph), hops)).tolist()
    disjoint = bool(has_times or random.random() < 0.2)
    sampling = Sampling(len(sizes), fanouts, bool(replace), disjoint, seed, 10**9, 10**9)
    batches = random.integers(1, 6, random.integers(1, 4)).tolist()
    types = random.integers(len(sizes), size=sum(batches))
    if is_one_type := random.random() < 0.5:
        types[:] = types[0]
    seeds = Seeds(
        torch.tensor([random.choice(nodes[at]) for at in types]),
        batches,
        int(types[0]) if is_one_type else torch.tensor(types),
        torch.tensor(random.integers(9, size=len(types))) if has_times else None,
        torch.tensor(random.integers(9, size=len(types))) if has_links else None,
    )
    return graph, sampling, seeds


@pytest.mark.parametrize("name", KERNELS)
@settings(max_examples=120)
@given(seed=st.integers(0, 2**32))
def test_the_kernels_give_the_references_bits(name, seed):
    case = random_case(seed)
    assert sampled(name, *case) == sampled("torch", *case)


def stars(rows, degree, weights=None):
    """Each of `rows` nodes has the same `degree` neighbours, which are of another type."""
    source, target = np.tile(np.arange(degree), rows), np.arange(rows).repeat(degree)
    weights = None if weights is None else np.tile(weights, rows)
    return [InEdges.of((1, 0), (degree, rows), (source, target, source), weights=weights)]


def draws(graph, fanout, replace, key=1):
    rows = len(graph[0].offsets) - 1
    sampling = Sampling(2, [[fanout]], replace, False, key, 10**9, 0)
    (batch,) = sampled("numba", graph, sampling, Seeds(torch.arange(rows), [rows]))
    return np.array(batch.edge_ids[0]).reshape(rows, fanout)


def assert_frequencies(drawn, chances):
    outcomes, counts = np.unique(drawn, axis=0, return_counts=True)
    assert set(map(tuple, outcomes.tolist())) == set(chances)
    expected = [len(drawn) * chances[tuple(outcome)] for outcome in outcomes.tolist()]
    assert chisquare(counts, expected).pvalue > 1e-3


def test_every_set_of_neighbours_is_equally_likely():
    sets = list(combinations(range(7), 3))
    drawn = np.sort(draws(stars(30_000, 7), 3, replace=False))
    assert_frequencies(drawn, dict.fromkeys(sets, 1 / len(sets)))


@pytest.mark.parametrize("weights", [None, [1.0, 2.0, 5.0]])
def test_draws_with_replacement_are_independent(weights):
    shares = np.array(weights or [1, 1, 1]) / sum(weights or [3])
    chances = {(a, b): shares[a] * shares[b] for a in range(3) for b in range(3)}
    assert_frequencies(draws(stars(30_000, 3, weights), 2, replace=True), chances)


def test_weighted_draws_without_replacement_take_from_what_is_left():
    weights = np.array([1.0, 6.0, 2.0, 3.0])

    def chance(order):
        taken = weights[list(order)]
        return np.prod(taken / (weights.sum() - taken.cumsum() + taken))

    chances = {order: chance(order) for order in permutations(range(4), 3)}
    assert_frequencies(draws(stars(40_000, 4, weights), 3, replace=False), chances)


def test_a_wide_draw_from_a_hub_is_distinct_and_even():
    drawn = draws(stars(300, 1000), 333, replace=False)
    assert (np.diff(np.sort(drawn)) > 0).all()
    assert chisquare(np.bincount(drawn.ravel() // 10)).pvalue > 1e-3


def test_a_tiny_weight_can_still_be_drawn():
    drawn = draws(stars(5, 4, [1e300, 1e-300, 1e-300, 1e300]), 3, replace=False)
    assert (np.diff(np.sort(drawn)) > 0).all()


@pytest.mark.parametrize("name", ["torch", *KERNELS])
def test_the_limit_is_for_each_batch_and_not_for_the_chunk(name):
    graph, seeds = stars(6, 10), Seeds(torch.arange(6), [2, 1, 3])
    sampling = Sampling(2, [[ALL]], False, False, 0, 30, 10**9)
    assert [b.edge_counts for b in sampled(name, graph, sampling, seeds)] == [
        [[20]],
        [[10]],
        [[30]],
    ]
    with pytest.raises(TooManyEdges, match="30"):
        sampled(name, graph, sampling._replace(most_edges=29), seeds)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool, torch.complex128])
@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 4), (700,)])
@pytest.mark.parametrize("rows", [[], [4, 0, 4], range(9)])
def test_gathered_rows_are_those_of_indexing(dtype, shape, rows):
    values = torch.randn(9, *shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    rows = torch.tensor(rows, dtype=torch.int64)
    backend = ops.get_backend("numba", rows.device).neighbours
    assert torch.equal(backend.gather_rows(values, rows), values[rows])


@pytest.mark.parametrize("width", [3, 4, 100, 2052])
@pytest.mark.parametrize("count", [1, 20, 1031])
def test_rows_that_bypass_the_cache_are_the_same(monkeypatch, width, count):
    monkeypatch.setattr(numba_neighbours, "_STREAMED_BYTES", 0)
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(50, width, generator=generator)
    rows = torch.randint(50, (count,), generator=generator)
    assert torch.equal(numba_neighbours.gather_rows(values, rows), values[rows])
