"""Epochs, buckets, splits, negatives and the contract with Lightning."""

import subprocess
import sys
from collections import Counter
from unittest import mock

import lightning
import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from freshbatch import DataError, DenseGraphDataModule
from freshbatch.graphs.synthetic import synthetic_graphs
from tests.graphs.helpers import WRITES, assert_same, batches, graph, hetero, module, random_graphs
from tests.helpers import quiet_trainer

GRAPHS = synthetic_graphs(203)
BATCHING = [{}, {"bucket": True}, {"max_batch_nodes": 300, "pad_multiple": 8}]


def numbers(datamodule, epoch=0):
    return [batch.source_index.tolist() for batch in batches(datamodule, epoch)]


def flat(lists):
    return [number for one in lists for number in one]


@pytest.mark.parametrize("options", BATCHING)
def test_each_epoch_has_every_graph_once_in_as_many_new_batches(options):
    dm = module(GRAPHS, shuffle=True, batch_size=16, **options)
    epochs = [numbers(dm, epoch) for epoch in range(4)]
    for epoch in epochs:
        assert sorted(flat(epoch)) == list(range(203))
        assert len(epoch) == len(dm.train_dataloader())
    repeated = {*map(frozenset, epochs[0])} & {*map(frozenset, epochs[1])}
    assert len(repeated) < len(epochs[0]) / 4
    other = module(GRAPHS, shuffle=True, batch_size=16, chunk_size=3, backend="torch", **options)
    assert_same(batches(other, 2), batches(dm, 2))


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("options", BATCHING)
def test_ranks_share_an_epoch_in_equal_batch_counts(options, drop_last):
    dm = module(GRAPHS, shuffle=True, batch_size=16, drop_last=drop_last, **options)
    shares = []
    for rank in range(3):
        with mock.patch.object(dm, "_ranks", return_value=(rank, 3)):
            shares.append(numbers(dm))
    seen = flat(flat(shares))
    assert len({len(share) for share in shares}) == 1
    assert len(seen) == len(set(seen)) > 203 - (48 if drop_last else 1)


def test_drop_last_does_not_always_drop_the_largest():
    dm = module(GRAPHS, shuffle=True, batch_size=16, bucket=True, drop_last=True)
    assert {len(batch) for batch in numbers(dm)} == {16}
    assert len({*flat(flat(numbers(dm, epoch) for epoch in range(5)))}) == 203


def test_the_budget_holds_in_every_split():
    dm = DenseGraphDataModule(GRAPHS, max_batch_nodes=200, pad_multiple=8)
    every = [*batches(dm), *batches(dm, 1), *dm.val_dataloader(), *dm.test_dataloader()]
    assert 150 < max(batch.node_mask.numel() for batch in every) <= 200
    assert sum(map(len, dm.val_dataloader())) == 20
    sizes = [batch.x.shape[1] for batch in batches(dm)]
    assert sizes != sorted(sizes)


def test_the_reported_padding_is_that_of_the_batches():
    shares = []
    for options in BATCHING[:2]:
        dm = module(GRAPHS, shuffle=True, batch_size=16, **options)
        for name, of in (("nodes", "x"), ("edges", "edge_index"), ("adj", "adj")):
            real = torch.cat([batch.mask_dict[of].flatten() for batch in batches(dm)])
            assert dm.padding_share()[name] == pytest.approx(1 - real.double().mean().item())
        shares.append(dm.padding_share()["adj"])
        assert f"{shares[-1]:.0%} of adj" in dm.summary()
    assert shares[1] < shares[0] / 2


def test_fixed_sizes_give_one_shape():
    dm = module(random_graphs(), batch_size=3, max_nodes=9, max_edges=20, num_negatives="edges")
    shapes = [{name: mask.shape for name, mask in b.mask_dict.items()} for b in batches(dm)]
    assert all(shape == shapes[0] for shape in shapes)


def test_memory_grows_with_nodes_and_edges():
    dm = module([graph(20_000, [(0, 1)]), graph(3)], num_negatives=1)
    dm.setup("fit")
    assert sum(column.values.nbytes for column in dm._graphs.columns.values()) < 200_000
    assert dm._non_edges[0].taken.pairs.nbytes < 200_000


def test_what_is_left_out_or_guessed_is_counted():
    graphs = [graph(2, [(0, 1)]), graph(5, [(0, 4)])]
    assert (
        "skipped: 1 (the first is graph 1)"
        in module(graphs, max_nodes=3, oversize="skip").summary()
    )
    assert "lose 2 nodes and 1 edges" in module(graphs, max_nodes=3, oversize="cut").summary()
    assert "left out: 1" in module(graphs, split={"train": [1]}).summary()
    assert "taken from their edges: 1" in module([{"edge_index": [[0], [1]]}]).summary()
    assert "unlabelled: 1 of 2" in module([graph(1, y=-1), graph(1, y=1)]).summary()
    assert "axis 0 of 'w'" in module([graph(2, [(0, 1), (1, 0)], w=torch.ones(2))]).summary()


