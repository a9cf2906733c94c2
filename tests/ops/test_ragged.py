"""The public ragged table, against plain Python lists."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

from freshbatch import DataError, Ragged
from freshbatch.ops import Key

NUM_IDS = 9
# Id 8 never occurs, so every row lacks one.
LISTS = st.lists(st.lists(st.integers(0, 7), max_size=12), min_size=1, max_size=8)
TABLE = Ragged.from_lists([[3, 1, 3], [], [0, 2, 4, 5]], num_ids=6)
ROWS = torch.arange(3)


@pytest.mark.parametrize("backend", ["numba", "torch"])
@given(lists=LISTS, width=st.none() | st.integers(0, 14))
def test_rows_keep_their_order_and_repeats(backend, lists, width):
    table = replace(Ragged.from_lists(lists, NUM_IDS), backend=backend)
    assert len(table) == len(lists)
    assert table.lengths.tolist() == [len(row) for row in lists]
    ids, mask = table.pad(torch.arange(len(lists)).flip(0), width)
    width = max(map(len, lists)) if width is None else width
    assert (ids.dtype, mask.dtype) == (torch.int64, torch.bool)
    assert ids.tolist() == [(row + [0] * width)[:width] for row in reversed(lists)]
    assert mask.tolist() == [[at < len(row) for at in range(width)] for row in reversed(lists)]


@given(lists=LISTS)
def test_look_ups_and_draws_agree_with_the_lists(lists):
    table, rows = Ragged.from_lists(lists, NUM_IDS), torch.arange(len(lists))
    ids = torch.arange(-1, NUM_IDS + 1)
    wanted = [[id_ in row for id_ in ids.tolist()] for row in lists]
    assert table.contains(rows[:, None], ids).tolist() == wanted
    absent, members = table.draw_absent(rows, 300, 1), table.draw_members(rows, 300, 1)
    for row, lacked, held in zip(lists, absent.tolist(), members.tolist(), strict=True):
        assert set(lacked) == set(range(NUM_IDS)) - set(row)
        assert set(held) == (set(row) or {-1})


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_pairs_may_come_in_any_order(kind):
    table = Ragged.from_pairs(kind([2, 0, 2, 0]), kind([1, 4, 0, 2]), (4, torch.tensor(5)))
    assert table.lengths.tolist() == [2, 0, 2, 0]
    assert table.pad([0, 2])[0].tolist() == [[4, 2], [1, 0]]
    assert Ragged.from_lists(map(kind, [[4, 2], []]), 5).pad([0, 1])[0].tolist() == [[4, 2], [0, 0]]


def test_draws_are_uniform_and_streams_are_independent():
    rows = torch.zeros(6000, dtype=torch.int64)
    key = Key(5, torch.arange(len(rows)))
    one, next_one = TABLE.draw_absent(rows, 2, key).T
    for other in (next_one, TABLE.draw_absent(rows, 1, key.child("other"))[:, 0], one.roll(1)):
        cells = (one * 6 + other).unique(return_counts=True)[1]
        assert len(cells) == 16
        assert scipy.stats.chisquare(cells).pvalue > 1e-3
    cells = (one * 6 + TABLE.draw_members(rows, 1, key)[:, 0]).unique(return_counts=True)[1]
    assert scipy.stats.chisquare(cells, [500, 1000] * 4).pvalue > 1e-3  # the row holds 3 twice


@pytest.mark.parametrize("draw", [Ragged.draw_absent, Ragged.draw_members])
def test_an_examples_draws_depend_on_nothing_beside_it(draw):
    key, rows = Key(5, torch.tensor([70, 2**40, 3])), ROWS[:, None].expand(3, 4)
    whole = draw(TABLE, rows, 8, key)
    assert whole.shape == (3, 4, 8)
    assert not torch.equal(whole[:, 0], whole[:, 1])
    assert torch.equal(draw(TABLE, rows[[2, 0], :2], 5, key[[2, 0]]), whole[[2, 0], :2, :5])
    assert torch.equal(draw(pickle.loads(pickle.dumps(TABLE)), rows, 8, key), whole)


def test_the_bits_of_a_draw_never_change():
    key = Key(5, torch.tensor([70, 2**40, 3])).child("name")
    assert TABLE.draw_absent(ROWS, 4, key).tolist() == [[4, 2, 0, 4], [0, 2, 5, 5], [3, 3, 3, 3]]
    assert TABLE.draw_members(ROWS, 4, key).tolist() == [
        [3, 3, 3, 3],
        [-1, -1, -1, -1],
        [2, 0, 2, 4],
    ]
    assert TABLE.draw_absent(ROWS, 4, key=0).tolist() == [[2, 2, 4, 5], [3, 2, 0, 4], [1, 3, 3, 1]]


@pytest.mark.parametrize(
    ("backend", "device"),
    [
        ("torch", "cpu"),
        pytest.param(
            "triton", "cuda" if torch.cuda.is_available() else "cpu", marks=pytest.mark.triton
        ),
        pytest.param("torch", "cuda", marks=pytest.mark.gpu),
    ],
)
def test_back_ends_give_the_same_bits(backend, device):
    def results(table):
        rows = ROWS.to(table.device).repeat(20)
        found = [table.draw_absent(rows, 5, 1), table.draw_members(rows, 5, 1), *table.pad(rows)]
        return [tensor.tolist() for tensor in (*found, table.contains(rows, rows))]

    assert results(replace(TABLE.to(device), backend=backend)) == results(TABLE)


def test_tables_and_batches_may_be_empty():
    none = torch.empty(0, dtype=torch.int64)
    for table in (Ragged.from_lists([], 3), TABLE):
        assert table.pad(none)[0].shape == (0, 0)
        assert table.draw_absent(none, 2, 0).shape == table.draw_members(none, 2, 0).shape == (0, 2)
    empty_rows = Ragged.from_lists([[], []], 1)
    assert empty_rows.pad([1], 2)[1].tolist() == [[False, False]]
    assert empty_rows.draw_absent([1], 2, 0).tolist() == [[0, 0]]
    assert empty_rows.draw_members([1], 2, 0).tolist() == [[-1, -1]]
    assert empty_rows.contains([1], [0]).tolist() == [False]


def test_only_the_row_that_holds_every_id_cannot_be_drawn_for():
    table = Ragged.from_lists([[0], [1, 0, 1]], 2)
    assert table.draw_absent([0], 2, 0).tolist() == [[1, 1]]
    with pytest.raises(DataError, match="Row 1 holds all 2 ids"):
        table.draw_absent([0, 1], 2, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Ragged.from_lists([[0, 3]], 3), "from 0 to 2, but one of them is 3"),
        (lambda: Ragged.from_lists([[-1]], 3), "one of them is -1"),
        (lambda: Ragged.from_lists([[0.5]], 3), "whole numbers"),
        (lambda: Ragged.from_lists([["tea"]], 3), "np.unique"),
        (lambda: Ragged.from_lists([[0, [1]]], 3), "not lists"),
        (lambda: Ragged.from_lists([0, 1], 3), "a list of ids for each row"),
        (lambda: Ragged.from_lists(np.arange(2), 3), "a list of ids for each row"),
        (lambda: Ragged.from_lists([[0]], 2**31), "A table can have"),
        (lambda: Ragged.from_pairs([0, 1], [0], (2, 2)), "2 rows for 1 ids"),
        (lambda: Ragged.from_pairs([2], [0], (2, 2)), "rows must be whole numbers from 0 to 1"),
        (lambda: Ragged.from_pairs([0], [0], 2), "shape must be"),
        (lambda: TABLE.pad([3]), "no row 3"),
        (lambda: TABLE.draw_absent([-1], 1, 0), "no row -1"),
        (lambda: TABLE.pad(torch.tensor([True])), "whole numbers"),
        (lambda: TABLE.pad(ROWS, -1), "width must be at least 0"),
        (lambda: TABLE.to("meta").pad(ROWS, 2), "The table is on meta"),
        (lambda: TABLE.contains(ROWS, [0, 1]), "do not broadcast"),
        (lambda: TABLE.draw_members(0, 1, 0), "batch axis"),
        (lambda: TABLE.draw_members(ROWS, 1, None), "key, unless"),
        (lambda: TABLE.draw_absent(ROWS[:2], 1, Key(0, ROWS)), "stands for 3 examples"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(DataError, match=message):
        call()
