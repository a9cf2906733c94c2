"""A batch is a true subgraph around its seeds, in PyG's form, and hides what it must."""

import copy
import threading

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from freshbatch import DataError, ItemSet, ItemSetDict, NeighborDataModule
from freshbatch.graphs.neighbors.synthetic import synthetic_graph
from tests.contract.cases import equal, one_pass, tensors
from tests.graphs.large_graphs import messages_of, pairs_of, typed_graph, weighted_graph

GRAPH = weighted_graph()


def module(source=GRAPH, fanouts=(3, 2), **options):
    return NeighborDataModule(source, fanouts, **{"batch_size": 8} | options)


def first(datamodule):
    return next(iter(datamodule.train_dataloader()))


def all_batches(dm):
    return [*dm.train_dataloader(), *dm.val_dataloader(), *dm.test_dataloader()]


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("fanouts", [(3, 2), (-1, 1), (2, 0, 2), (100,)])
def test_a_batch_is_the_graphs_own_edges_hop_by_hop(fanouts, replace):
    datamodule, seeds = module(fanouts=fanouts, replace=replace), []
    degree = np.bincount(GRAPH["edge_index"][1])
    for batch in datamodule.train_dataloader():
        n_id, e_id = batch.n_id.numpy(), batch.e_id.numpy()
        seeds += n_id[: batch.batch_size].tolist()
        assert len(set(n_id)) == len(n_id) == sum(batch.num_sampled_nodes) == batch.num_nodes
        assert replace or len(set(e_id)) == len(e_id)
        assert np.array_equal(n_id[batch.edge_index], GRAPH["edge_index"][:, e_id])
        for name, rows in {"x": n_id, "y": n_id, "edge_weight": e_id}.items():
            assert np.array_equal(batch[name], GRAPH[name][rows])
        stops = np.cumsum([0, *batch.num_sampled_nodes])
        for hop, edges in enumerate(batch.edge_index.split(batch.num_sampled_edges, 1)):
            frontier, fanout = degree[n_id[stops[hop] : stops[hop + 1]]], fanouts[hop]
            drawn = np.full_like(frontier, fanout) if replace else np.minimum(frontier, fanout)
            expected = np.arange(*stops[hop : hop + 2]).repeat(frontier if fanout < 0 else drawn)
            assert edges[1].tolist() == expected.tolist()
            assert set(range(*stops[hop + 1 : hop + 3])) <= set(edges[0].tolist())
        train = datamodule.split_indices["train"]
        assert train[batch.input_id].tolist() == n_id[: batch.batch_size].tolist()
    assert sorted(seeds) == datamodule.split_indices["train"].tolist()


def draws_by_node(datamodule, epoch):
    loader, found = datamodule.train_dataloader(), {}
    loader.set_epoch(epoch)
    for batch in loader:
        targets = batch.n_id[batch.edge_index[1]]
        for node in targets.unique().tolist():
            own = batch.e_id[targets == node].tolist()
            assert found.setdefault(node, own) == own
    return found


def test_a_nodes_draw_is_fresh_each_epoch_and_blind_to_the_other_seeds():
    alone, together = (module(fanouts=(3, 3), batch_size=size) for size in (1, 50))
    assert draws_by_node(alone, 4) == draws_by_node(together, 4) != draws_by_node(together, 5)
    kept = module(fanouts=(3, 3), resample_every=0)
    assert draws_by_node(kept, 0) == draws_by_node(kept, 1)
    assert equal(one_pass(alone.val_dataloader()), one_pass(alone.val_dataloader()))


def test_over_epochs_each_neighbour_of_a_node_comes_equally_often():
    star = {"edge_index": [list(range(1, 13)), [0] * 12], "train_index": [0]}
    loader = module(star, [4]).train_dataloader()
    counts = np.bincount(torch.cat([batch.e_id for _ in range(600) for batch in loader]))
    assert chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("options", [{"backend": "torch"}, {"chunk_size": 1}, {"storage": "host"}])
