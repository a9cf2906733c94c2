"""What only DensePaddingDataLoader does. test_graph_batches.py checks its batches."""

import subprocess
import sys
from collections import namedtuple
from pathlib import Path
from unittest import mock

import lightning
import pytest
import torch
from lightning.fabric.utilities.data import _replace_dunder_methods
from lightning.pytorch.trainer.states import RunningStage
from lightning.pytorch.utilities.data import _update_dataloader
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset
from torch_geometric.data import OnDiskDataset

from freshbatch import DataError, DensePaddingCollater, DensePaddingDataLoader
from tests.graphs.helpers import assert_same, graph, hetero, loaded, module, packed, random_graphs
from tests.helpers import quiet_trainer

Sample = namedtuple("Sample", "graph label")
FIXED = {"max_nodes": 9, "max_edges": 20}


class Lazy(Dataset):
    def __init__(self, items):
        self.items, self.reads = items, 0

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        self.reads += 1
        return self.items[index]


def test_a_lazy_data_set_is_read_as_it_is_needed():
    dataset = Lazy(random_graphs())
    loader = DensePaddingDataLoader(dataset, 2)
    assert isinstance(loader, DataLoader)
    assert dataset.reads == 0
    next(iter(loader))
    assert dataset.reads == 3  # one to see whether it has types


@pytest.mark.parametrize("options", [{}, FIXED])
@pytest.mark.parametrize("graphs", [random_graphs(), [hetero(2), hetero(3, authors=2), hetero(4)]])
def test_workers_give_the_packed_batches(graphs, options):
    assert_same(loaded(Lazy(graphs), 1, num_workers=2, **options), packed(graphs, 1, **options))


def test_an_iterable_data_set_and_the_bare_collate_function():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(random_graphs())

    expected = packed(random_graphs(), 5)
    assert_same(loaded(Stream(), 5), expected)
    assert_same(list(DataLoader(Stream(), 5, collate_fn=DensePaddingCollater())), expected)


@pytest.mark.parametrize("workers", [0, 1])
def test_on_disk_data_is_read_by_multi_get_even_when_sliced(tmp_path, workers):
    graphs = random_graphs()
    dataset = OnDiskDataset(str(tmp_path), log=False)
    dataset.extend(graphs)
    with mock.patch.object(OnDiskDataset, "get", side_effect=AssertionError):
        assert_same(loaded(dataset, 5, num_workers=workers), packed(graphs, 5))
        assert_same(loaded(dataset[[7, 2, 9]], 2), packed([graphs[n] for n in (7, 2, 9)], 2))
        assert_same(packed(dataset[4:], 5), packed(graphs[4:], 5))
    dataset.close()


@pytest.mark.parametrize("stage", [RunningStage.TRAINING, RunningStage.PREDICTING])
@pytest.mark.parametrize("in_hook", [False, True])
def test_lightning_can_rebuild_it_with_a_distributed_sampler(in_hook, stage):
    graphs = random_graphs()
    options = {"follow_batch": ["x"], "exclude_keys": ["name"], "int_pad": -1, "max_edges": 20}
    with _replace_dunder_methods(DataLoader, "dataset") if in_hook else mock.MagicMock():
        loader = DensePaddingDataLoader(graphs, batch_size=2, shuffle=True, max_size=9, **options)
    rebuilt = _update_dataloader(loader, DistributedSampler(graphs, 2, 1, shuffle=False), stage)
    assert type(rebuilt) is DensePaddingDataLoader
    assert_same(
        list(rebuilt), packed(graphs, 2, split={"train": range(1, 12, 2)}, max_nodes=9, **options)
    )


@pytest.mark.parametrize("stage", [RunningStage.TRAINING, RunningStage.PREDICTING])
def test_lightning_can_rebuild_it_from_positional_arguments(stage):
    graphs = random_graphs()
    with _replace_dunder_methods(DataLoader, "dataset"):
        loader = DensePaddingDataLoader(graphs, 2, True, ["x"], None, 9)
    rebuilt = _update_dataloader(loader, DistributedSampler(graphs, 2, 1, shuffle=False), stage)
    options = {"split": {"train": range(1, 12, 2)}, "max_nodes": 9, "follow_batch": ["x"]}
    assert_same(list(rebuilt), packed(graphs, 2, **options))


def path(nodes, **attributes):
    return graph(nodes, [(node, node + 1) for node in range(nodes - 1)], **attributes)


@pytest.mark.parametrize(
    "graphs",
    [
        [path(n, y=torch.ones(3)) for n in (2, 4, 3)],
        [path(n, y=torch.ones(3)) for n in (3, 4, 2)],
        [path(n, y=torch.ones(n)) for n in (2, 4, 1)],
        [path(3, edge_attr=torch.ones(2, 4), y=0.5), path(1, edge_attr=torch.tensor([]), y=1)],
        [path(3, tokens=torch.ones(n), y=1) for n in (5, 0, 1)],
        [path(n, incidence=torch.ones(n, n - 1), y=1) for n in (3, 4)],
    ],
)
def test_a_small_batch_of_lazy_graphs_is_read_like_the_whole(graphs):
    found, expected = loaded(Lazy(graphs), 1), packed(graphs, 1)
    assert_same(found, expected)
    assert [batch.axes_of("y") for batch in found] == [batch.axes_of("y") for batch in expected]


