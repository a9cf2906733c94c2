import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from freshbatch import DataError, ItemSet, ItemSetDict, LinkDataModule
from tests.links.test_epochs import pairs, rows, training_triples, typed_graph

PARTS = ("train", "val", "test", "val_negatives", "test_negatives")


def part(datamodule, name):
    return rows(*datamodule.triples(name).T)


@given(st.integers(0, 100), st.integers(1, 3))
def test_undirected_parts_share_no_pair_in_either_direction(seed, per_edge):
    edges = pairs(15, 15, 50, seed)
    datamodule = LinkDataModule(edges, undirected=True, eval_negatives=per_edge, split_seed=seed)
    train, val, test, *negatives = (
        [frozenset((h, t)) for h, _, t in part(datamodule, name)] for name in PARTS
    )
    everything = [*train, *val, *test, *negatives[0], *negatives[1]]
    assert len(everything) == len(set(everything))
    assert {*train, *val, *test} == set(map(frozenset, edges.tolist()))
    assert [len(own) for own in negatives] == [per_edge * len(val), per_edge * len(test)]
    assert all(len(pair) == 2 for own in negatives for pair in own)
    expected = {(h, 0, t) for h, _, t in part(datamodule, "train")}
    assert set(training_triples(datamodule)) == expected | {edge[::-1] for edge in expected}


def test_evaluation_is_fixed_by_split_seed_alone():
    def held_out(**settings):
        loader = LinkDataModule(typed_graph(), **settings).val_dataloader()
        return [[rows(*batch[:3]), batch.neg.tolist()] for batch in [*loader, *loader]]

    assert held_out()[0] == held_out()[1] == held_out(seed=5, num_negatives=9)[0]
    assert held_out() != held_out(split_seed=1)


@pytest.mark.parametrize(("end", "undirected"), [("item", None), ("item", False), ("user", True)])
def test_a_relation_and_its_mirror_are_split_together(end, undirected):
    likes = pairs(9, 14, 40)
    sets = {f"user:like:{end}": ItemSet(likes), f"{end}:rev_like:user": ItemSet(likes[:, ::-1])}
    datamodule = LinkDataModule(ItemSetDict(sets), reciprocal=True, undirected=undirected)
    known = training_triples(datamodule)
    assert (datamodule.num_relations, len(known)) == (2, 64)
    for h, _, t in part(datamodule, "val") + part(datamodule, "test"):
        assert not {(h, 0, t), (t, 1, h)} & set(known)


def test_pairs_in_memory_are_undirected_if_they_come_both_ways():
    one_way = [[0, 1], [1, 2], [3, 4]]
    both_ways = one_way + [pair[::-1] for pair in one_way]
    assert " 3 directed edges" in LinkDataModule(one_way).summary()
    assert " 3 undirected edges" in LinkDataModule(both_ways).summary()
    assert " 6 directed edges" in LinkDataModule(both_ways, undirected=False).summary()
    with pytest.raises(DataError, match="bipartite"):
        LinkDataModule(one_way, bipartite=True, undirected=True).setup()


def test_held_out_edges_whose_reverse_is_in_training_are_counted():
    source = {"train": [[0, 1], [1, 2], [3, 4]], "val": [[1, 0], [0, 3]], "test": [[4, 3]]}
    assert "reverse is in training: 2 of 3" in LinkDataModule(source).summary()
    assert "reverse is in training" not in LinkDataModule(source, undirected=True).summary()


def test_a_dense_graph_offers_the_negatives_that_it_has():
    edges = [*map(list, itertools.combinations(range(10), 2))][3:]
    datamodule = LinkDataModule(edges, undirected=True, exclude_known=False)
    found = part(datamodule, "val_negatives") + part(datamodule, "test_negatives")
    assert sorted(found) == [(0, 0, 1), (0, 0, 2), (0, 0, 3)]
    assert "too dense to offer: 5" in datamodule.summary()


def test_leaks_are_left_out_and_unseen_entities_counted():
    source = {
        "train": [[0, 1], [1, 2], [1, 0], [3, 4]],
        "val": [[2, 1], [0, 5]],
        "test": [[5, 0], [0, 2]],
        "val_negatives": [[0, 3], [2, 0]],
        "test_neg": [[3, 0], [1, 4]],
    }
    datamodule = LinkDataModule(source, undirected=True)
    kept = [part(datamodule, name) for name in PARTS[1:]]
    assert kept == [[(0, 0, 5)], [(0, 0, 2)], [(0, 0, 3)], [(1, 0, 4)]]
    assert datamodule.num_unseen_entities == 1
    assert len(datamodule.notes) == 6
    assert all(note.endswith(": 1.") for note in datamodule.notes)
    merged = LinkDataModule(source, undirected=True, split="none")
    assert (len(merged.triples()), merged.val_dataloader()) == (5, [])


@pytest.mark.parametrize("reciprocal", [False, True])
@pytest.mark.parametrize("is_typed", [False, True])
def test_filters_hold_exactly_what_is_no_rival(is_typed, reciprocal):
    triples = torch.randint(6, (80, 3), generator=torch.Generator().manual_seed(0))
    datamodule = LinkDataModule(
        typed_graph() if is_typed else triples, reciprocal=reciprocal, eval_batch_size=4
    )
    known = {edge for name in PARTS[:3] for edge in part(datamodule, name)}
    entities = range(datamodule.num_entities)
    kind = {e: name for name, nodes in datamodule.node_types.items() for e in nodes}
    batches = list(datamodule.test_dataloader())
    assert [edge for batch in batches for edge in rows(*batch[:3])] == part(datamodule, "test")
    assert torch.equal(torch.cat([b.neg for b in batches]), datamodule.triples("test_negatives"))
    for batch in batches:
        assert (batch.inverse is not None) == reciprocal
        for h, r, t, heads, tails in rows(*batch[:5]):
            assert heads == [
                (e, r, t) in known or kind[e] != kind[h] or (is_typed and e == t) for e in entities
            ]
            assert tails == [
                (h, r, e) in known or kind[e] != kind[t] or (is_typed and e == h) for e in entities
            ]


def test_evaluation_needs_a_ranking_or_negatives():
    with pytest.raises(DataError, match="eval_negatives"):
        LinkDataModule(full_ranking=False).setup()
    with pytest.raises(DataError, match="no val edges"):
        LinkDataModule({"train": [[0, 1], [2, 3]], "val_negatives": [[0, 2]]}).setup()


@pytest.mark.parametrize("undirected", [None, False])
@pytest.mark.parametrize("seed", range(5))
def test_each_relation_is_paired_with_the_first_free_one_that_mirrors_it(seed, undirected):
    random = np.random.default_rng(seed)
    relations = [{*map(tuple, random.integers(3, size=(2, 2)).tolist())} for _ in range(60)]
    expected = [-1] * len(relations)
    for own, edges in enumerate(relations):
        for other in range(own + (undirected is False), len(relations)):
            is_free = expected[own] == expected[other] == -1
            if is_free and relations[other] == {edge[::-1] for edge in edges}:
                expected[own], expected[other] = other, own
    sets = {f"a:{n}:a": ItemSet(np.array([*edges])) for n, edges in enumerate(relations)}
    datamodule = LinkDataModule(
        ItemSetDict(sets), undirected=undirected, split="none", num_negatives=0
    )
    datamodule.setup()
    assert datamodule._graph.inverse.tolist() == expected
