"""The shared layout of every DataModule: its masks, its log_q and its reproducibility."""

from functools import partial

import numpy as np
import pytest
import torch

import freshbatch as fb
from freshbatch import DataError
from tests.contract.cases import equal, one_pass, triples
from tests.contract.second_device.variants import AbsentSampler
from tests.fever.helpers import claim, numbered_pages
from tests.helpers import random_matrix
from tests.links.helpers import typed_edges

KINDS = ["uniform", "popularity", "in_batch", "mixed"]


def cited(number):
    return {number % 7, number % 4 + 5}


def claims():
    train = [claim(n, f"About P{n % 7} .", *([f"P{page}"] for page in cited(n))) for n in range(24)]
    return {"train": train, "pages": numbered_pages(12)}


MAKERS = {
    "bpr": partial(fb.BPRDataModule, random_matrix(12, 15, 0.4)),
    "user_batch": partial(fb.UserBatchDataModule, random_matrix(24, 15, 0.4)),
    "link": partial(fb.LinkDataModule, triples(0)),
    "fever": partial(fb.FeverDataModule, claims(), cache=False),
}
every_task = pytest.mark.parametrize("task", MAKERS)


def make(task, negatives="uniform", **options):
    options = {"batch_size": 5, "num_negatives": 16} | options
    return MAKERS[task](layout="shared", negatives=negatives, **options)


def true_negatives(datamodule, batch):
    if isinstance(batch, fb.SharedFeverBatch):
        own = [cited(number) for number in datamodule.claim_ids[batch.claim_index.numpy()]]
        return [[page not in gold for page in batch.neg.tolist()] for gold in own]
    if isinstance(batch, fb.SharedLinkBatch):
        edge_index, relations = datamodule.message_graph()
        known = set(
            zip(edge_index[0].tolist(), relations.tolist(), edge_index[1].tolist(), strict=True)
        )
        edges = zip(*(column.tolist() for column in batch[:3]), strict=True)
        return [
            [
                ((h, r, e) if at < batch.num_tails else (e, r, t)) not in known
                for at, e in enumerate(batch.neg.tolist())
            ]
            for h, r, t in edges
        ]
    return (datamodule.matrix().toarray()[batch.user.numpy()][:, batch.neg.numpy()] == 0).tolist()


@every_task
@pytest.mark.parametrize("negatives", [*KINDS, AbsentSampler()], ids=[*KINDS, "sampler"])
def test_the_mask_is_exact_against_training_data(task, negatives):
    datamodule = make(task, negatives)
    batches = list(datamodule.train_dataloader())
    for batch in batches:
        size = len(batch[0]) if negatives == "in_batch" else 16
        assert batch.neg.shape == batch.log_q.shape == (size,)
        assert (batch.neg.dtype, batch.log_q.dtype) == (torch.int64, torch.float32)
        assert batch.log_q.isfinite().all()
        assert batch.neg_mask.tolist() == true_negatives(datamodule, batch)
    assert not all(batch.neg_mask.all() for batch in batches)