@pytest.mark.parametrize("task", ["node", "link"])
def test_how_batches_are_made_changes_no_bit(options, task):
    one, other = (module(task=task, batch_size=30, **own) for own in ({}, options))
    assert equal(*([tensors(batch) for batch in all_batches(dm)] for dm in (one, other)))


def test_batches_that_are_kept_are_never_overwritten():
    graph = weighted_graph(40_000, 400_000)
    for batch in list(module(graph, (10, 5), batch_size=4000).train_dataloader()):
        assert np.array_equal(batch.x, graph["x"][batch.n_id])
        assert np.array_equal(batch.n_id[batch.edge_index], graph["edge_index"][:, batch.e_id])


def test_an_edge_of_weight_zero_is_never_drawn():
    weights = GRAPH["edge_weight"] * (np.arange(400) % 2)
    datamodule = module(GRAPH | {"edge_weight": weights}, weight_attr="edge_weight")
    assert all(batch.edge_weight.min() > 0 for batch in all_batches(datamodule))
    assert "never drawn: 200" in datamodule.summary()


@pytest.mark.parametrize("undirected", [False, True])
def test_no_node_is_later_than_its_seed_and_all_the_others_come(undirected):
    source, target = GRAPH["edge_index"]
    edges = pairs_of([source, target]) | (pairs_of([target, source]) if undirected else set())
    for batch in all_batches(module(fanouts=(-1, 2), time_attr="time", undirected=undirected)):
        assert (batch.time <= batch.time[batch.batch]).all()
        assert torch.equal(*batch.batch[batch.edge_index])
        assert len(pairs_of([batch.batch, batch.n_id])) == batch.num_nodes
        seed = int(batch.n_id[0])
        earlier = {u for u, v in edges if v == seed and GRAPH["time"][u] <= GRAPH["time"][seed]}
        assert set(batch.n_id[batch.edge_index[0, batch.edge_index[1] == 0]].tolist()) == earlier


def test_seeds_can_have_times_and_labels_of_their_own():
    times, labels = torch.tensor([-0.5, 0.25, 0.0]), torch.tensor([4, 0, 2])
    seeds = {"train": ItemSet(([7, 7, 9], times, labels), ("seeds", "timestamps", "labels"))}
    datamodule = module(fanouts=(-1, -1), time_attr="edge_time", seeds=seeds, shuffle=False)
    batch = first(datamodule)
    owner = batch.batch[batch.edge_index[1]]
    assert (batch.edge_time <= times[owner]).all()
    into_seven = GRAPH["edge_time"][GRAPH["edge_index"][1] == 7]
    assert (batch.edge_index[1] == 1).sum() == (into_seven <= 0.25).sum() > 0
    assert (batch.y[:3].tolist(), datamodule.num_classes) == ([4, 0, 2], 5)
    with pytest.raises(DataError, match="seeds need times"):
        module(time_attr="edge_time").setup()


@pytest.mark.parametrize("options", [{}, {"undirected": True}, {"time_attr": "edge_time"}])
def test_links_never_give_themselves_or_held_out_ones_away(options):
    datamodule = module(fanouts=(-1, -1), task="link", num_negatives=3, batch_size=40, **options)
    splits = {name: pairs_of(own.T) for name, own in datamodule.split_indices.items()}
    both = {name: own | {pair[::-1] for pair in own} for name, own in splits.items()}
    assert not both["train"] & (held := both["val"] | both["test"])
    assert not both["val"] & both["test"]
    known, served = both if options.get("undirected") else splits, set()
    for name in splits:
        for batch in getattr(datamodule, f"{name}_dataloader")():
            count, pairs = batch.batch_size, batch.n_id[batch.edge_label_index]
            width = 3 if name == "train" else 1
            assert batch.edge_label.tolist() == [1] * count + [0] * count * width
            assert pairs[0, count:].tolist() == pairs[0, :count].repeat_interleave(width).tolist()
            links, negatives = pairs_of(pairs[:, :count]), pairs_of(pairs[:, count:])
            assert links <= known[name]
            assert not messages_of(batch) & (held | links | pairs_of(pairs[:, :count].flip(0)))
            avoided = known["train"] if name == "train" else set().union(*known.values())
            assert not negatives & (avoided | {(n, n) for n in range(50)})
            served |= set(map(frozenset, links))
    assert served == {frozenset(p) for p in pairs_of(GRAPH["edge_index"]) if p[0] != p[1]}


