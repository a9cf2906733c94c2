"""Triton pads to the bits of the torch reference. Without a GPU, it runs in its interpreter."""

import numpy as np
import pytest
import torch

from freshbatch import FeverDataModule, Ragged, UserBatchDataModule
from freshbatch.ops import get_backend
from freshbatch.ops.offsets import offsets_of
from freshbatch.ops.packed_rows import PackedValues, PaddedAxis, Selection
from freshbatch.ops.packed_text import PackedText, text_extents
from freshbatch.ops.pad import nearest_fill
from freshbatch.ops.runs import Run
from freshbatch.ops.triton_launch import WARP_CHOICES, WARPS_VARIABLE
from tests.contract.cases import claims, one_pass
from tests.helpers import random_matrix
from tests.models.helpers import Waits

pytestmark = pytest.mark.triton

CPU = torch.device("cpu")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.uint16, torch.uint32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
DTYPES = [*INTEGERS, torch.uint64, *FLOATS, torch.complex64, torch.complex128]

# Batches 1 and 4 have only the empty row, and so no cells. Row 3 is taken twice.
BATCHES = [[3, 0, 1], [1], [4], [2, 3, 5, 1], [1, 1]]
NODES, TARGETS, EDGES = np.array([[2, 0, 1, 5, 3, 2], [1, 0, 4, 2, 3, 2], [9, 0, 0, 40, 5, 1]])


def select(device, batches=BATCHES):
    rows = np.concatenate(batches)
    run = Run(np.array([*map(len, batches)]), device)
    return Selection(run, rows, torch.from_numpy(rows).to(device))


def offsets(lengths, device):
    return torch.from_numpy(offsets_of(lengths)).to(device)


def axis(chosen, lengths):
    widths = chosen.run.longest(lengths[chosen.rows])
    return PaddedAxis(chosen, lengths, offsets(lengths, chosen.run.device), widths)


def numbers(dtype, *shape):
    """Floats of many magnitudes, whose sums depend on their order, and integers that overflow."""
    random = torch.Generator().manual_seed(0)
    if dtype.is_floating_point or dtype.is_complex:
        scale = 4.0 ** torch.randint(-3, 4, shape, generator=random)
        wide = torch.complex128 if dtype.is_complex else torch.float64
        return (torch.randn(shape, generator=random, dtype=wide) * scale).to(dtype)
    drawn = torch.randint(-(2**63), 2**63 - 1, shape, generator=random)
    return drawn > 2**62 if dtype == torch.bool else drawn.to(dtype)


def edge_index():
    graph, random = np.arange(len(EDGES)).repeat(EDGES), np.random.default_rng(0)
    return torch.from_numpy(np.stack([random.integers(n[graph]) for n in (NODES, TARGETS)]))


def bits(result):
    if not isinstance(result, torch.Tensor):
        return None if result is None else [bits(part) for part in result]
    assert result.is_contiguous()
    return result.dtype, result.shape, result.cpu().flatten().view(torch.uint8).tolist()


def assert_same_bits(make):
    """`make` takes a back end and its device."""
    expected = bits(make(get_backend("torch", CPU).padding, CPU))
    assert bits(make(get_backend("triton", DEVICE).padding, DEVICE)) == expected


@pytest.mark.parametrize(
    ("dtype", "outer", "inner"),
    [
        *((dtype, (2,), (3,)) for dtype in DTYPES),
        *(
            (torch.float32, *shape)
            for shape in [((), ()), ((2, 3), (2, 2)), ((), (0,)), ((0,), ())]
        ),
    ],
    ids=str,
)
def test_values(dtype, outer, inner):
    tensor = numbers(dtype, *outer, NODES.sum(), *inner)
    fill = nearest_fill(-1.5 if dtype.is_signed else 2**64, dtype)

    def make(backend, device):
        values = PackedValues(tensor.to(device), len(outer), fill)
        return backend.pad_values(values, axis(select(device), NODES))

    assert_same_bits(make)


