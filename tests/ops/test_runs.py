"""Batches that are padded many at once equal those that are padded alone, and cost few ops."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from freshbatch import BPRDataModule, FeverDataModule, UserBatchDataModule
from freshbatch.graphs.synthetic import synthetic_graphs
from freshbatch.ops import Padding
from freshbatch.ops.runs import _BYTES_PER_EXAMPLE, Run
from tests.graphs.helpers import assert_same, batches, hetero, module, random_graphs

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


class Launches(TorchDispatchMode):
    """Counts the ops that are no views, each of which would be a launch on a GPU."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += not (function.is_view or "split" in function.__name__)
        return function(*args, **(kwargs or {}))


@given(st.lists(st.integers(0, 9), min_size=1, max_size=8), st.integers(0, 20))
def test_parts_cover_the_run_within_the_budget(costs, budget):
    sizes = np.arange(1, len(costs) + 1)
    parts = list(Run(sizes, CPU).parts(np.array(costs) * _BYTES_PER_EXAMPLE, budget))
    assert [size for _, _, run in parts for size in run.sizes] == sizes.tolist()
    for own, rows, run in parts:
        assert rows == slice(sizes[: own.start].sum(), sizes[: own.stop].sum())
        assert len(run.sizes) == 1 or sum(costs[own]) <= budget
        assert own.stop == len(costs) or sum(costs[own.start : own.stop + 1]) > budget


@given(st.integers(1, 3), st.integers(0, 2**32))
def test_a_runs_padding_is_that_of_each_batch(rank, seed):
    random = np.random.default_rng(seed)
    run, widths = Run(random.integers(1, 4, 3), CPU), random.integers(0, 4, (3, rank))
    starts = torch.from_numpy(random.integers(0, 99, run.sizes.sum()))
    shapes = torch.from_numpy(random.integers(0, 4, (run.sizes.sum(), rank)))
    together = (run.split(field, *widths.T) for field in run.padding(starts, shapes, widths))
    alone = map(Padding.of_blocks, run.split(starts), run.split(shapes), widths.tolist())
    assert_same(list(zip(*together, strict=True)), list(alone))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("graphs", "options"),
    [
        (random_graphs(23), {"num_negatives": 3, "follow_batch": ["x", "edge_index", "y"]}),
        (random_graphs(23), {"num_negatives": "edges", "adj": "edge_attr", "bucket": True}),
        (random_graphs(23), {"max_nodes": 9, "max_edges": 18, "int_pad": -1, "float_pad": 7.0}),
        ([hetero(2 + n % 5, n % 4 or None) for n in range(11)], {"num_negatives": 2}),
    ],
)
def test_graph_batches_do_not_depend_on_the_run(graphs, options, device):
    options = options | {"batch_size": 3, "shuffle": True}
    expected = batches(module(graphs, chunk_size=1, **options))
    assert_same(batches(module(graphs, **options)), expected)
    for chunk_size in (1, 700, None):
        made = module(graphs, backend="torch", device=device, chunk_size=chunk_size, **options)
        found = batches(made)
        assert_same(found, expected)
        for store in (batch.attributes.get("paper", batch) for batch in found):
            assert store.x.is_contiguous()
            assert store.node_mask.is_contiguous()


@pytest.mark.triton
@pytest.mark.parametrize(
    ("graphs", "options"),
    [
        (random_graphs(7, largest=5), {"num_negatives": 2, "follow_batch": ["x", "edge_index"]}),
        (random_graphs(7, largest=5), {"adj": "edge_attr", "chunk_size": 300, "int_pad": -1}),
        (random_graphs(5), {"max_nodes": 4, "oversize": "cut", "float_pad": float("nan")}),
        ([hetero(2 + n % 5, n % 4 or None) for n in range(7)], {"adj": "edge_attr"}),
    ],
)
def test_triton_gives_the_same_graph_batches(graphs, options):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    options = options | {"batch_size": 3, "shuffle": True}
    found = batches(module(graphs, backend="triton", device=device, **options))
    assert_same(found, batches(module(graphs, **options)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layout", ["grouped", "pairs"])
def test_text_batches_do_not_depend_on_the_run(layout, device):
    expected = list(FeverDataModule(batch_size=16, layout=layout).train_dataloader())
    for chunk_size in (1, 50_000):
        options = {"backend": "torch", "device": device, "chunk_size": chunk_size}
        found = list(FeverDataModule(batch_size=16, layout=layout, **options).train_dataloader())
        assert_same(found, expected)


@pytest.mark.parametrize("stage", ["train", "val"])
@pytest.mark.parametrize("num_negatives", [0, 4])
def test_a_graph_batch_adds_one_launch(stage, num_negatives):
    options = {"device": "meta", "storage": "device", "num_negatives": num_negatives}
    graphs, counts = synthetic_graphs(80), []
    for batch_size in (10, 2):
        datamodule = module(
            graphs, batch_size=batch_size, split="random", val_size=0.5, test_size=0, **options
        )
        loader = getattr(datamodule, f"{stage}_dataloader")()
        with Launches() as launches:
            list(loader)
        counts.append(launches.count - len(loader))
    assert counts[0] == counts[1]


def test_a_run_holds_no_more_than_the_chunk_size_allows():
    made = module(synthetic_graphs(200), batch_size=4, backend="torch", chunk_size=30_000)
    held = {b.adj.untyped_storage().data_ptr(): b.adj.untyped_storage() for b in batches(made)}
    assert 2 < len(held) < 25
    assert max(storage.nbytes() for storage in held.values()) < 30_000 * _BYTES_PER_EXAMPLE


def test_a_step_may_write_a_parameter_into_its_batch():
    token = torch.ones((), requires_grad=True)
    made = module(synthetic_graphs(12), batch_size=3, backend="torch")
    kept, expected = batches(made), batches(made)
    for batch, fresh in zip(kept, expected, strict=True):
        assert_same(batch, fresh)
        assert not batch.x.requires_grad
        batch.x.mul_(token).square().sum().backward()
        batch.adj.fill_(9)


@pytest.mark.parametrize("kind", [BPRDataModule, UserBatchDataModule])
def test_changing_one_batch_leaves_the_gradient_of_another_alone(kind):
    first, second, *_ = kind(batch_size=8).train_dataloader()
    weights = torch.zeros(int(first.user.max()) + 1, requires_grad=True)
    total = weights[first.user].sum()
    second.user.add_(1)
    total.backward()
    assert weights.grad.sum() == 8
