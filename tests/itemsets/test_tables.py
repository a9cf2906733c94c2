import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from freshbatch import DataError, HeteroItemSet, ItemSet, ItemSetDict

KINDS = ("int", "scalar", "tensor", "array", "list")
bounds = st.none() | st.integers(-15, 15) | st.sampled_from([-(10**30), 10**30])
slices = st.builds(slice, bounds, bounds, bounds.filter(lambda step: step != 0))


def column(kind, size):
    """A column, and its items as plain Python values."""
    if kind in ("int", "scalar"):
        return (size if kind == "int" else torch.tensor(size, dtype=torch.int16)), [*range(size)]
    values = np.arange(size * 2)[::-1].reshape(size, 2) + 100
    forms = {"tensor": torch.tensor(values.copy()), "array": values, "list": values.tolist()}
    return forms[kind], values.tolist()


def build(kinds, size):
    columns, items = zip(*(column(kind, size) for kind in kinds), strict=True)
    return ItemSet(columns), [*zip(*items, strict=True)]


def item(value):
    return tuple(one.tolist() for one in (value if isinstance(value, tuple) else (value,)))


def items(value):
    return [*zip(*item(value), strict=True)]


def indices(data, size):
    """Each form of a many-item index, with the positions that it means."""
    picks = data.draw(st.lists(st.integers(-size, size - 1), max_size=8)) if size else []
    part = data.draw(slices)
    mask = data.draw(st.lists(st.booleans(), min_size=size, max_size=size))
    return [
        (part, range(size)[part]),
        (picks, picks),
        (np.array(picks, np.int8), picks),
        (torch.tensor(picks, dtype=torch.int32), picks),
        (torch.tensor(mask, dtype=torch.bool), np.flatnonzero(mask)),
    ]


@given(st.lists(st.sampled_from(KINDS), min_size=1, max_size=3), st.integers(0, 10), st.data())
def test_any_index_equals_that_of_a_list(kinds, size, data):
    itemset, plain = build(kinds, size)
    assert len(itemset) == size
    assert [item(one) for one in itemset] == plain
    for at in range(-size, size):
        for form in (int, np.int16, torch.tensor, np.array):
            assert item(itemset[form(at)]) == plain[at]
    for index, positions in indices(data, size):
        assert isinstance(itemset[index], tuple if len(kinds) > 1 else torch.Tensor)
        assert items(itemset[index]) == [plain[at] for at in positions]


@given(
    st.lists(st.tuples(st.sampled_from(KINDS), st.integers(0, 5)), min_size=1, max_size=4),
    st.integers(1, 2),
    st.data(),
)
def test_any_index_into_a_dict_equals_that_of_a_list(types, width, data):
    built = {f"t{9 - at}": build([kind] * width, size) for at, (kind, size) in enumerate(types)}
    itemset = ItemSetDict({key: part for key, (part, _) in built.items()})
    plain = [(key, one) for key, (_, own) in built.items() for one in own]

    def unpack(typed):
        ((key, value),) = typed.items()
        return key, item(value)

    assert len(itemset) == len(plain)
    assert [unpack(one) for one in itemset] == plain
    assert [unpack(itemset[at]) for at in range(-len(plain), len(plain))] == plain * 2
    for index, positions in indices(data, len(plain)):
        expected = {}
        for key, one in (plain[at] for at in positions):
            expected.setdefault(key, []).append(one)
        assert {key: items(value) for key, value in itemset[index].items()} == expected


def test_a_size_is_never_materialised():
    huge = ItemSetDict({"a": ItemSet(10**15), "b": 10**15})
    assert len(huge) == 2 * 10**15
    assert huge[10**15 : 10**15 - 3 : -1]["a"].tolist() == [10**15 - 1, 10**15 - 2]
    assert huge[torch.tensor([-1])]["b"].tolist() == [10**15 - 1]
    assert next(iter(huge)) == {"a": 0}


def test_dtypes_are_kept():
    small = ItemSet(torch.tensor(5, dtype=torch.int32))
    results = small[1], small[1:], small[:0], small[torch.tensor([1])], next(iter(small))
    assert {one.dtype for one in results} == {torch.int32}
    assert ItemSet(np.int8(3))[:].dtype == ItemSet([])[:].dtype == torch.int64
    assert ItemSet(np.array([1.5], ">f8"))[[0]].dtype == torch.float64
    assert ItemSet(np.array([4, 5], np.uint32))[[1]].tolist() == [5]
    assert ItemSet([torch.ones(2, 3)] * 4)[1:].shape == (3, 2, 3)