@pytest.mark.parametrize(
    ("rank", "dtype", "outer", "inner"),
    [
        (1, torch.complex128, (2,), ()),
        (1, torch.uint8, (), (0,)),
        (2, torch.bfloat16, (2,), (3,)),
        (3, torch.int64, (), ()),
    ],
    ids=str,
)
def test_blocks_are_padded_or_cut(rank, dtype, outer, inner):
    shapes = np.stack([NODES, TARGETS, NODES % 3][:rank], 1)
    widths = np.array([[4, 3, 2], [0, 0, 0], [3, 1, 1], [6, 4, 2], [1, 0, 2]])[:, :rank]
    tensor = numbers(dtype, *outer, shapes.prod(1).sum(), *inner)

    def make(backend, device):
        values = PackedValues(tensor.to(device), len(outer), 7)
        table = offsets(shapes.prod(1), device), torch.from_numpy(shapes).to(device)
        return backend.pad_blocks(values, *table, select(device), widths)

    assert_same_bits(make)


@pytest.mark.parametrize("warps", WARP_CHOICES)
def test_masks_and_adjacency_with_any_number_of_warps(monkeypatch, warps):
    monkeypatch.setenv(WARPS_VARIABLE, str(warps))

    def make(backend, device):
        edges, *ends = (axis(select(device), n) for n in (EDGES, NODES, TARGETS))
        matrices = backend.adjacency(edge_index().to(device), edges, *ends)
        return backend.row_masks(edges), backend.block_masks(*ends), matrices

    assert_same_bits(make)


@pytest.mark.parametrize(
    ("dtype", "inner"),
    [*((dtype, (2,)) for dtype in DTYPES), *((torch.float32, s) for s in [(), (0,), (2, 3)])],
    ids=str,
)
def test_repeated_edges_are_summed_in_their_order(dtype, inner):
    weights = numbers(dtype, EDGES.sum(), *inner)
    weights[-1] = -0.0 if dtype in FLOATS else weights[-1]  # it is alone in its cell

    def make(backend, device):
        axes = (axis(select(device, [[3, 1], [1], [5, 4]]), n) for n in (EDGES, NODES, TARGETS))
        return backend.weighted_adjacency(edge_index().to(device), weights.to(device), *axes)

    assert_same_bits(make)


def test_a_run_with_no_edges_and_a_table_with_no_entries():
    def make(backend, device):
        edges, nodes = (axis(select(device), n) for n in (0 * EDGES, NODES))
        ends, weights = torch.empty(2, 0, dtype=torch.int64).to(device), torch.empty(0).to(device)
        return (
            backend.adjacency(ends, edges, nodes, nodes),
            backend.weighted_adjacency(ends, weights, edges, nodes, nodes),
            backend.pad_values(
                PackedValues(ends, 1, -1), PaddedAxis(**vars(edges) | {"widths": nodes.widths})
            ),
        )

    assert_same_bits(make)


@pytest.mark.parametrize("has_values", [False, True])
@pytest.mark.parametrize("chunk_size", [1, 30, 10**6])
def test_dense_rows(monkeypatch, has_values, chunk_size):
    monkeypatch.setattr("freshbatch.ops.triton_padding._DENSE_CHUNK_SIZE", chunk_size)
    table = Ragged.from_lists([range(50 - count, 50) for count in EDGES], 50)

    def make(backend, device):
        values = numbers(torch.float32, EDGES.sum()).to(device) if has_values else None
        return backend.dense_rows(table.to(device), values, EDGES, select(device))

    assert_same_bits(make)


@pytest.mark.parametrize("rows", [[[2, 0], [], [1, 3, 4]], [[0, 2], [], [1, 3, 4]], [[], [], []]])
@pytest.mark.parametrize("width", [None, 0, 2, 70])
def test_ragged_pad(rows, width):
    table, chosen = Ragged.from_lists(rows, 5), torch.tensor([[2, 1, 0], [0, 0, 2]]).T
    moved = type(table)(**vars(table.to(DEVICE)) | {"backend": "triton"})
    assert bits(moved.pad(chosen.to(DEVICE), width)) == bits(table.pad(chosen, width))
    assert moved.pad(chosen[:0].to(DEVICE), width)[0].shape == (0, 2, width or 0)