def test_typed_links_are_hidden_in_both_directions():
    graph = typed_graph()
    datamodule = module(graph, (-1, -1), task="link", edge_type="paper_author", batch_size=10)
    held = set().union(*(pairs_of(datamodule.split_indices[name].T) for name in ("val", "test")))
    for batch in all_batches(datamodule):
        papers, authors = batch["paper"].n_id, batch["author"].n_id

        def named(ends):
            return pairs_of([papers[ends[0]], authors[ends[1]]])  # noqa: B023

        labelled = batch["paper", "to", "author"].edge_label_index
        links = named(labelled[:, : batch.batch_size])
        assert links <= pairs_of(graph["paper_author"])
        forward, backward = batch["paper", "author"].edge_index, batch["author", "paper"].edge_index
        assert forward.numel()
        assert not (named(forward) | named(backward.flip(0))) & (links | held)
    with pytest.raises(DataError, match="Set edge_type to one of paper__to__author"):
        module(graph, task="link").setup()


def test_given_held_out_links_leave_the_rest_to_train_on():
    source, target = GRAPH["edge_index"][:, :20]
    datamodule = module(task="link", seeds={"test": np.stack([target, source], 1)}, fanouts=[-1])
    held = pairs_of([source, target]) | pairs_of([target, source])
    assert not any(messages_of(batch) & held for batch in all_batches(datamodule))
    assert not pairs_of(datamodule.split_indices["train"].T) & held


def test_fanouts_by_edge_type_and_seeds_of_several_types():
    seeds = ItemSetDict({"author": ItemSet(5, "seeds"), "paper": ItemSet([9, 3], "seeds")})
    fanouts = {("paper", "to", "author"): [2], "paper:to:subject": [0]}
    batch = first(module(typed_graph(), fanouts, seeds={"train": seeds}, shuffle=False))
    assert batch["paper"].n_id[:2].tolist() == [9, 3]
    assert batch["author"].n_id[:5].tolist() == [0, 1, 2, 3, 4]
    assert (batch.batch_size, batch.batch_size_dict) == (7, {"paper": 2, "author": 5})
    assert list(batch.num_sampled_edges_dict.values()) == [[10], [0], [4], [0]]
    with pytest.raises(DataError, match="lacks the edge type paper__to__subject"):
        module(typed_graph(), {"paper_author": [2]}).setup()
    with pytest.raises(DataError, match="names 'cites'"):
        module(typed_graph(), {"cites": [2], "default": [1]}).setup()


def test_pygs_models_and_trimming_run_unchanged():
    pyg = pytest.importorskip("torch_geometric")
    x, edge_index = torch.tensor(GRAPH["x"]), torch.tensor(GRAPH["edge_index"])
    data = pyg.data.Data(x, edge_index, train_mask=torch.arange(50) < 9)
    model = pyg.nn.GraphSAGE(5, 8, 2, 3).eval()
    batch = first(module(data, (-1, -1), batch_size=9))
    whole = model(x, edge_index)[batch.n_id[:9]]
    torch.testing.assert_close(model(batch.x, batch.edge_index)[: batch.batch_size], whole)
    trimmed = model(
        batch.x,
        batch.edge_index,
        num_sampled_nodes_per_hop=batch.num_sampled_nodes,
        num_sampled_edges_per_hop=batch.num_sampled_edges,
    )
    torch.testing.assert_close(trimmed[:9], whole)
    assert batch.train_mask[:9].all()