def test_names_and_repr():
    assert HeteroItemSet is ItemSetDict
    assert ItemSet(3).names is None
    assert ItemSet(3, "seeds").names == ItemSet((3,), ["seeds"]).names == ("seeds",)
    typed = ItemSetDict({"a": ItemSet(3, "seeds"), "b": ItemSet(iter([]), "seeds"), "c": 0})
    assert typed.names == ("seeds",)
    assert repr(typed).splitlines()[1:3] == [
        "    'a': ItemSet(seeds: int64 range(3)),",
        "    'b': ItemSet(seeds: stream of list_iterator),",
    ]


def test_to_moves_a_copy():
    original = ItemSetDict({"a": ItemSet((2, [5, 6])), "b": ItemSet((iter([1]), [2]))})
    moved = [columns for one in original.to("meta") for columns in one.values()]
    assert {tensor.device.type for columns in moved for tensor in columns} == {"meta"}
    assert next(iter(original))["a"][1].device.type == "cpu"


@pytest.mark.parametrize(
    ("items", "names", "message"),
    [
        (([1, 2], [1]), None, "one length"),
        ((3, [1]), None, "one length"),
        *[
            (size, None, "whole number")
            for size in (-1, True, 2.5, 2.0, np.True_, torch.tensor(1.0), torch.tensor(True))
        ],
        ((2, 2), ("a", "a"), "differ"),
        ((2, 2), "a", "1 names"),
        (2, ("a", "b"), "2 names"),
        (2, [1], "strings"),
        ((), None, "needs a column"),
        *[(other, None, "A column must be") for other in (None, "abc", {1, 2}, {"a": 1})],
        *[
            (values, None, "numbers of one shape")
            for values in ([1, [1, 2]], [[1], [None, 2]], [None], [[1], [[1, 2]]])
        ],
        ([1, "2"], None, "mixes numbers"),
    ],
)
def test_bad_sets(items, names, message):
    with pytest.raises(DataError, match=message):
        ItemSet(items, names)


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ({}, "at least one type"),
        ({"a": ItemSet(1, "x"), "b": ItemSet(1, "y")}, "same names"),
        ({"a": ItemSet(1, "x"), "b": ItemSet(1)}, "same names"),
        ({"a": [1, 2]}, "Wrap it"),
    ],
)
def test_bad_dicts(sets, message):
    with pytest.raises(DataError, match=message):
        ItemSetDict(sets)


@pytest.mark.parametrize("itemset", [ItemSet(3), ItemSet([1, 2, 3]), ItemSetDict({"a": 1, "b": 2})])
def test_bad_indices(itemset):
    wrapping = np.array([2**64 - 1], np.uint64)
    outside = 3, -4, torch.tensor(3), torch.tensor([0, 3]), np.array([-4]), [10**30], wrapping
    for index in (*outside, torch.tensor([True])):
        with pytest.raises(IndexError):
            itemset[index]
    for index in (1.0, "a", True, None, (0, 1), torch.tensor([1.0]), np.array([0.5])):
        with pytest.raises(TypeError):
            itemset[index]


def test_streams_iterate_once_and_have_no_length():
    stream = ItemSet(((n for n in range(3)), iter([[1, 2]] * 3)))
    typed = ItemSetDict({"sized": ItemSet((1, 1)), "stream": stream})
    for itemset in (stream, typed):
        iter(itemset)  # takes nothing
        for use in (len, lambda s: s[0], lambda s: s[:1]):
            with pytest.raises(TypeError, match="stream"):
                use(itemset)
    assert [item(*one.values()) for one in typed] == [(0, 0), (0, [1, 2]), (1, [1, 2]), (2, [1, 2])]
    for again in (stream, typed, stream.to("cpu")):
        with pytest.raises(DataError, match="spent"):
            list(again)


def test_every_kind_of_spent_stream_is_an_error():
    class Wrapper:
        inner = iter(range(3))

        def __iter__(self):
            yield from self.inner

    begun, wrapped, used = ItemSet(iter(range(3))), ItemSet(Wrapper()), (n for n in range(3))
    next(iter(begun)), list(wrapped), list(used)
    for itemset in (begun, wrapped, ItemSet(used)):
        with pytest.raises(DataError, match="spent"):
            list(itemset)


def test_streams_of_unequal_length():
    with pytest.raises(DataError, match="ends after 2"):
        list(ItemSet((iter([1, 2]), 3)))
