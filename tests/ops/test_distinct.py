"""Distinct draws made a whole group at a time, against taking ids out of a Python list."""

import numpy as np
import pytest
import torch

from freshbatch import BPRDataModule, ObservationDataModule, ops
from freshbatch.ops import spec
from freshbatch.recsys import pair_epochs
from tests.helpers import epoch, random_matrix, same
from tests.ops.test_backends import KERNELS, device_for


def random_bits(key, index):
    bits = (index * spec.GOLDEN + key) % 2**64
    for shift, factor in ((30, spec.MIX_1), (27, spec.MIX_2)):
        bits = (bits ^ bits >> shift) * factor % 2**64
    return bits ^ bits >> 31


def popped(ids, group, draws):
    drawn = []
    for counter in range(group * draws.per_pair, (group + 1) * draws.per_pair):
        bits = random_bits(draws.key, counter * spec.STREAMS + spec.GUESSES)
        drawn.append(ids.pop(bits * len(ids) >> 64) if ids else -1)
    return drawn


@pytest.mark.parametrize("name", ["torch", *KERNELS])
@pytest.mark.parametrize("count", [1, 2, 7, 32, 101])
def test_a_group_takes_its_ids_out_of_those_that_are_left(name, count):
    held = np.random.default_rng(count).random((6, 120)) < np.linspace(0, 1, 6)[:, None]
    table = ops.Ragged.from_sorted(np.argwhere(held).astype(np.int32), held.shape)
    rows, groups = [0, 1, 2, 3, 4, 5, 0], [3, 0, 2**40, 1, 1, 7, 3]
    absent = [np.flatnonzero(~held[row]).tolist() for row in rows]
    absent[-1] = absent[-1][:9]
    device, draws = device_for(name), ops.Draws(2**63 - 5, count, distinct=True)
    columns = (torch.tensor(x, device=device) for x in (rows, [*map(len, absent)], groups))
    drawn = ops.get_backend(name, device).draw_distinct(table.to(device), *columns, draws)
    assert drawn.tolist() == [popped(*own, draws) for own in zip(absent, groups, strict=True)]


@pytest.mark.parametrize("name", ["torch", *KERNELS])
def test_groups_and_single_draws_agree_among_the_most_ids(name):
    pairs = np.array([[0, 0], [0, 2**30], [0, ops.MAX_IDS - 1]], np.int32)
    device, draws = device_for(name), ops.Draws(1, 20, distinct=True)
    table = ops.Ragged.from_sorted(pairs, (1, ops.MAX_IDS)).to(device)
    backend, counters = ops.get_backend(name, device), torch.arange(60, device=device)
    blocks = ops.distinct.blocks(backend, table, counters[:3] * 0, draws, block_size=40)
    together = torch.cat([drawn for _, drawn in blocks]).view(-1)
    assert torch.equal(together, backend.draw(table, counters * 0, counters, draws))


class Scorer:
    def score_items(self, user, items):
        return ((items * 7 + user[:, None]) % 11).float()


class Overriding(BPRDataModule):
    def sample_negatives(self, user, pos, index, epoch):
        own = super().sample_negatives(user, pos, index, epoch)
        return own.where(index % 2 == 0, super().sample_negatives(user * 0, pos, index, epoch))


@pytest.mark.parametrize(
    ("module", "options"),
    [
        (BPRDataModule, {}),
        (BPRDataModule, {"layout": "grouped"}),
        (BPRDataModule, {"layout": "grouped", "negatives": "hard", "num_candidates": 3}),
        (ObservationDataModule, {"negatives": "hard", "num_candidates": 2}),
        (ObservationDataModule, {"backend": "torch", "resample_every": 2}),
        (Overriding, {}),
    ],
)
def test_epochs_are_the_same_when_negatives_are_drawn_singly(monkeypatch, module, options):
    def epochs():
        source = np.argwhere(np.random.default_rng(0).random((12, 90)) < 0.1)
        sizes = {"num_negatives": 13, "batch_size": 50, "chunk_size": 400}
        datamodule, found = module(source, distinct=True, **sizes, **options), []
        for number in (0, 1, 2):
            datamodule.resample(number, Scorer())
            found += epoch(datamodule, number)
        return found

    together = epochs()
    monkeypatch.setattr(ops.distinct, "_MOST_SINGLE_DRAWS", 1000)
    assert same(together, epochs())


def test_an_epoch_that_is_too_large_to_hold_is_the_same(monkeypatch):
    options = {"source": random_matrix(10, 60), "num_negatives": 9, "distinct": True}
    options["skip_full_users"] = True
    holding, drawing = BPRDataModule(**options), BPRDataModule(**options)
    expected = epoch(holding)
    monkeypatch.setattr(pair_epochs, "MOST_HELD", 10)
    assert same(epoch(drawing), expected)
    assert (holding._pair_epochs._held is None, drawing._pair_epochs._held) == (False, None)
