import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchmetrics import MetricCollection

from freshbatch import DataError
from freshbatch.models import Coverage, RankingMetrics

NAMES = ("recall", "precision", "ndcg", "mrr", "map", "hit")


def slow_metrics(scores, target, seen, k):
    """One user, by sorting. Ties and NaN go against the targets."""
    items = [item for item in range(len(scores)) if not seen[item]]
    relevant = sum(target[item] for item in items)
    if relevant == 0:
        return None
    items = [item for item in items if not target[item] or scores[item] > -math.inf]
    items.sort(key=lambda i: (-math.inf if math.isnan(scores[i]) else -scores[i], target[i]))
    ranks = [rank for rank, item in enumerate(items[:k], 1) if target[item]]
    ideal = sum(1 / math.log2(rank + 1) for rank in range(1, min(k, relevant) + 1))
    return (
        len(ranks) / relevant,
        len(ranks) / k,
        sum(1 / math.log2(rank + 1) for rank in ranks) / ideal,
        1 / ranks[0] if ranks else 0,
        sum(nth / rank for nth, rank in enumerate(ranks, 1)) / min(k, relevant),
        float(bool(ranks)),
    )


@given(st.integers(0, 10**6), st.integers(1, 15), st.sets(st.integers(1, 20), min_size=1))
def test_metrics_agree_with_sorting(seed, items, cutoffs):
    random = np.random.default_rng(seed)
    levels = [*random.normal(size=random.integers(1, 30)), math.nan, math.inf, -math.inf]
    scores = torch.tensor(random.choice(levels, (9, items)), dtype=torch.float32)
    target, seen = torch.tensor(random.random((2, 9, items)) < 0.3)
    target[0, 0], seen[0, 0] = True, False
    metrics = RankingMetrics(sorted(cutoffs))
    for part in (slice(0, 4), slice(4, 9)):
        metrics.update(scores[part], target[part], seen[part])
    result = metrics.compute()
    for k in cutoffs:
        users = map(slow_metrics, scores.tolist(), target.tolist(), seen.tolist(), [k] * 9)
        expected = np.mean([user for user in users if user], axis=0)
        assert [result[f"{name}@{k}"] for name in NAMES] == pytest.approx(expected, abs=1e-6)


def test_a_worked_example():
    target = torch.tensor([[False, True, False, True, True, True]])
    result = RankingMetrics(3)(torch.tensor([[6.0, 5, 4, 3, 2, 1]]), target)
    ndcg = (1 / math.log2(3)) / (1 + 1 / math.log2(3) + 1 / 2)
    assert list(result.values()) == pytest.approx([1 / 4, 1 / 3, ndcg, 1 / 2, 1 / 6, 1])


@pytest.mark.parametrize("score", [0.0, math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("item", [0, 99])
def test_constant_and_nan_scores_find_nothing(score, item):
    target = (torch.arange(100) == item).expand(4, -1)
    assert not any(RankingMetrics()(torch.full((4, 100), score), target).values())


def test_works_in_a_collection_and_in_half_precision():
    collection = MetricCollection([RankingMetrics(1, "hit")], prefix="val/").bfloat16()
    scores = torch.tensor([[1.0, 0.0]] * 1001).bfloat16()
    collection.update(scores, torch.tensor([[True, False]] * 1000 + [[False, True]]))
    assert collection.compute()["val/hit@1"] == pytest.approx(1000 / 1001)


@pytest.mark.parametrize("options", [{"k": 0}, {"k": []}, {"k": 1.5}, {"names": ["auc"]}], ids=str)
def test_bad_options_are_named(options):
    with pytest.raises(DataError, match=f"{next(iter(options))} must"):
        RankingMetrics(**options)


def test_shapes_must_match():
    with pytest.raises(DataError, match=r"\[2, 3\], \[2, 4\]"):
        RankingMetrics().update(torch.zeros(2, 3), torch.zeros(2, 4))


@given(st.integers(0, 10**6), st.integers(1, 25))
def test_coverage_agrees_with_sorting(seed, k):
    random = np.random.default_rng(seed)
    scores, seen = random.normal(size=(4, 20)), random.random((4, 20)) < 0.6
    candidates = random.integers(50, size=(4, 20))
    best = [[i for i in np.argsort(-scores[u]) if not seen[u, i]][:k] for u in range(4)]
    full, sampled = Coverage(20, [k, 30]), Coverage(50, k)
    for user in range(4):
        row = [torch.tensor(array[user : user + 1]) for array in (scores, seen, candidates)]
        full.update(*row[:2])
        sampled.update(*row)
    assert full.compute()[f"coverage@{k}"] == pytest.approx(len({*np.concatenate(best)}) / 20)
    reached = {candidates[user, at] for user in range(4) for at in best[user]}
    assert sampled.compute()[f"coverage@{k}"] == pytest.approx(len(reached) / 50)
