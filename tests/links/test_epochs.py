import hashlib
from collections import Counter
from unittest import mock

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

from freshbatch import DataError, ItemSet, ItemSetDict, LinkDataModule, NegativeSampler
from freshbatch.core.samplers import RandomSampler
from freshbatch.core.storage import array_bytes
from tests.helpers import epoch, same


def pairs(heads, tails, count, seed=0):
    cells = np.random.default_rng(seed).choice(heads * tails, count, replace=False)
    return np.stack(np.divmod(cells, tails), axis=1)


def typed_graph(seed=0):
    sets = {
        "user:like:item": pairs(9, 14, 30, seed),
        "user:follow:user": pairs(9, 9, 15, seed),
        ("item", "in", "shop"): pairs(14, 7, 12, seed),
    }
    return ItemSetDict({key: ItemSet(edges, "seeds") for key, edges in sets.items()})


def rows(*columns):
    return [*zip(*(column.tolist() for column in columns), strict=True)]


def training_triples(datamodule):
    (head, tail), relation = datamodule.message_graph()
    return rows(head, relation, tail)


@given(st.integers(0, 50), st.sampled_from(["tail", "head", "both"]), st.booleans())
def test_negatives_are_of_the_right_type_and_never_training_edges(seed, corrupt, reciprocal):
    datamodule = LinkDataModule(
        typed_graph(seed), corrupt=corrupt, reciprocal=reciprocal, num_negatives=5, layout="flat"
    )
    head, relation, tail, label, _ = epoch(datamodule, seed)
    known = training_triples(datamodule)
    assert sorted(rows(head[label == 1], relation[label == 1], tail[label == 1])) == sorted(known)
    assert len(label) == 6 * len(known)
    for h, r, t in rows(head[label == 0], relation[label == 0], tail[label == 0]):
        name = datamodule.relation_ids[r]
        ends = name.removesuffix("^-1").split(":")[::2][:: -1 if name.endswith("^-1") else 1]
        assert h in datamodule.node_types[ends[0]]
        assert t in datamodule.node_types[ends[1]]
        assert (h, r, t) not in known
        assert h != t


def test_draws_are_uniform_and_held_out_edges_do_not_filter_them():
    source = {"train": [[0, 1], [2, 0], [0, 3]], "val": [[0, 4]], "test": [[5, 0], [6, 7]]}
    head, _, _, neg = epoch(LinkDataModule(source, undirected=True, num_negatives=2000))
    counts = Counter(neg[head == 0].flatten().tolist())
    assert sorted(counts) == [4, 5, 6, 7]
    assert scipy.stats.chisquare([*counts.values()]).pvalue > 0.001


@pytest.mark.parametrize(
    ("source", "exclude_known", "drawn"),
    [
        ([[0, 1], [2, 3]], None, {2, 3}),
        ([[0, 1], [2, 3]], False, {0, 1, 2, 3}),
        ([[0, 0, 1], [2, 0, 3]], None, {0, 1, 2, 3}),
        ([[0, 0, 1], [0, 1, 2], [2, 0, 3]], True, {0, 2, 3}),
    ],
)
def test_exclude_known_is_off_only_for_knowledge_graphs(source, exclude_known, drawn):
    settings = {"split": "none", "shuffle": False, "num_negatives": 99}
    neg = epoch(LinkDataModule(source, exclude_known=exclude_known, **settings))[3]
    assert set(neg[0].tolist()) == drawn


@pytest.mark.parametrize("exclude_known", [True, False])
@pytest.mark.parametrize(
    "settings",
    [
        {"backend": "torch"},
        {"batch_size": 7, "chunk_size": 1},
        pytest.param({"backend": "triton"}, marks=pytest.mark.triton),
        pytest.param({"device": "cuda"}, marks=pytest.mark.gpu),
    ],
)
def test_an_epoch_does_not_depend_on_how_it_is_made(settings, exclude_known):
    if settings.get("backend") == "triton" and torch.cuda.is_available():
        settings = settings | {"device": "cuda"}
    shared = {"corrupt": "both", "exclude_known": exclude_known}
    expected = epoch(LinkDataModule(typed_graph(), **shared), 3)
    assert same(epoch(LinkDataModule(typed_graph(), **shared, **settings), 3), expected)


