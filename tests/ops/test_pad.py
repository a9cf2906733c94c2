import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from freshbatch import DataError, Ragged, pad_arrays
from freshbatch.ops import Padding, flatten_rows, get_backend, take_rows
from freshbatch.ops.packed_rows import PackedValues, PaddedAxis, Selection
from freshbatch.ops.packed_text import PackedText, text_extents
from freshbatch.ops.runs import Run

lengths = st.lists(st.integers(0, 6), min_size=1, max_size=6)
DTYPES = [torch.bool, torch.uint8, torch.uint16, torch.int64, torch.bfloat16, torch.float64]
CPU = torch.device("cpu")
BACKENDS = ["numba", "torch"]


def table(sizes):
    return torch.tensor([0, *sizes]).cumsum(0), torch.arange(1, sum(sizes) + 1)


@given(lengths, st.integers(0, 7))
def test_rows_are_padded_or_cut_to_the_width(sizes, width):
    offsets, values = table(sizes)
    padding = Padding.of(offsets, torch.arange(len(sizes)).flip(0), width)
    rows = [row.tolist()[:width] for row in values.split(sizes)][::-1]
    assert padding.gather(values, -1).tolist() == [r + [-1] * (width - len(r)) for r in rows]
    assert padding.mask.sum(1).tolist() == [len(row) for row in rows]


@given(lengths)
def test_flatten_rows_lists_each_entry_with_its_owner(sizes):
    offsets, values = table(sizes)
    owner, entry = flatten_rows(offsets, torch.arange(len(sizes)).flip(0), sum(sizes))
    assert values[entry].tolist() == torch.cat(values.split(sizes)[::-1]).tolist()
    assert owner.bincount(minlength=len(sizes)).tolist() == sizes[::-1]


def selection(*batches):
    rows = np.concatenate(batches)
    return Selection(Run(np.array([*map(len, batches)]), CPU), rows, torch.from_numpy(rows))


def axis_of(chosen, sizes, widths):
    return PaddedAxis(chosen, np.array(sizes), table(sizes)[0], np.array(widths))


def listed(batches):
    return [batch.tolist() for batch in batches]


@pytest.mark.parametrize("name", BACKENDS)
@given(
    lengths,
    st.sampled_from([*DTYPES, torch.complex64, torch.complex128]),
    st.sampled_from([0, 1]),
    st.integers(0, 2),
)
def test_a_back_end_pads_values_as_the_gather_does(name, sizes, dtype, fill, features):
    backend, (offsets, values) = get_backend(name, CPU).padding, table(sizes)
    values = (values[:, None] * torch.arange(1, features + 1)).to(dtype)
    batches, widths = [np.arange(len(sizes))[::-1], np.array([0])], [7, sizes[0]]
    axis = axis_of(selection(*batches), sizes, widths)
    padded = backend.pad_values(PackedValues(values, 0, fill), axis)
    results = zip(axis.chosen.batches, widths, padded, backend.row_masks(axis), strict=True)
    for rows, width, found, mask in results:
        padding = Padding.of(offsets, torch.from_numpy(rows), width)
        assert (found.dtype, found.shape) == (dtype, (len(rows), width, features))
        assert found.tolist() == padding.gather(values, fill).tolist()
        assert torch.equal(mask, padding.mask)


@pytest.mark.parametrize("name", BACKENDS)
def test_a_back_end_pads_or_cuts_ids(name):
    ids = torch.tensor([[0, 4], [0, 5], [0, 6], [2, 7]], dtype=torch.int32)[:, 1]
    arguments = ids, table([3, 0, 1])[0], torch.tensor([2, 1, 0]), 2
    padded, mask = get_backend(name, CPU).padding.pad_ids(*arguments)
    assert (padded.dtype, padded.tolist()) == (torch.int64, [[7, 0], [0, 0], [4, 5]])
    assert mask.tolist() == [[True, False], [False, False], [True, True]]


@pytest.mark.parametrize("name", BACKENDS)
def test_a_back_end_makes_adjacency_matrices(name):
    backend, chosen = get_backend(name, CPU).padding, selection([1], [0])
    edge_index = torch.tensor([[0, 1, 1], [1, 0, 0]])
    sources, targets = axis_of(chosen, [1, 2], [2, 2]), axis_of(chosen, [2, 1], [1, 3])
    axes = axis_of(chosen, [1, 2], [2, 1]), sources, targets
    assert listed(backend.adjacency(edge_index, *axes)) == [[[[0], [1]]], [[[0, 1, 0], [0, 0, 0]]]]
    weighted = backend.weighted_adjacency(edge_index, torch.tensor([2, 3, 4]), *axes)
    assert listed(weighted) == [[[[0], [7]]], [[[0, 2, 0], [0, 0, 0]]]]
    assert listed(backend.block_masks(sources, targets)) == [[[[1], [1]]], [[[1, 1, 0], [0, 0, 0]]]]