def test_random_splits_are_stratified_and_ignore_the_seed():
    graphs = [graph(1, y=int(number % 10 == 0)) for number in range(100)]
    splits = [DenseGraphDataModule(graphs, split_seed=seed).split_indices for seed in range(5)]
    for split in splits:
        assert sorted(flat(split.values())) == list(range(100))
        assert [(len(r), (r % 10 == 0).sum()) for r in split.values()] == [
            (80, 8),
            (10, 1),
            (10, 1),
        ]
    assert len({tuple(split["test"]) for split in splits}) == 5
    assert (DenseGraphDataModule(graphs, seed=9).split_indices["test"] == splits[0]["test"]).all()


def test_folds_test_each_graph_once_and_validate_on_the_next():
    folds = [DenseGraphDataModule(GRAPHS, fold=k, num_folds=5).split_indices for k in range(5)]
    assert sorted(flat(fold["test"] for fold in folds)) == list(range(203))
    for fold, following in zip(folds, folds[1:] + folds[:1], strict=True):
        assert sorted(flat(fold.values())) == list(range(203))
        assert (fold["val"] == following["test"]).all()
        assert np.ptp(np.bincount(fold["test"] % 3)) <= 1


def test_given_splits():
    from omegaconf import OmegaConf  # here, so that the GPU tests run where Hydra is missing

    split = OmegaConf.create({"train": [3, 1], "test": [0]})
    dm = module(GRAPHS[:4], split=split)
    assert (numbers(dm), dm.val_dataloader()) == ([[3, 1]], [])
    dm = DenseGraphDataModule({"train": GRAPHS[:3], "valid": iter(GRAPHS[3:5])})
    assert [rows.tolist() for rows in dm.split_indices.values()] == [[0, 1, 2], [3, 4], []]


@pytest.mark.parametrize(
    ("y", "sizes"),
    [
        (lambda n: n, (4, 1)),
        (lambda n: torch.ones(1, 5), (0, 5)),
        (lambda n: torch.arange(n), (3, 1)),
        (lambda n: torch.ones(n, 4), (0, 4)),
        (lambda n: None, (0, 0)),
    ],
)
def test_sizes_are_plain_ints(y, sizes):
    dm = module([graph(n, y=y(n)) for n in (2, 3)])
    found = dm.num_features, dm.num_classes, dm.num_targets
    assert found == (2, *sizes)
    assert {type(size) for size in found} == {int}


@pytest.mark.parametrize("count", [5, "edges"])
def test_negatives_are_never_edges_loops_or_padding(count):
    complete = graph(2, [(0, 1), (1, 0)])
    graphs = [graph(g.num_nodes, g.edge_index.T.tolist()) for g in random_graphs(40)] + [complete]
    dm = module(graphs, num_negatives=count, batch_size=7, int_pad=-1)
    for batch in batches(dm) + batches(dm, 1):
        for at, nodes in enumerate(batch.num_nodes.tolist()):
            mask, free = (
                batch.neg_edge_mask[at],
                batch.adj[at, :nodes, :nodes] + torch.eye(nodes) == 0,
            )
            assert free[*batch.neg_edge_index[at][:, mask]].all()
            assert (batch.neg_edge_index[at][:, ~mask] == -1).all()
            wanted = batch.edge_mask[at].sum() if count == "edges" else count
            assert mask.sum() == (wanted if free.any() else 0)
    assert "no pair of nodes left" in dm.summary()


def test_negatives_are_uniform_also_between_types():
    (batch,) = batches(module([hetero(3, authors=2)], num_negatives=4000))
    counts = Counter(map(tuple, batch[WRITES].neg_edge_index[0].T.tolist()))
    assert set(counts) == {(0, 0), (0, 1), (1, 0), (1, 1)}
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_negatives_are_fresh_each_epoch_and_fixed_for_validation():
    def drawn(loader):
        return torch.cat([batch.neg_edge_index for batch in loader])

    state = torch.get_rng_state()
    dm, other = (module(GRAPHS, split="random", num_negatives=9, batch_size=b) for b in (8, 50))
    validation = drawn(dm.val_dataloader())
    assert (drawn(batches(dm, 0)) != drawn(batches(dm, 1))).float().mean() > 0.9
    assert torch.equal(drawn(batches(dm, 1)), drawn(batches(other, 1)))
    assert torch.equal(drawn(dm.val_dataloader()), validation)
    assert torch.equal(torch.get_rng_state(), state)


def test_no_batch_reads_from_the_device():
    options = {"num_negatives": 2, "follow_batch": ["x"], "adj": "edge_attr"}
    real, blind = (batches(module(random_graphs(), device=d, **options)) for d in ("cpu", "meta"))
    assert repr(real) == repr(blind)
    assert blind[0].adj.is_meta


