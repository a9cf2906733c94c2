"""`top_k` and `filtered_rank` against a sort of all the scores."""

import threading
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from freshbatch import DataError, Ragged, filtered_rank, top_k
from freshbatch.ops import host, tiles

SEEDS, SIZES = st.integers(0, 10**6), st.sampled_from([1, 2, 63, 64, 65, 200, 450])
DEVICES = ["numba", "torch", pytest.param("cuda", marks=pytest.mark.gpu)]


@contextmanager
def small_tiles(way):
    """Tiles of 4 by 192, read by the kernels or as on an accelerator. Yields the device."""
    with (
        mock.patch.multiple(tiles, _CPU_TILE=(4, 192), _ACCELERATOR_TILE=(4, 192)),
        mock.patch.object(host, "is_readable", return_value=way == "numba"),
    ):
        yield "cuda" if way == "cuda" else "cpu"


def problem(seed, num_items, device):
    """Whole numbers, so that many scores tie and none is rounded. The bias brings NaN and inf."""
    random = np.random.default_rng(seed)
    queries, items = (torch.tensor(random.integers(-2, 3, (n, 3))).float() for n in (9, num_items))
    bias = torch.tensor(random.choice([*range(20), np.nan, np.inf, -np.inf], num_items)).float()
    is_out = torch.tensor(random.random((9, num_items)) < random.choice([0, 0.1, 1], (9, 1)))
    options = {"bias": bias, "exclude": Ragged.from_pairs(*is_out.nonzero().T, is_out.shape)}
    if seed % 2:
        options["id_range"] = ranges = torch.tensor(random.integers(-5, num_items + 5, (9, 2)))
        ids = torch.arange(num_items)
        is_out |= (ids < ranges[:, :1]) | (ids >= ranges[:, 1:])
    options = {name: value.to(device) for name, value in options.items()}
    return (queries.to(device), items.to(device)), options, queries @ items.T + bias, is_out


@pytest.mark.parametrize("way", DEVICES)
@given(SEEDS, SIZES, st.sampled_from([1, 5, 150, 500]))
def test_top_k_is_the_head_of_a_sort(way, seed, num_items, k):
    with small_tiles(way) as device:
        vectors, options, scores, is_out = problem(seed, num_items, device)
        best, ids = (result.cpu() for result in top_k(*vectors, k, **options))
    scores = scores.masked_fill(is_out | scores.isnan(), -torch.inf)
    scores = torch.nn.functional.pad(scores, (0, k), value=-torch.inf)
    expected, order = (part[:, :k] for part in scores.sort(descending=True, stable=True))
    assert torch.equal(best, expected)
    assert torch.equal(ids == -1, expected == -torch.inf)
    assert torch.equal(scores.gather(1, ids % scores.shape[1]), expected)
    assert all(len(set(row)) == len(row) for row in (r[r >= 0].tolist() for r in ids))
    if way == "numba":
        assert torch.equal(ids, order.masked_fill(expected == -torch.inf, -1))


@pytest.mark.parametrize("way", DEVICES)
@given(SEEDS, SIZES)
def test_a_filtered_rank_counts_the_rivals_ahead(way, seed, num_items):
    targets = torch.randint(num_items, (9,), generator=torch.Generator().manual_seed(seed))
    with small_tiles(way) as device:
        vectors, options, scores, is_out = problem(seed, num_items, device)
        ranks = filtered_rank(*vectors, targets.to(device), **options)
    own, is_rival = scores.gather(1, targets[:, None]), ~is_out.scatter(1, targets[:, None], True)
    ahead, level = (is_rival & ~(scores <= own)).sum(1), (is_rival & (scores == own)).sum(1)
    assert ranks.tolist() == (1 + ahead + level / 2).tolist()


@pytest.mark.parametrize("count", [1, 3, 300])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_equal_items_tie_in_whichever_tile_they_are(count, dtype):
    torch.manual_seed(0)
    queries, items = torch.randn(count, 48, dtype=dtype), torch.randn(1, 48, dtype=dtype)
    items = items.repeat(2496, 1)
    scores, ids = top_k(queries, items, 3)
    assert scores.dtype == (torch.float64 if dtype == torch.float64 else torch.float32)
    assert ids.tolist() == [[0, 1, 2]] * count
    assert set(filtered_rank(queries, items, torch.arange(count) * 7).tolist()) == {1248.5}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_threads_change_no_result_and_no_setting(mode):
    torch.manual_seed(0)
    queries, items = torch.randn(640, 16, requires_grad=True), torch.randn(3000, 16)
    seen = Ragged.from_pairs(torch.arange(640), torch.arange(640), (640, 3000))
    before, results, later = torch.get_num_threads(), [], []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            with mode():
                ranks = filtered_rank(queries, items, torch.arange(640), seen)
                results.append([*top_k(queries, items, 7, seen), ranks])
        thread = threading.Thread(target=lambda: later.append(torch.get_num_threads()))
        thread.start()
        thread.join()
        assert [torch.get_num_threads(), *later] == [3, 3]
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, *results))
    assert not results[1][0].requires_grad


def test_autocast_rounds_the_scores_as_it_does_a_product():
    torch.manual_seed(0)
    queries, items = torch.randn(70, 8), torch.randn(90, 8)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(top_k(queries, items, 4)[0], (queries @ items.T).float().topk(4).values)


def test_no_tensor_grows_with_queries_times_items():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **kwargs or {})
            self.size = max(self.size, getattr(result, "nbytes", 0))
            return result

    queries, items = torch.randn(600, 2), torch.randn(50_000, 2)
    with Largest() as largest:
        top_k(queries, items, 10)
        filtered_rank(queries, items, torch.arange(600))
    assert 0 < largest.size <= 2 << 20


def test_no_queries_and_no_items():
    assert top_k(torch.ones(0, 2), torch.ones(3, 2), 2)[1].shape == (0, 2)
    assert top_k(torch.ones(1, 2), torch.ones(0, 2), 2)[1].tolist() == [[-1, -1]]
    assert filtered_rank(torch.ones(0, 2), torch.ones(3, 2), torch.arange(0)).shape == (0,)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"queries": torch.ones(2)}, r"\[B, d\] and \[N, d\] on one device, not float32 \[2\]"),
        ({"items": torch.ones(4, 3)}, r"and float32 \[4, 3\]"),
        ({"items": np.ones((4, 2))}, "and ndarray"),
        ({"items": torch.ones(4, 2).long()}, "floating-point"),
        ({"k": 0}, "k must be"),
        ({"k": 10**10}, "there are 4 items"),
        ({"bias": torch.ones(3)}, r"bias must be a tensor \[4\]"),
        ({"exclude": [[0], [], []]}, "Ragged.from_lists"),
        ({"exclude": Ragged.from_lists([[0]], 4)}, "1 rows of num_ids=4, but there are 3 queries"),
        ({"exclude": Ragged.from_lists([[4], [], []], 5)}, "num_ids=5"),
        ({"id_range": torch.zeros(3, 2)}, r"id_range must be int64 \[3, 2\]"),
    ],
)
def test_wrong_arguments_are_named(change, message):
    with pytest.raises(DataError, match=message):
        top_k(**{"queries": torch.ones(3, 2), "items": torch.ones(4, 2), "k": 2} | change)


@pytest.mark.parametrize("targets", [torch.tensor([4]), torch.tensor([-1]), torch.ones(1), [0]])
def test_wrong_targets_are_refused(targets):
    with pytest.raises(DataError, match="targets must be"):
        filtered_rank(torch.ones(1, 2), torch.ones(4, 2), targets)