def test_pygs_typed_graphs_and_models_run_unchanged():
    pyg = pytest.importorskip("torch_geometric")
    data, given = pyg.data.HeteroData(), typed_graph()
    data["paper"].x, data["paper"].y = (
        torch.tensor(given["paper_x"]),
        torch.tensor(given["paper_y"]),
    )
    data["author"].x = torch.randn(30, 5)
    data["paper", "by", "author"].edge_index = torch.tensor(given["paper_author"])
    data = pyg.transforms.ToUndirected()(data)
    batch = first(module(data, (-1,)))
    assert batch.metadata() == data.metadata()
    layer = pyg.nn.HeteroConv({kind: pyg.nn.SAGEConv(5, 2) for kind in data.edge_types})
    found, whole = (layer(g.x_dict, g.edge_index_dict)["paper"] for g in (batch, data))
    count = batch["paper"].batch_size
    torch.testing.assert_close(found[:count], whole[batch["paper"].n_id[:count]])


def test_a_batch_can_be_copied_and_changed():
    batch = first(module())
    for twin in (batch.clone(), copy.deepcopy(batch)):
        twin.x += 1
        twin.note = "own"
        assert not torch.equal(twin.x, batch.x)
        assert "note" in twin
        assert "note" not in batch
        assert torch.equal(twin.in_degrees(), batch.in_degrees())
    assert batch.edge_attr is None
    assert set(batch.keys()) == set(batch.to_dict()) > {"x", "n_id", "e_id", "edge_index"}


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_a_hub_is_refused_before_its_batch_is_made(backend):
    hub = {"edge_index": [list(range(1, 5000)), [0] * 4999], "train_index": [0]}
    limited = {"max_batch_bytes": 50_000, "backend": backend}
    assert first(module(hub, [10], **limited)).num_edges == 10
    with pytest.raises(DataError, match=r"4,999 edges.*-1 takes all.*raise max_batch_bytes"):
        first(module(hub, [-1], **limited))
    with pytest.raises(DataError, match=r"11 nodes.*raise max_batch_bytes"):
        first(module(hub | {"x": np.zeros((5000, 2000), np.float32)}, [10], **limited))


def test_mapped_features_stay_on_disk_and_are_gathered_ahead(tmp_path):
    graph = synthetic_graph(600)
    graph["x"] = np.random.default_rng(0).normal(size=(600, 1000))
    for name, array in graph.items():
        np.save(tmp_path / f"{name}.npy", array)
    mapped, in_memory = module(tmp_path), module(graph)
    assert equal(one_pass(mapped.train_dataloader()), one_pass(in_memory.train_dataloader()))
    assert mapped._sampler.node_values["node"]["x"].dtype == torch.float64

    def helpers():
        return [own for own in threading.enumerate() if "ahead" in own.name]

    next(batches := iter(mapped.train_dataloader()))
    assert len(helpers()) == 1
    batches.close()
    assert not helpers()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fanouts": 10}, "a number for each hop"),
        ({"fanouts": []}, "a number for each hop"),
        ({"fanouts": [-2]}, "at least -1"),
        ({"fanouts": [10**7]}, "at most"),
        ({"eval_fanouts": [1]}, "needs 2 hops"),
        ({"weight_attr": "w"}, "edges have only"),
        ({"weight_attr": "edge_time"}, "not below 0"),
        ({"time_attr": "year"}, "graph has only"),
        ({"seeds": {"train": [1, 2], "val": [2]}}, "Node 2 is a seed more than once, in train and"),
        ({"seeds": {"train": [50]}}, "that the graph lacks"),
        ({"seeds": {"val": [5]}}, "no nodes to train on"),
        ({"predict_seeds": [-1]}, "that the graph lacks"),
        ({"task": "link", "num_negatives": 10**12}, "raise max_batch_bytes"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(DataError, match=message):
        module(**options).setup()
