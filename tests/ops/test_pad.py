import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from freshbatch import DataError, pad_arrays
from freshbatch.ops import Padding, flatten_rows, pad_kernels, take_rows

lengths = st.lists(st.integers(0, 6), min_size=1, max_size=6)
DTYPES = [torch.bool, torch.uint8, torch.uint16, torch.int64, torch.bfloat16, torch.float64]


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


@given(lengths.filter(sum), st.sampled_from(DTYPES), st.sampled_from([0, 1]))
def test_the_kernels_give_the_bits_of_the_gather(sizes, dtype, fill):
    offsets, values = table(sizes)
    values = torch.stack([values, 2 * values], 1).to(dtype)
    rows = torch.arange(len(sizes)).flip(0)
    padding = Padding.of(offsets, rows, 7)
    copied = pad_kernels.RowCopier(values, 0, offsets, fill)(rows.numpy(), 7)
    assert copied.dtype == dtype
    assert copied.tolist() == padding.gather(values, fill).tolist()
    assert torch.equal(pad_kernels.row_mask(offsets.diff()[rows].numpy(), 7), padding.mask)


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