@pytest.mark.gpu
@pytest.mark.parametrize("adj", [True, "edge_attr"])
def test_cuda_gives_the_same_batches(adj):
    options = {"num_negatives": 3, "shuffle": True, "bucket": True, "batch_size": 5, "adj": adj}
    cpu, cuda = (batches(module(random_graphs(), device=d, **options)) for d in ("cpu", "cuda"))
    assert cuda[0].x.is_cuda
    assert_same(cpu, cuda)
    assert_same(cpu[0], cpu[0].pin_memory().to("cuda", non_blocking=True))


@pytest.mark.filterwarnings("error:.*batch_size")
@pytest.mark.parametrize("precision", ["32-true", "64-true"])
def test_a_strangers_model_can_log_without_a_batch_size(precision):
    class Model(lightning.LightningModule):
        def validation_step(self, batch, batch_idx):
            assert batch.x.dtype == torch.get_default_dtype()
            assert batch[0]["x"].shape[0] == batch.num_nodes[0]
            self.log("nodes", batch.num_nodes.float().mean())

    dm = DenseGraphDataModule(GRAPHS, batch_size=7)
    (scores,) = quiet_trainer(precision=precision).validate(Model(), dm, verbose=False)
    nodes = [len(GRAPHS[number]["x"]) for number in dm.split_indices["val"]]
    assert scores["nodes"] == pytest.approx(np.mean(nodes))
    assert "source" not in dm.hparams


def test_a_checkpoint_of_other_graphs_is_refused():
    state = module(GRAPHS[:9]).state_dict()
    other = module(GRAPHS[1:10])
    other.setup("fit")
    with pytest.raises(DataError, match="other data"):
        other.load_state_dict(state)


def test_dicts_need_no_pyg():
    code = (
        "import sys; sys.modules['torch_geometric'] = None; import freshbatch\n"
        "batch = next(iter(freshbatch.DenseGraphDataModule(backend='torch').train_dataloader()))\n"
        "assert sorted(batch[0]) == ['edge_index', 'x', 'y']"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": []}, "holds no graphs"),
        ({"source": 3}, "source is of type int"),
        ({"source": [(1, 2)]}, "Graph 0 is of type tuple"),
        ({"source": [hetero(2), graph(2)]}, "Graph 1 is a Data among"),
        ({"source": [{"x": [[1.0]]}], "num_negatives": 1}, "needs graphs with edge_index"),
        ({"max_nodes": 0}, "max_nodes must be at least 1"),
        ({"max_nodes": {"atom": 3}}, "max_nodes names 'atom'"),
        ({"max_nodes": 2, "oversize": "skip"}, "No graphs are left"),
        ({"max_batch_nodes": 9}, "alone pads to"),
        ({"oversize": "drop"}, "oversize must be one of"),
        ({"float_pad": "x"}, "float_pad"),
        ({"int_pad": 0.5}, "int_pad"),
        ({"adj": "x"}, "a row per edge"),
        ({"axes": {"colour": "node"}}, r"axes names \['colour'\]"),
        ({"axes": {"x": "nodes"}}, "must be one of"),
        ({"axes": {"y": "node"}}, "too few axes"),
        ({"axes": {"edge_index": "ragged"}}, "edge_index"),
        ({"exclude_keys": 3}, "list of attribute names"),
        ({"num_negatives": "all"}, "num_negatives"),
        ({"fold": 10}, "from 0 to 9"),
        ({"fold": 0}, "cannot fill 10 folds"),
        ({"fold": 0, "split": "none"}, "either split or fold"),
        ({"split": "folds"}, "must be one of"),
        ({"split": {"val": [1]}}, "takes the keys"),
        ({"split": {"train": [9]}}, "outside 0 to 3"),
        ({"split": {"train": [0.5]}}, "must list graph numbers"),
        ({"split": {"train": [0, 1], "test": [1]}}, "graph 1 more than once"),
        ({"val_size": 0.5, "test_size": 0.5}, "nothing to train on"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(DataError, match=message):
        DenseGraphDataModule(**{"source": GRAPHS[:4]} | options).setup("fit")


def test_made_up_features_are_reported():
    summary = module([{"node_feat": torch.ones(2, 5), "edge_index": [[0], [1]]}]).summary()
    assert "no x, so each node's one feature is 1" in summary


def test_a_split_of_uneven_lists_is_refused():
    with pytest.raises(DataError, match="flat list"):
        module([graph(2)] * 3, split={"train": [[0], [1, 2]]}).setup()


@pytest.mark.parametrize("key", ["valid", "validation", "dev"])
def test_split_indices_take_every_spelling_of_val(key):
    graphs, split = [{"x": torch.ones(2, 1)}] * 4, {"train": [0, 1], key: [2], "test": [3]}
    found = DenseGraphDataModule(graphs, split=split).split_indices
    assert {name: rows.tolist() for name, rows in found.items()} == {
        "train": [0, 1],
        "val": [2],
        "test": [3],
    }
    with pytest.raises(DataError, match="once each"):
        DenseGraphDataModule(graphs, split=split | {"val": []})
