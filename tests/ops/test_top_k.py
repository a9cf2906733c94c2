"""The top-k kernel against torch, and the order that each caller gives to ties."""

import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from freshbatch.ops.top_k import top_candidates, top_scores
from freshbatch.ops.top_k_kernels import replace_worst, sort_heaps
from freshbatch.ops.top_matches import top_matches

SEEDS = st.integers(0, 10**6)
offer = numba.njit(lambda *arguments: replace_worst(*arguments))  # Python cannot call a step


@given(SEEDS, st.integers(1, 60), st.booleans(), st.sampled_from([np.inf, -np.inf]))
def test_top_scores_are_torchs(seed, k, wanted, nan):
    random = np.random.default_rng(seed)
    levels = [*random.normal(size=30).astype(np.float32), np.nan, np.inf, -np.inf]
    scores = torch.tensor(random.choice(levels, (5, 40)))
    seen, mask = torch.tensor(random.random((2, 5, 40)) < 0.3)
    expected, _ = top_scores(scores.double(), seen, mask, wanted, k, nan)
    best, columns = top_scores(scores.float(), seen, mask, wanted, k, nan)
    assert torch.equal(best.double(), expected)
    cells = scores.nan_to_num(nan, np.inf, -np.inf).masked_fill(seen | (mask != wanted), -np.inf)
    order = cells.argsort(descending=True, stable=True)[:, :k]
    assert torch.equal(columns, order.masked_fill(best == -np.inf, -1))


@given(st.permutations(range(12)))
def test_the_lower_id_wins_a_tie_in_whatever_order_the_entries_arrive(order):
    scores, ids = np.zeros((1, 12), np.float32), np.full((1, 12), -1)
    for new_id in order:
        offer(scores[0], ids[0], 12, np.float32(1 + new_id % 3), new_id)
    sort_heaps(scores, ids)
    assert ids.tolist() == [[2, 5, 8, 11, 1, 4, 7, 10, 0, 3, 6, 9]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_tied_candidates_keep_their_order_and_padding_comes_last(dtype):
    scores = torch.tensor([[1, 2, 1, -torch.inf, 2, 9]], dtype=dtype)
    candidates = torch.tensor([[7, 5, 3, 8, 4, -1]])
    assert top_candidates(scores, candidates, 3).tolist() == [[5, 4, 7]]
    assert top_candidates(scores, candidates, 9).tolist() == [[5, 4, 7, 3, 8, -1]]


def test_equal_texts_of_a_corpus_are_matched_in_torchs_order():
    torch.manual_seed(0)
    queries, corpus = torch.randn(6, 4), torch.randn(5, 4).repeat(20, 1)
    in_block = (queries @ corpus.T).topk(30)
    kept = torch.cat([torch.full((6, 30), -torch.inf), in_block.values], dim=1).topk(30).indices
    assert torch.equal(top_matches(queries, [corpus], 30)[1], in_block.indices.gather(1, kept - 30))