def digest_of(settings):
    cells = np.arange(700) * 7919 % 90**2
    edges = np.stack([cells // 90, cells % 3, cells % 90], axis=1)
    datamodule = LinkDataModule(edges if "exclude_known" in settings else edges[:, ::2], **settings)
    data = b"".join(column.numpy().tobytes() for column in epoch(datamodule, 2))
    fingerprints = datamodule._fingerprint + datamodule._resume_fingerprint
    return hashlib.sha256(data + fingerprints.encode()).hexdigest()[:12]


@pytest.mark.parametrize(
    ("settings", "digest"),
    [
        ({}, "72a95dbc85f0"),
        ({"undirected": True, "corrupt": "head"}, "52fc9b692d7e"),
        ({"bipartite": True, "reciprocal": True, "corrupt": "both"}, "1da5fd7007f9"),
        ({"exclude_known": True, "corrupt": "both", "num_negatives": 3}, "78be39f3e3a7"),
        ({"exclude_known": False, "reciprocal": True}, "0a40b1eccef8"),
    ],
)
def test_epochs_and_fingerprints_keep_their_bits(settings, digest):
    assert digest_of(settings) == digest


@pytest.mark.parametrize("undirected", [False, True])
def test_a_training_edge_is_held_in_at_most_24_bytes(undirected):
    datamodule = LinkDataModule(pairs(5000, 5000, 50_000), undirected=undirected, split="none")
    datamodule.setup()
    tables = [value for name, value in vars(datamodule).items() if name != "_arguments"]
    assert array_bytes(tables) <= 24 * len(datamodule.message_graph()[1])


def test_negatives_are_new_each_epoch_unless_told_otherwise():
    state = torch.get_rng_state()
    fresh, kept = (LinkDataModule(shuffle=False, resample_every=n) for n in (1, 0))
    assert (epoch(fresh, 0)[3] != epoch(fresh, 1)[3]).float().mean() > 0.99
    assert same(epoch(kept, 0), epoch(kept, 1))
    assert torch.equal(torch.get_rng_state(), state)


def test_ranks_share_an_epoch():
    whole = epoch(LinkDataModule(typed_graph(), batch_size=4))
    for rank in range(2):
        with mock.patch.object(LinkDataModule, "_ranks", return_value=(rank, 2)):
            share = epoch(LinkDataModule(typed_graph(), batch_size=4))
        assert same(share, [column[rank::2] for column in whole])


@pytest.mark.parametrize(("corrupt", "tails"), [("tail", 3), ("head", 0), ("both", 2)])
def test_the_flat_form_is_the_grouped_one(corrupt, tails):
    grouped, flat = (
        next(iter(LinkDataModule(**settings, layout=layout).train_dataloader()))
        for settings in [{"corrupt": corrupt, "num_negatives": 3, "batch_size": 5}]
        for layout in ("grouped", "flat")
    )
    edges = rows(*grouped[:3])
    negatives = [
        (h, r, other) if column < tails else (other, r, t)
        for (h, r, t), others in zip(edges, grouped.neg.tolist(), strict=True)
        for column, other in enumerate(others)
    ]
    assert rows(*flat[:3]) == edges + negatives
    assert flat.label.tolist() == [1] * 5 + [0] * 15
    assert flat.positive.tolist() == [*range(5), *np.repeat(range(5), 3)]
    moved = LinkDataModule().transfer_batch_to_device(grouped, torch.device("meta"), 0)
    assert (moved.neg_tail.shape, moved.neg_head.shape) == ((5, tails), (5, 3 - tails))


def test_zero_negatives():
    datamodule = LinkDataModule([[0, 1], [1, 0]], num_negatives=0, split="none")
    (batch,) = datamodule.train_dataloader()
    assert (batch.neg.shape, batch.neg.dtype) == ((2, 0), torch.int64)
    assert batch.flatten().label.tolist() == [1, 1]


def test_reciprocal_relations():
    datamodule = LinkDataModule([[0, 0, 1], [1, 1, 2]], reciprocal=True, split="none")
    assert datamodule.relation_ids.tolist() == [0, 1, "0^-1", "1^-1"]
    assert sorted(rows(*epoch(datamodule)[:3])) == [(0, 0, 1), (1, 1, 2), (1, 2, 0), (2, 3, 1)]


def test_a_node_linked_to_every_other():
    star = {"source": [[0, 1], [0, 2], [0, 3]], "undirected": True, "split": "none"}
    with pytest.raises(DataError, match=r"Node 0 is linked.*skip_full_nodes=True"):
        LinkDataModule(**star).setup()
    datamodule = LinkDataModule(**star, skip_full_nodes=True)
    head, _, tail, neg = epoch(datamodule)
    assert sorted(rows(head, tail)) == [(1, 0), (2, 0), (3, 0)]
    assert ((neg != 0) & (neg != head[:, None])).all()
    assert "lack of negatives: 1, with 3 edges" in datamodule.summary()
    assert len(training_triples(datamodule)) == 6
    with pytest.raises(DataError, match="for every edge"):
        LinkDataModule([[0, 1], [1, 0]], split="none", skip_full_nodes=True).setup()


@pytest.mark.parametrize(
    "settings",
    [
        {"num_negatives": -1},
        {"num_negatives": 1, "corrupt": "both"},
        {"corrupt": "relation"},
        {"layout": "wide"},
        {"exclude_known": "yes"},
        {"undirected": 1},
        {"num_nodes": 2.5},
        {"eval_negatives": -1},
        {"val_size": 0.5, "test_size": 0.5},
        {"head_column": -1},
    ],
)
def test_bad_options(settings):
    with pytest.raises(DataError, match=next(iter(settings))):
        LinkDataModule(**settings)


class Uniform(NegativeSampler):
    def sample(self, known, rows, positives, key):
        return RandomSampler(1, distinct=False).sample(known, rows, positives, key)


@pytest.mark.parametrize("exclude_known", [True, False])
def test_one_table_for_all_node_types_draws_what_a_table_for_each_does(exclude_known):
    options = {"corrupt": "both", "num_negatives": 30, "exclude_known": exclude_known}
    ours = LinkDataModule(typed_graph(), **options)
    assert same(epoch(ours), epoch(LinkDataModule(typed_graph(), negatives=Uniform(), **options)))
    assert [len(corrupter.tables) for corrupter in ours._training.corrupters] == [1, 1]


def test_a_node_linked_to_all_of_one_type():
    sets = {"user:in:shop": [[0, 0], [0, 1], [1, 0]], "user:like:item": [[0, 0], [1, 5]]}
    source = ItemSetDict({name: ItemSet(np.array(edges)) for name, edges in sets.items()})
    with pytest.raises(DataError, match=r"Node 0 \(user\) is linked"):
        LinkDataModule(source, split="none").setup()
    assert len(epoch(LinkDataModule(source, split="none", skip_full_nodes=True))[0]) == 3
