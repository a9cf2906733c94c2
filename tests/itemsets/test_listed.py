"""Columns of strings, of objects and of uneven numbers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch_geometric.data import Data

from freshbatch import DataError, ItemSet, ItemSetDataModule, ItemSetDict, Padded
from tests.contract.cases import equal

ROWS = [list(range(n % 5)) for n in range(30)]
WORDS = [f"word {n}" for n in range(30)]
GRAPHS = [Data(x=torch.ones(n, 1)) for n in range(30)]


def items():
    return ItemSet((30, WORDS, GRAPHS, ROWS), names=("number", "word", "graph", "row"))


def check(batch):
    numbers, (values, mask) = batch["number"].tolist(), batch["row"]
    assert batch["word"] == [WORDS[n] for n in numbers]
    assert all(graph is GRAPHS[n] for graph, n in zip(batch["graph"], numbers, strict=True))
    assert [row[real].tolist() for row, real in zip(values, mask, strict=True)] == [
        ROWS[n] for n in numbers
    ]
    assert values.shape[1] == max(len(ROWS[n]) for n in numbers)
    assert not values[~mask].any()
    return numbers


@pytest.mark.parametrize("is_typed", [False, True])
def test_batches_keep_the_columns_aligned_in_every_split(is_typed):
    source = ItemSetDict({"a": items(), "b": items()}) if is_typed else items()
    datamodule, seen = ItemSetDataModule(source, batch_size=4, split="random"), []
    for name in ("train", "val", "test"):
        for batch in getattr(datamodule, f"{name}_dataloader")():
            seen += [n for part in (batch.values() if is_typed else [batch]) for n in check(part)]
    assert sorted(seen) == sorted([*range(30)] * (1 + is_typed))


def test_the_chunk_size_changes_no_batch():
    source = ItemSet((WORDS, ROWS))
    one, other = (ItemSetDataModule(source, batch_size=2, chunk_size=n) for n in (2, 1000))
    assert equal(list(one.train_dataloader()), list(other.train_dataloader()))


@pytest.mark.parametrize("form", [list, pd.Series, pa.array, lambda rows: np.array(rows, object)])
def test_every_form_gives_the_same_items(form):
    itemset = ItemSet((form(WORDS), form(ROWS)))
    assert [(word, row.tolist()) for word, row in itemset] == list(zip(WORDS, ROWS, strict=True))
    assert itemset[-1][0] == WORDS[-1]
    assert itemset[3:0:-2][0] == [WORDS[3], WORDS[1]]
    assert itemset[[1, 2]][1].values.tolist() == [[0, 0], [0, 1]]
    assert itemset[:0][1].values.shape == (0, 0)


def test_rows_may_be_matrices_or_uneven_themselves():
    values, mask = ItemSet([torch.ones(1, 3), [], np.ones((2, 3), "f4")])[:]
    assert (values.shape, values.dtype, mask.sum((1, 2)).tolist()) == (
        (3, 2, 3),
        torch.float32,
        [3, 0, 6],
    )
    values, mask = ItemSet([[[1], [2, 3]], [[4]]])[:]
    assert values.tolist() == [[[1, 0], [2, 3]], [[4, 0], [0, 0]]]
    assert torch.equal(mask, values > 0)


@pytest.mark.parametrize(
    "rows", [[[2**24 + 1], [0.5, 1]], [torch.tensor([2**24 + 1]), torch.ones(2)]]
)
def test_no_integer_is_rounded(rows):
    with pytest.raises(DataError):
        ItemSet(rows)


def test_a_split_that_happens_to_be_even_is_padded_too():
    datamodule = ItemSetDataModule({"train": ItemSet(ROWS), "val": ItemSet([[1, 2]])})
    ((column,),) = datamodule.val_dataloader()
    assert isinstance(column, Padded)


def test_a_stream_may_yield_strings():
    source = ItemSet((30, iter(WORDS), GRAPHS, ROWS), names=items().names)
    loader = ItemSetDataModule(source, batch_size=7, shuffle=False).train_dataloader()
    assert [n for batch in loader for n in check(batch)] == list(range(30))


@pytest.mark.parametrize("other", [(WORDS[::-1], ROWS), (WORDS, ROWS[::-1])])
def test_a_state_knows_its_text_and_its_rows(other):
    def fingerprint(columns):
        datamodule = ItemSetDataModule(ItemSet(columns))
        datamodule.setup("fit")
        return datamodule._fingerprint

    assert fingerprint((WORDS, ROWS)) == fingerprint(([*WORDS], [*ROWS])) != fingerprint(other)


@pytest.mark.parametrize("rows", [[[], [1]], [[[], []], [[], [1]]], [[[]], [[], []], [[1]]]])
def test_nothing_is_lost_after_an_empty_first_row(rows):
    values, mask = ItemSet(rows)[:]
    assert values[mask].tolist() == [1]
