"""Triton, Numba and torch give the same bits. Without a GPU, Triton runs in its interpreter."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from freshbatch import BPRDataModule, DataError, ObservationDataModule, ops
from freshbatch.ops.spec import Divisor
from freshbatch.ops.threads import _pool, run_in_parts
from freshbatch.ops.triton_launch import DEFAULT_WARPS, WARP_CHOICES, WARPS_VARIABLE
from tests.helpers import epoch, random_matrix, same

CPU = torch.device("cpu")
REFERENCE = ops.get_backend("torch", CPU)
KERNELS = ["numba", pytest.param("triton", marks=pytest.mark.triton)]
LAYOUTS = ["triples", "grouped", "labelled"]


def device_for(name):
    return torch.device("cuda" if name == "triton" and torch.cuda.is_available() else "cpu")


def assert_same_sample(name, table, recipe, positions):
    device = device_for(name)
    moved = {
        field: None if tensor is None else tensor.to(device)
        for field, tensor in ((key, getattr(recipe, key)) for key in ("order", "values", "pairs"))
    }
    on_device = ops.Recipe(recipe.layout, recipe.permutation, recipe.draws, **moved)
    columns = ops.get_backend(name, device).sample(table.to(device), on_device, positions)
    expected = REFERENCE.sample(table, recipe, positions)
    assert [column.dtype for column in columns] == [column.dtype for column in expected]
    assert same(columns, expected)


@pytest.mark.parametrize("name", KERNELS)
@settings(max_examples=15)
@given(
    size=st.integers(1, 40) | st.integers(1, 2**60), key=st.integers(0, 2**63 - 1), data=st.data()
)
def test_permute(name, size, key, data):
    first, step = data.draw(st.integers(0, size - 1)), data.draw(st.integers(1, 5))
    permutation, positions = ops.Permutation.keyed(size, key), range(first, size, step)[:200]
    slots = ops.get_backend(name, device_for(name)).permute(
        permutation, positions, device_for(name)
    )
    assert same([slots], [REFERENCE.permute(permutation, positions, CPU)])


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("weighted", [False, True])
@settings(max_examples=10)
@given(seed=st.integers(0, 2**32))
def test_sample_and_draw(name, layout, weighted, seed):
    random = np.random.default_rng(seed)
    distinct, indexed, has_order, has_values = (random.random(4) < 0.5).tolist()
    per_pair = int(random.integers(layout != "labelled", 4))
    held = random.random((6, 12)) < random.random((6, 1))
    held[:, 0], held[:, 5:8] = True, False
    pairs = np.argwhere(held).astype(np.int32, order="C")
    table = ops.Ragged.from_sorted(pairs, held.shape, indexed)
    if weighted:
        weights = random.lognormal(0, 3, 12) * (random.random(12) < 0.7)
        table, distinct = table.weighted(weights + (np.arange(12) == 6)), False
    size = len(pairs) * ops.slots_per_pair(layout, per_pair)
    recipe = ops.Recipe(
        layout,
        ops.Permutation.keyed(size, ops.derive_key(seed, "order")),
        ops.Draws(ops.derive_key(seed, "negatives"), per_pair, distinct),
        torch.from_numpy(random.permutation(size)) if has_order else None,
        torch.from_numpy(random.normal(size=len(pairs))).float() if has_values else None,
    )
    assert_same_sample(name, table, recipe, range(seed % 2, size, 1 + seed % 3))

    device, draws = device_for(name), ops.Draws(seed, max(per_pair, 1), distinct)
    rows, counters = torch.arange(60) % 6, torch.arange(60) * 7
    drawn = ops.get_backend(name, device).draw(
        table.to(device), rows.to(device), counters.to(device), draws
    )
    assert same([drawn], [REFERENCE.draw(table, rows, counters, draws)])


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("layout", ["triples", "labelled"])
def test_slots_beyond_2_to_the_32_and_cells_beyond_2_to_the_40(name, layout):
    shape, per_pair = (100_000, 2**31 - 1), 2**30
    pairs = np.array([[0, 5], [70_000, 0], [70_000, 2**31 - 2], [99_999, 1], [99_999, 7]], np.int32)
    size = len(pairs) * ops.slots_per_pair(layout, per_pair)
    recipe = ops.Recipe(layout, ops.Permutation.keyed(size, 1), ops.Draws(2, per_pair))
    assert size > 2**32
    assert_same_sample(name, ops.Ragged.from_sorted(pairs, shape), recipe, range(size - 300, size))


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_given_pairs_and_a_bitmap_with_windows(name, layout):
    random = np.random.default_rng(0)
    held = random.random((400, 300)) < 0.004
    held[7, :20] = True
    table = ops.Ragged.from_sorted(np.argwhere(held).astype(np.int32, order="C"), held.shape)
    assert table.window < table.num_ids
    pairs = torch.tensor([[7, 1000], [399, 0], [7, 5], [0, 2**31 - 1]], dtype=torch.int32)
    size = len(pairs) * ops.slots_per_pair(layout, 150)
    recipe = ops.Recipe(layout, ops.Permutation.keyed(size, 1), ops.Draws(2, 150), pairs=pairs)
    assert_same_sample(name, table, recipe, range(size))


@given(st.integers(1, 9) | st.integers(1, 2**60), st.integers(0, 2**61 - 1))
def test_a_divisor_divides_exactly(value, number):
    _, multiplier, shift = Divisor.of(value)
    assert multiplier < 2**63
    for n in (number, number - number % value, max(0, number - number % value - 1), 2**61 - 1):
        assert 8 * n * multiplier >> 64 >> shift == n // value


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["exact", "folded", "weighted", "distinct"])
@pytest.mark.parametrize("name", ["numba", pytest.param("triton", marks=pytest.mark.gpu)])
def test_kernels_agree_over_many_blocks_of_uneven_rows(name, layout, kind):
    random = np.random.default_rng(0)
    held = random.random((60, 90)) < random.random((60, 1)) ** 3
    held[:, -8:], held[-1] = False, False
    pairs = np.asfortranarray(np.argwhere(held), np.int32)
    table = ops.Ragged.from_sorted(pairs, held.shape, indexed=kind != "folded")
    if kind == "weighted":
        table = table.weighted(random.lognormal(0, 2, 90))
    size = len(pairs) * ops.slots_per_pair(layout, 7)
    draws, values = ops.Draws(2, 7, kind == "distinct"), torch.arange(len(pairs)) - 9.5
    recipe = ops.Recipe(layout, ops.Permutation.keyed(size, 1), draws, values=values)
    assert size > 2 * 512
    assert_same_sample(name, table, recipe, range(size))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("rows", "ids", "is_packed"),
    [
        (2**12 - 1, 2**20, True),
        (2**12 + 1, 2**20, False),
        (1, 2**31 - 1, True),
        (3, 2**31 - 1, False),
    ],
)
def test_pairs_on_either_side_of_32_bits(layout, rows, ids, is_packed):
    pairs = np.array([[0, 1], [rows - 1, ids - 2], [rows - 1, ids - 1]], np.int32)
    table, size = ops.Ragged.from_sorted(pairs, (rows, ids)), 3 * ops.slots_per_pair(layout, 2)
    assert (table.packed_pairs is not None) == is_packed
    recipe = ops.Recipe(layout, ops.Permutation.keyed(size, 1), ops.Draws(2, 2))
    assert_same_sample("numba", table, recipe, range(size))


def test_tables_in_huge_pages_can_be_copied_and_give_the_same_bits():
    cells = np.arange(600_000) * 29
    pairs = np.stack(np.divmod(cells, 4000), 1).astype(np.int32)
    table = ops.Ragged.from_sorted(pairs, (4350, 4000))
    assert min(table.bitmap.nbytes, table.packed_pairs[0].nbytes) >= 2**21
    recipe = ops.Recipe("triples", ops.Permutation.keyed(len(pairs), 1), ops.Draws(2, 1))
    for own in (table, pickle.loads(pickle.dumps(table))):
        assert_same_sample("numba", own, recipe, range(5000))


def test_a_part_whose_thread_is_busy_is_done_by_the_caller(threads):
    threads(2)
    release, done = threading.Event(), []
    blockers = [_pool(2).submit(release.wait, 30) for _ in range(2)]
    run_in_parts(done.append, 1 << 20)
    assert not any(blocker.done() for blocker in blockers)
    release.set()
    assert done == [slice(0, 1 << 19), slice(1 << 19, 1 << 20)]


@pytest.mark.parametrize("name", ["torch", *KERNELS])
@pytest.mark.parametrize("module", [BPRDataModule, ObservationDataModule])
def test_datamodules_agree_across_back_ends(name, module):
    options = {"source": random_matrix(10, 12), "num_negatives": 2, "batch_size": 7}
    chosen = module(**options, backend=name, device=device_for(name))
    assert same(epoch(chosen, 3), epoch(module(**options), 3))


@pytest.mark.triton
def test_triton_kernels_compile_for_sm_80_and_sm_90(tmp_path):
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_triton.py")],
        env=environment | {"TRITON_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    kernels, targets = ["permute", "draw", "sample"], [f"sm_90 {DEFAULT_WARPS}", "sm_80 4"]
    kernels += ["pad", "pad_ids", "pad_texts", "block_masks", "spread_rows"]
    kernels += ["pad_windows", "place_edges", "sum_edges"]
    kernels += ["contains", "absent_mask", "distinct_codes", "distinct_merge", "distinct_ids"]
    kernels += ["uniform_neighbours", "weighted_neighbours"]
    assert set(result.stdout.splitlines()) == {f"{k} {t}" for k in kernels for t in targets}


@pytest.mark.triton
@pytest.mark.parametrize("warps", WARP_CHOICES)
def test_the_number_of_warps_changes_no_bit(monkeypatch, warps):
    monkeypatch.setenv(WARPS_VARIABLE, str(warps))
    held = np.random.default_rng(0).random((40, 30)) < np.linspace(0, 0.9, 40)[:, None]
    held[:, -1] = False
    pairs = np.argwhere(held).astype(np.int32, order="C")
    table = ops.Ragged.from_sorted(pairs, held.shape, indexed=False)
    recipe = ops.Recipe("triples", ops.Permutation.keyed(len(pairs), 1), ops.Draws(2, 1))
    assert_same_sample("triton", table, recipe, range(min(len(pairs), 64 * warps + 9)))


@pytest.mark.triton
@pytest.mark.parametrize("given", ["0", "3", "64", "many"])
def test_an_impossible_number_of_warps_is_refused(monkeypatch, given):
    monkeypatch.setenv(WARPS_VARIABLE, given)
    with pytest.raises(DataError, match=rf"{WARPS_VARIABLE} must be one of .*not '{given}'"):
        epoch(BPRDataModule(random_matrix(), backend="triton", device=device_for("triton")))


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("module", "options"),
    [(BPRDataModule, {}), (BPRDataModule, {"layout": "grouped"}), (ObservationDataModule, {})],
)
def test_threads_chunks_and_batch_sizes_change_no_bit(threads, module, options):
    source = random_matrix(400, 300)
    expected = epoch(module(source, backend="torch", **options))
    for count, chunk_size, batch_size in [(1, None, 4096), (2, 50_000, 999), (5, None, 512)]:
        threads(count)
        datamodule = module(source, chunk_size=chunk_size, batch_size=batch_size, **options)
        assert same(epoch(datamodule), expected)
        assert torch.get_num_threads() == count
    assert same(epoch(module(source, chunk_size=1, batch_size=300, **options)), expected)


class EpochSums:
    def __init__(self, datamodule):
        self.datamodule = datamodule

    def __len__(self):
        return 2

    def __getitem__(self, number):
        torch.set_num_threads(2)  # workers start with one, which would bypass the pool
        return sum(int(batch.neg.numpy().sum()) for batch in self.datamodule.train_dataloader())


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_live_and_can_sample_after_the_pool_has_run(threads):
    threads(2)
    sums = EpochSums(BPRDataModule(random_matrix(400, 300), resample_every=0))
    expected = sums[0]
    workers = DataLoader(sums, None, num_workers=2, multiprocessing_context="fork", timeout=60)
    assert list(workers) == [expected, expected]


def test_a_back_end_that_cannot_run_says_why(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert ops.get_backend("auto", torch.device("meta")) is REFERENCE
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(DataError, match=r"backend='triton' cannot run on cpu.*backend='auto'"):
        BPRDataModule(random_matrix(), backend="triton").setup()
    assert ops.get_backend("auto", torch.device("mps")) is REFERENCE