@pytest.mark.parametrize(
    ("odd", "name"),
    [
        (path(3), "y"),
        (path(3, y=torch.ones(2)), "y"),
        (path(3, y=torch.ones(1), extra=1), "extra"),
        (path(3, y=torch.ones(1), x=torch.ones(3, 5)), "x"),
        (path(3, y=torch.ones(1), x=torch.ones(3, 2).double()), "x"),
    ],
)
def test_lazy_graphs_must_agree_across_batches(odd, name):
    with pytest.raises(DataError, match=f"Graph 0.*'{name}'"):
        loaded(Lazy([path(3, y=torch.ones(1)), odd]), 1)


def test_a_fault_found_in_advance_has_the_data_sets_number():
    with pytest.raises(DataError, match="Graph 999 has no 'y', which graph 0 has"):
        loaded(Lazy([path(3, y=1)] * 999 + [path(3)]), max_nodes=5)


@pytest.mark.parametrize("options", [{"max_nodes": {"papers": 2}}, {"axes": {"papers": "node"}}])
def test_a_misspelt_name_is_refused(options):
    with pytest.raises(DataError, match="papers"):
        loaded([hetero(2), hetero(3, authors=2)], **options)


def test_samples_that_hold_graphs():
    graphs = [graph(2), graph(3)]
    (expected,) = packed(graphs)
    (batch,) = loaded([Sample(one, n) for n, one in enumerate(graphs)])
    assert type(batch) is Sample
    assert_same(batch, (expected, torch.tensor([0, 1])))
    samples = [
        {"x": one, "more": {"views": [one.to_dict(), one], "ids": [7] * n, "text": "a" * n}}
        for n, one in enumerate(graphs, 1)
    ]
    more = {"views": [expected] * 2, "ids": torch.tensor([[7, -1], [7, 7]]), "text": ["a", "aa"]}
    assert_same(loaded(samples, int_pad=-1), [{"x": expected, "more": more}])
    with pytest.raises(DataError, match="in sample 1"):
        loaded([(graphs[0], 1), (graphs[1],)])


def test_a_skipped_sample_goes_whole_and_is_counted():
    samples = [(graph(n), graph(m), n) for n, m in [(2, 2), (3, 9), (9, 9)]]
    with pytest.warns(UserWarning, match="num_skipped"):
        (left, right, label), (none, _, no_label) = loaded(samples, 2, 4, oversize="skip")
    assert (len(left), len(right), label.tolist(), left.num_skipped) == (1, 1, [2], 1)
    assert (none.x.shape, len(no_label)) == ((0, 4, 2), 0)
    with pytest.warns(UserWarning, match="num_cut"):
        assert [part.num_cut for part in loaded(samples, 3, 4, oversize="cut")[0][:2]] == [1, 2]


@pytest.mark.parametrize("options", [{"collate_fn": list}, {"max_size": 0}, {"batch_size": None}])
def test_bad_options(options):
    with pytest.raises(DataError, match=next(iter(options))):
        DensePaddingDataLoader([graph(1)], **options)


class Recorder(lightning.LightningModule):
    """Saves the ids that each rank trains on."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.seen, self.weight = folder, [], torch.nn.Parameter(torch.ones(1))

    def training_step(self, batch, batch_idx):
        self.seen.append(batch.id.tolist())
        torch.save(self.seen, self.folder / f"{self.global_rank}.pt")
        assert batch.x.shape[1] == 12
        return (self.weight * batch.x).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def train_on_two_ranks(folder):
    graphs = [graph(n % 9, id=n) for n in range(20)]
    data = {
        "loader": {
            "train_dataloaders": DensePaddingDataLoader(graphs, 3, shuffle=True, max_size=12)
        },
        "packed": {"datamodule": module(graphs, max_nodes=12, max_batch_nodes=36, shuffle=True)},
    }
    for name, arguments in data.items():
        (folder / name).mkdir()
        trainer = quiet_trainer(strategy="ddp_fork", devices=2, max_epochs=1)
        trainer.fit(Recorder(folder / name), **arguments)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_two_real_ranks_share_the_graphs(tmp_path):
    # In a process of its own: autograd cannot be used after a fork of one that has used it.
    code = f"from tests.graphs.test_loader import *; train_on_two_ranks(Path({str(tmp_path)!r}))"
    subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True, timeout=120
    )
    for name in ("loader", "packed"):
        first, second = (torch.load(tmp_path / name / f"{rank}.pt") for rank in range(2))
        assert len(first) == len(second) == 4
        assert sorted(number for batch in first + second for number in batch) == list(range(20))