@pytest.mark.parametrize("kind", ["ids", "weights", "tokens"])
def test_texts(kind):
    lengths = np.ones(6, np.int64) if kind == "tokens" else TARGETS
    words = np.random.default_rng(0).integers(6, size=NODES.sum(), dtype=np.int32)
    arrays = offsets_of(NODES), words, offsets_of(lengths)
    ids = np.arange(1, 1 + lengths.sum(), dtype=np.int32)
    texts = PackedText(
        *map(torch.from_numpy, (*arrays, ids, text_extents(*arrays, 3))),
        numbers(torch.float32, len(ids)) if kind == "weights" else None,
        99 if kind == "tokens" else None,
    )
    columns = torch.tensor([[3, -1, 1, 0, 5], [4, 1, -1, 2, -1]])

    def make(backend, device):
        moved, rows = texts.to(device), columns.to(device).T
        runs = (backend.pad_text_batches(moved, rows, [2, 1, 2], size) for size in (1, 1000))
        return *runs, backend.pad_texts(moved, rows[:, 0], [2, 1])

    assert_same_bits(make)


@pytest.mark.parametrize("layout", ["grouped", "pairs"])
def test_fever_batches(monkeypatch, layout):
    monkeypatch.setenv(WARPS_VARIABLE, "8")  # the interpreter's time goes by the programs
    options = {"batch_size": 9, "num_candidates": 2, "eval_candidates": 2, "layout": layout}
    found = FeverDataModule(claims(0), backend="triton", device=DEVICE, **options)
    expected = FeverDataModule(claims(0), **options)
    for name in ("train_dataloader", "val_dataloader", "corpus_dataloader"):
        assert bits(one_pass(getattr(found, name)())) == bits(one_pass(getattr(expected, name)()))


@pytest.mark.parametrize("binarize", [False, True])
def test_user_batches(binarize):
    options = {"source": random_matrix(), "batch_size": 7, "binarize": binarize}
    found = UserBatchDataModule(backend="triton", device=DEVICE, **options).train_dataloader()
    assert bits(found) == bits(UserBatchDataModule(**options).train_dataloader())


def test_launches_do_not_grow_with_the_batches_and_nothing_waits(monkeypatch):
    launched = []
    monkeypatch.setattr(
        "freshbatch.ops.triton_padding.launch",
        lambda kernel, *_, **__: launched.append(kernel.fn.__name__),
    )
    backend, ends = get_backend("triton", DEVICE).padding, edge_index().to(DEVICE)
    edges, nodes, targets = (axis(select(DEVICE), n) for n in (EDGES, NODES, TARGETS))
    table = Ragged.from_lists([range(count) for count in EDGES], 50).to(DEVICE)
    with Waits() as waits:
        list(backend.pad_values(PackedValues(ends, 1, 0), edges))
        list(backend.block_masks(nodes, targets))
        list(backend.adjacency(ends, edges, nodes, targets))
        list(backend.dense_rows(table, None, EDGES, edges.chosen))
    assert launched == ["pad", "block_masks", "place_edges", "spread_rows"]
    assert waits.found == []


@pytest.mark.gpu
def test_outputs_of_more_than_2_to_the_31_cells():
    side = 2**15 + 1  # two such squares pass 2**31
    if torch.cuda.mem_get_info()[0] < 24 * side**2:
        pytest.skip("needs 26 GB of free GPU memory")
    backend, chosen = get_backend("triton", DEVICE).padding, select(DEVICE, [[0, 1]])
    nodes, edges = axis(chosen, np.array([1, side])), axis(chosen, np.array([0, 1]))
    last = torch.full((2, 1), side - 1, device=DEVICE)

    def assert_ends_in_one(results):
        (cells,) = results
        assert cells.numel() > 2**31
        assert cells.view(-1)[-1] == 1

    assert_ends_in_one(backend.block_masks(nodes, nodes))
    assert_ends_in_one(backend.adjacency(last, edges, nodes, nodes))
    assert_ends_in_one(backend.weighted_adjacency(last, last[0] > 0, edges, nodes, nodes))
    table = Ragged.from_lists([[], [side**2 - 1]], side**2).to(DEVICE)
    assert_ends_in_one(backend.dense_rows(table, None, edges.lengths, chosen))
    wide = PaddedAxis(chosen, edges.lengths, edges.offsets, np.array([side**2]))
    (padded,) = backend.pad_values(PackedValues(last[0] > 0, 0, 0), wide)
    assert (padded[0].any(), padded[1, 0], padded[1, 1:].any()) == (False, True, False)
