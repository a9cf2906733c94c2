from collections import Counter
from types import SimpleNamespace

import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

from freshbatch import DataError, FeverDataModule
from tests.fever.helpers import batches, claim, first, module, numbered_pages, slots, tensors
from tests.helpers import same

NEGATIVES = ["uniform", "candidates", "top", "mixed"]


def titles(numbers):
    return [f"P{n}" for n in numbers]


def listing(numbers, claims=1):
    return [{"id": n, "candidates": titles(numbers)} for n in range(claims)]


@given(st.data(), st.sampled_from(NEGATIVES), st.integers(2, 7), st.integers(1, 8))
def test_gold_of_any_set_is_never_a_negative(data, negatives, width, max_positives):
    pages = st.integers(0, 11)
    sets = data.draw(st.lists(st.lists(pages, min_size=1, max_size=2), min_size=1, max_size=3))
    options = {"num_candidates": width, "max_positives": max_positives, "negatives": negatives}
    candidates = listing(data.draw(st.lists(pages, max_size=12)))
    datamodule = module(
        [claim(0, "x", *map(titles, sets))], numbered_pages(12), candidates=candidates, **options
    )
    gold, shown = {n for members in sets for n in members}, set()
    for epoch in range(len(gold)):
        _, (evidence,), (label,) = (column.tolist() for column in slots(datamodule, epoch))
        assert len(set(evidence)) == width
        assert set(evidence) <= set(range(12))
        assert label == [float(n in gold) for n in evidence]
        assert sum(label) == min(len(gold), max_positives, width - 1)
        shown |= set(evidence)
    assert gold <= shown


def test_where_negatives_come_from():
    def drawn(epoch=0, listed=range(12), **options):
        claims = [claim(n, "x", ["P3"]) for n in range(400)]
        datamodule = module(claims, candidates=listing(listed, 400), num_candidates=5, **options)
        return slots(datamodule, epoch)[1][:, 1:]

    def is_uniform(values, over):
        counts = Counter(values.flatten().tolist())
        return set(counts) == set(over) and scipy.stats.chisquare(list(counts.values()))[1] > 1e-3

    assert drawn(3, negatives="top").unique(dim=0).tolist() == [[0, 1, 2, 4]]
    assert is_uniform(drawn(negatives="uniform"), set(range(30)) - {3})
    assert is_uniform(drawn(negatives="candidates"), set(range(12)) - {3})
    mixed = drawn(negatives="mixed")
    assert is_uniform(mixed[:, :2], set(range(12)) - {3})
    assert (mixed[:, 2:] >= 12).float().mean() > 0.5
    short = drawn(listed=[3, 7], negatives="candidates")
    assert (short[:, 0] == 7).all()
    assert is_uniform(short[:, 1:], set(range(30)) - {3, 7})
    assert not torch.equal(drawn(0), drawn(1))
    assert torch.equal(drawn(0), drawn(1, resample_every=2))


@pytest.mark.parametrize("task", ["retrieve", "verify"])
@pytest.mark.parametrize(
    "options",
    [
        {"backend": "torch"},
        {"chunk_size": 1},
        pytest.param({"device": "cuda"}, marks=pytest.mark.gpu),
    ],
)
def test_batches_depend_on_seed_and_epoch_alone(task, options):
    state = torch.get_rng_state()
    ours, other = (FeverDataModule(task=task, batch_size=200, **o) for o in ({}, options))
    pairs = [*zip(batches(ours, 2), batches(other, 2), strict=True)]
    pairs += zip(ours.val_dataloader(), other.val_dataloader(), strict=True)
    assert all(same(tensors(left), tensors(right)) for left, right in pairs)
    assert torch.equal(state, torch.get_rng_state())


def test_ranks_share_an_epoch(monkeypatch):
    datamodule = FeverDataModule()
    whole = slots(datamodule, 1)
    for rank in range(3):
        monkeypatch.setattr(datamodule, "_ranks", lambda rank=rank: (rank, 3))
        assert same(slots(datamodule, 1), (column[rank::3] for column in whole))


def test_features_belong_to_their_indices_in_either_layout():
    datamodule = FeverDataModule(batch_size=5, max_length=99)
    grouped = first(datamodule.train_dataloader())
    pairs = first(FeverDataModule(batch_size=5, layout="pairs", one_hot=True).train_dataloader())
    assert torch.equal(pairs.claim.ids, grouped.claim.ids.repeat_interleave(10, 0))
    assert torch.equal(pairs.evidence.mask, grouped.evidence.mask.flatten(0, 1))
    assert pairs.label.tolist() == [[1 - y, y] for y in grouped.label.flatten().tolist()]
    vocabulary = datamodule.vocabulary
    for text, written in (
        (pairs.claim, datamodule.claim_text(pairs.claim_index)),
        (pairs.evidence, datamodule.evidence_text(pairs.evidence_index)),
    ):
        for ids, mask, original in zip(text.ids, text.mask, written, strict=True):
            letters = "".join(vocabulary[i][1] for i in ids[mask].tolist())
            assert letters == "".join(filter(str.isalnum, original.lower()))