@pytest.mark.parametrize(
    ("task", "negatives", "options"),
    [
        *((task, kind, {}) for task in MAKERS for kind in KINDS),
        ("bpr", "uniform", {"distinct": True, "num_negatives": 8}),
        ("bpr", "mixed", {"item_weights": np.arange(15.0)}),
        ("fever", "top", {"hard_fraction": 0.5}),
        ("fever", "candidates", {"candidate_depth": 2, "eval_candidates": 2}),
    ],
)
def test_log_q_is_the_log_of_the_expected_count(task, negatives, options):
    loader = make(task, negatives, batch_size=4, drop_last=True, **options).train_dataloader()
    batches = [batch for _ in range(600 // len(loader)) for batch in loader]
    ids, log_q = (torch.cat([getattr(b, name) for b in batches]) for name in ("neg", "log_q"))
    expected = len(batches) * log_q.double().exp()
    assert ((torch.bincount(ids)[ids] - expected).abs() < 4.5 * expected.sqrt()).all()
    total = torch.zeros(int(ids.max()) + 1).index_put_((ids,), log_q.exp()).sum()
    assert total == pytest.approx(len(batches[0].neg), rel=0.01)


@every_task
def test_pools_are_fresh_each_step_and_free_of_chunks_and_back_ends(task):
    usual = one_pass(make(task, "mixed").train_dataloader(), 1)
    other = make(task, "mixed", chunk_size=1, backend="torch").train_dataloader()
    assert equal(usual, one_pass(other, 1))
    loader = make(task).train_dataloader()
    pools = [tuple(batch.neg.tolist()) for _ in range(2) for batch in loader]
    assert len(set(pools)) == len(pools)
    loader.load_state_dict({"format": 1, "epoch": 1, "batches": 2})
    assert [tuple(batch.neg.tolist()) for batch in loader] == pools[len(loader) + 2 :]


@every_task
def test_changing_a_batch_in_place_changes_no_later_one(task):
    expected, loader = one_pass(make(task, "mixed").train_dataloader()), make(task, "mixed")
    for batch, wanted in zip(loader.train_dataloader(), expected, strict=True):
        (found,) = one_pass([batch])
        assert equal(found, wanted)
        for tensor in found:
            tensor.zero_()


def test_an_epoch_has_each_pair_once_with_its_weight():
    pairs = make("bpr").matrix().tocoo()
    expected = sorted(zip(pairs.row.tolist(), pairs.col.tolist(), pairs.data.tolist(), strict=True))
    batches = make("bpr", weight_column="value").train_dataloader()
    found = [torch.stack([b.user, b.pos, b.weight], 1).tolist() for b in batches]
    assert sorted(tuple(row) for rows in found for row in rows) == expected


def test_a_user_batch_has_all_of_each_users_liked_items_and_no_empty_row():
    ratings = np.array([[0, 0, 5], [0, 2, 1], [0, 1, -1], [2, 1, 3], [3, 0, -2]])
    options = {"layout": "shared", "num_negatives": 64, "split": "none", "shuffle": False}
    (batch,) = fb.UserBatchDataModule(ratings, **options).train_dataloader()
    assert [batch.user.tolist(), batch.row.tolist(), batch.pos.tolist()] == [
        [0, 2],
        [0, 0, 1],
        [0, 2, 1],
    ]
    assert torch.equal(batch.neg_mask, torch.stack([batch.neg == 1, batch.neg != 1]))


def test_a_user_who_has_every_item_gets_an_empty_row_of_the_mask():
    pairs = np.array([[0, 0], [0, 1], [1, 0]])
    options = {"layout": "shared", "num_negatives": 32, "split": "none", "shuffle": False}
    (batch,) = fb.BPRDataModule(pairs, **options).train_dataloader()
    assert batch.neg_mask.any(1).tolist() == [False, False, True]


@pytest.mark.parametrize("corrupt", ["head", "both"])
@pytest.mark.parametrize("negatives", ["uniform", "in_batch"])
def test_links_mask_the_side_that_an_entry_replaces(corrupt, negatives):
    datamodule = make("link", negatives, corrupt=corrupt, reciprocal=True, num_negatives=17)
    for batch in datamodule.train_dataloader():
        assert batch.neg_mask.tolist() == true_negatives(datamodule, batch)
        if negatives == "in_batch":
            assert torch.equal(batch.neg[batch.num_tails :], batch.head)


def test_links_without_exclude_known_mask_only_an_edges_own_answer():
    for batch in make("link", exclude_known=False).train_dataloader():
        assert torch.equal(batch.neg_mask, batch.neg != batch.tail[:, None])


def likes():
    return fb.ItemSetDict({"user:like:item": typed_edges()._sets["user:like:item"]})


def possible_tails(datamodule, head, relation):
    """bool [B, entities], twice: the training tails, and the other entities that could be one."""
    edge_index, relations = datamodule.message_graph()
    is_tail = torch.zeros(datamodule.num_relations, *[datamodule.num_entities] * 2, dtype=bool)
    is_tail[relations, *edge_index] = True
    fits = torch.zeros_like(is_tail[:, 0])
    for number, name in enumerate(datamodule.relation_ids):
        fits[number, datamodule.node_types[name.split(":")[2]]] = True
    is_other = torch.arange(datamodule.num_entities) != head[:, None]
    return is_tail[relation, head], fits[relation] & ~is_tail[relation, head] & is_other


@pytest.mark.parametrize("source", [typed_edges, likes])
@pytest.mark.parametrize("negatives", ["mixed", AbsentSampler()], ids=["mixed", "sampler"])
def test_links_never_take_another_node_type_or_the_head_for_a_negative(source, negatives):
    datamodule = fb.LinkDataModule(source(), layout="shared", negatives=negatives, num_negatives=99)
    for batch in datamodule.train_dataloader():
        _, expected = possible_tails(datamodule, batch.head, batch.relation)
        assert torch.equal(batch.neg_mask, expected[:, batch.neg])


@pytest.mark.parametrize("source", [typed_edges, likes])
def test_one_to_n_has_each_query_once_with_all_its_training_tails(source):
    datamodule, queries = fb.LinkDataModule(source(), layout="one_to_n", batch_size=7), []
    for head, relation, target, neg_mask in datamodule.train_dataloader():
        assert equal([target, neg_mask], list(possible_tails(datamodule, head, relation)))
        queries += zip(head.tolist(), relation.tolist(), strict=True)
    edge_index, relations = datamodule.message_graph()
    assert sorted(queries) == sorted(
        {*zip(edge_index[0].tolist(), relations.tolist(), strict=True)}
    )


def test_claims_take_their_gold_in_turn_and_pad_the_texts_of_their_indices():
    datamodule, shown = make("fever", "mixed", batch_size=24), set()
    (corpus,) = datamodule.corpus_dataloader()
    for batch in (batch for _ in range(2) for batch in [*datamodule.train_dataloader()]):
        shown |= set(zip(batch.claim_index.tolist(), batch.pos.tolist(), strict=True))
        for index, text in ((batch.pos, batch.pos_text), (batch.neg, batch.neg_text)):
            assert torch.equal(text.ids.sum((1, 2)), corpus.evidence.ids[index].sum((1, 2)))
    assert shown == {(number, page) for number in range(24) for page in cited(number)}


def test_mined_pools_join_the_shared_pool():
    class LikesLaterPages:
        def encode(self, text, side):
            count = len(text.ids)
            return torch.ones(count, 1) if side == "claim" else torch.arange(count + 0.0)[:, None]

    datamodule = make("fever", "mined", pool_size=2, num_negatives=10)
    datamodule.resample(1, LikesLaterPages())
    first = next(iter(datamodule.train_dataloader()))
    assert sorted(first.neg.tolist()) == [10] * 5 + [11] * 5
    assert first.log_q.exp().tolist() == pytest.approx([5] * 10)


def test_a_small_pool_is_noted():
    assert "only num_negatives=4 negatives" in make("bpr", num_negatives=4).summary()
    assert "only num_negatives" not in make("bpr", "in_batch", num_negatives=4).summary()


class OwnNegatives(fb.BPRDataModule):
    def sample_negatives(self, user, pos, index, epoch):
        return pos


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (partial(fb.BPRDataModule, negatives="in_batch"), "needs layout='shared'"),
        (partial(fb.ObservationDataModule, negatives="mixed"), "needs layout='shared'"),
        (partial(fb.LinkDataModule, negatives="popularity"), "needs layout='shared'"),
        (partial(fb.FeverDataModule, negatives="in_batch"), "needs layout='shared'"),
        (partial(fb.UserBatchDataModule, layout="shared"), "needs a pool"),
        (partial(make, "link", num_negatives=0), "needs a pool"),
        (partial(make, "bpr", "hard"), "one pool"),
        (partial(make, "bpr", dislike_share=0.5), "one pool"),
        (partial(make, "bpr", "in_batch", distinct=True), "can repeat"),
        (partial(make, "bpr", distinct=True), "cannot be drawn from 15"),
        (partial(fb.FeverDataModule, layout="shared", task="verify"), "layout='grouped'"),
        (partial(make, "fever", one_hot=True), "no labels"),
        (partial(OwnNegatives, layout="shared"), "Pass a NegativeSampler"),
        (partial(fb.LinkDataModule, layout="one_to_n", corrupt="head"), "reciprocal=True"),
        (partial(fb.LinkDataModule, layout="one_to_n", max_batch_bytes=99), "Lower batch_size"),
        *((partial(make, name, num_negatives=10**12), "max_batch_bytes") for name in MAKERS),
    ],
)
def test_what_cannot_be_shared_is_refused(build, message):
    with pytest.raises(DataError, match=message):
        next(iter(build().train_dataloader()))