@pytest.mark.parametrize("name", BACKENDS)
def test_a_back_end_makes_dense_rows(name):
    backend, rows = get_backend(name, CPU).padding, Ragged.from_lists([[0, 2], [], [1]], 3)
    chosen, sizes = selection([2, 1], [0]), rows.lengths.numpy()
    ones = backend.dense_rows(rows, None, sizes, chosen)
    assert listed(ones) == [[[0, 1, 0], [0, 0, 0]], [[1, 0, 1]]]
    valued = backend.dense_rows(rows, torch.tensor([5.0, 6.0, 7.0]), sizes, chosen)
    assert listed(valued) == [[[0, 7, 0], [0, 0, 0]], [[5, 0, 6]]]


@pytest.mark.parametrize("name", BACKENDS)
def test_a_back_end_pads_texts_with_their_weights(name):
    offsets, words, word_offsets = np.array([0, 2, 3]), np.int32([1, 0, 1]), np.array([0, 9, 10])
    extents = text_extents(offsets, words, word_offsets, 5)
    arrays = offsets, words, word_offsets, np.arange(1, 11, dtype=np.int32), extents
    texts = PackedText(*map(torch.from_numpy, arrays), torch.arange(1, 11) / -4)
    rows, sizes = torch.tensor([0, -1, 1]), [2, 1]
    backend = get_backend(name, CPU).padding
    first, second = backend.pad_text_batches(texts, rows, sizes, 1000)
    assert listed(backend.pad_texts(texts, rows[:2], [2, 9])) == listed(first)
    assert first.ids.tolist() == [[[10] + [0] * 8, [*range(1, 10)]], [[0] * 9] * 2]
    assert second.ids.tolist() == [[[10]]]
    for text in (first, second):
        assert torch.equal(text.mask, text.ids > 0)
        assert torch.equal(text.weight, text.ids / -4)


@pytest.mark.parametrize("inner", [(), (3,)])
def test_repeated_edges_are_summed_in_their_order_on_several_threads(inner):
    weights = torch.randn(50_000, *inner, generator=torch.Generator().manual_seed(0))
    chosen, loops = selection([0]), torch.zeros(2, len(weights), dtype=torch.int64)
    axes = axis_of(chosen, [len(weights)], [len(weights)]), *[axis_of(chosen, [1], [1])] * 2
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        (adj,) = get_backend("torch", CPU).padding.weighted_adjacency(loops, weights, *axes)
    finally:
        torch.set_num_threads(threads)
    assert np.array_equal(adj[0, 0, 0], weights.numpy().cumsum(0)[-1])


@pytest.mark.parametrize("dtype", [*DTYPES, torch.complex64, torch.complex128])
@pytest.mark.parametrize("shape", [(5,), (5, 3), (5, 0), (5, 2, 2)])
def test_take_rows_is_indexing(dtype, shape):
    values = torch.arange(np.prod(shape)).view(shape).to(dtype)
    for rows in ([4, 0, -1, 0], [], [[1, 2]]):
        index = torch.tensor(rows, dtype=torch.int64)
        for table in (values, values.conj(), values.repeat_interleave(2, 0)[::2]):
            taken = take_rows(table, index)
            assert (taken.dtype, taken.shape) == (dtype, (*index.shape, *shape[1:]))
            assert taken.tolist() == table[index].tolist()


@given(st.integers(0, 3), st.data())
def test_pad_arrays_pads_every_axis(rank, data):
    shapes = data.draw(st.lists(st.tuples(*[st.integers(0, 3)] * rank), min_size=1, max_size=4))
    arrays = [np.arange(np.prod(shape), dtype=np.int16).reshape(shape) - 1 for shape in shapes]
    arrays = [np.asarray(array) for array in arrays]
    padded, mask = pad_arrays(arrays, value=-1)
    assert (type(padded), padded.dtype) == (np.ndarray, np.int16)
    assert padded.shape[1:] == tuple(np.max(shapes, axis=0))
    for place, array in enumerate(arrays):
        corner = (place, *map(slice, array.shape))
        assert np.array_equal(padded[corner], array)
        assert mask[corner].all()
        assert mask[place].sum() == array.size
    assert (padded[~mask] == -1).all()


def test_pad_arrays_along_chosen_axes_only():
    arrays = [torch.ones(2, 3), torch.ones(2, 1)]
    assert pad_arrays(arrays, axis=-1)[0].sum(2).tolist() == [[3, 3], [1, 1]]
    with pytest.raises(DataError, match="differ along axis 1"):
        pad_arrays(arrays, axis=0)


def test_pad_arrays_takes_lists_and_keeps_gradients():
    assert pad_arrays([[], [1, 2]])[0].tolist() == [[0, 0], [1, 2]]
    leaf = torch.ones(2, requires_grad=True)
    pad_arrays([leaf, torch.ones(3)])[0].sum().backward()
    assert leaf.grad.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ([], {}, "nothing to pad"),
        ([torch.ones(2), torch.ones(2, 2)], {}, "one rank"),
        ([torch.ones(2), torch.ones(2).long()], {}, "Array 1 is torch.int64"),
        ([["a"]], {}, "arrays of numbers"),
        ([torch.ones(2)], {"axis": 1}, "out of range"),
        ([[1]], {"value": float("nan")}, "NaN"),
    ],
)
def test_pad_arrays_refuses(arrays, options, message):
    with pytest.raises(DataError, match=message):
        pad_arrays(arrays, **options)