class LikesLatePages:
    """Evidence with a higher number scores higher. Titles are "P<n>", which the trigrams spell."""

    def __init__(self, datamodule):
        self.vocabulary, self.calls = datamodule.vocabulary, 0

    def numbers(self, text):
        self.calls += 1
        rows = zip(text.ids.flatten(0, -3), text.mask.flatten(0, -3), strict=True)
        spelt = ["".join(self.vocabulary[i][1] for i in ids[mask]) for ids, mask in rows]
        return torch.tensor([float(title[1:] or 99) for title in spelt])

    def encode(self, text, side):
        return torch.ones(len(text.ids), 1) if side == "claim" else self.numbers(text)[:, None]

    def score(self, claim, evidence):
        return self.numbers(evidence).view(evidence.ids.shape[:2])


@pytest.mark.parametrize(
    ("mine_from", "best"), [("corpus", {28, 26, 25}), ("candidates", {7, 6, 5})]
)
def test_mining_takes_the_models_favourites_less_gold(mine_from, best):
    def build(pool_size=3):
        claims = [claim(0, "x", ["P29"], ["P27"], ["P8"])]
        options = {"num_candidates": 4, "max_positives": 1, "pool_size": pool_size}
        return module(
            claims, candidates=listing(range(9)), negatives="mined", mine_from=mine_from, **options
        )

    datamodule = build()
    assert set(slots(datamodule)[1][0, 1:].tolist()) <= set(range(8))
    with pytest.raises(DataError, match="need a model"):
        slots(datamodule, 1)
    with pytest.raises(DataError, match=r"returned Tensor \[1\]"):
        datamodule.resample(
            1, SimpleNamespace(encode=lambda *_: torch.ones(1), score=lambda *_: torch.ones(1))
        )
    datamodule.resample(1, scorer=LikesLatePages(datamodule))
    assert set(slots(datamodule, 1)[1][0, 1:].tolist()) == best
    resumed, changed = build(), build(pool_size=2)
    for other in (resumed, changed):
        other.load_state_dict(datamodule.state_dict())
    assert same(slots(resumed, 1), slots(datamodule, 1))
    with pytest.raises(DataError, match="need a model"):
        slots(changed, 1)


def test_a_checkpoint_suits_new_test_claims_but_not_other_training_data():
    train = [claim(0, "x", ["P1"])]
    state = module(train, test=[claim(1, "old", ["P1"])]).state_dict()
    fresh, other = module(train, test=[{"id": 2, "claim": "new"}]), module([claim(0, "x", ["P2"])])
    for datamodule in (fresh, other):
        datamodule.load_state_dict(state)
    fresh.setup()
    with pytest.raises(DataError, match="other data"):
        other.setup()


def test_evaluation_shows_the_top_of_the_list_and_never_adds_gold():
    test = [claim(1, "x", ["P9"], ["P2", "Gone"]), claim(2, "y"), claim(3, "z", ["P1"])]
    lists = [{"id": 1, "candidates": titles([5, 2, 7, 9])}, {"id": 3, "candidates": ["P4"]}]
    datamodule = module([claim(0, "x", ["P1"])], test=test, candidates=lists, eval_candidates=3)
    batch = first(datamodule.test_dataloader())
    assert batch.evidence_index.tolist() == [[5, 2, 7], [4, -1, -1]]
    assert batch.label.tolist() == [[0, 1, 0], [0, 0, 0]]
    assert batch.gold_index.tolist() == [[9, -2, 2], [1, -1, -1]]
    assert batch.gold_set.tolist() == [[0, 1, 1], [0, -1, -1]]
    assert not batch.evidence.mask[1, 1:].any()
    assert first(datamodule.predict_dataloader()).claim_index.tolist() == [1, 2, 3]


def test_verdict_batches_show_whole_sets_in_turn_and_retrieved_sentences():
    sets = [("P1", 0), ("P2", 1)], [("P3", 0)]
    claims = [claim(0, "x", *sets, label="REFUTES"), claim(1, "y")]
    options = {"task": "verify", "num_candidates": 4, "negatives": "uniform"}
    datamodule = module(claims, candidates=listing([3, 8], 2), **options)
    places = set()
    for epoch in range(6):
        (batch,) = batches(datamodule, epoch)
        ids = datamodule.evidence_ids[batch.evidence_index.numpy()]
        assert batch.label.tolist() == [1, 2]
        assert set(ids[batch.is_gold.numpy()]) == set(sets[epoch % 2])
        assert not set(ids[0]) & set(sets[1 - epoch % 2])
        assert set(ids[1]) == {("P3", 0), ("P3", 1), ("P8", 0), ("P8", 1)}
        places |= set(batch.is_gold[0].nonzero().flatten().tolist())
    assert len(places) > 2
    one_hot = module(claims, one_hot=True, **options)
    assert slots(one_hot)[2].tolist() == [[0, 1, 0], [0, 0, 1]]
    assert slots(module(claims[1:], **options))[2].tolist() == [2]
