"""No route into an item set rounds a long id in silence."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from freshbatch import DataError, ItemSet

IDS = [2**53 + 1, 2**53 + 3]
TABLES = [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("ids", [IDS, [5, -(2**63) + 1], np.array([1, 2**64 - 1], np.uint64)])
def test_long_ids_beside_floats_are_refused_by_name(table, ids):
    with pytest.raises(DataError, match=r"column 'id' holds the integer .* float64 would round"):
        ItemSet(table({"weight": [0.5, 1.5], "id": ids}))


@pytest.mark.parametrize("table", TABLES)
def test_tables_that_lose_nothing_stay_one_column(table):
    for first in ([1e300, 2.0**60], [2**53, 7]):
        found = ItemSet(table({"a": first, "b": [0.5, 1.5]}))[:]
        assert (found.dtype, found.tolist()) == (torch.float64, [[first[0], 0.5], [first[1], 1.5]])
    assert ItemSet(table({"a": IDS, "b": [1, 2]}))[:][:, 0].tolist() == IDS
    frame = table({"id": IDS, "weight": [0.5, 1.5]})
    assert ItemSet((frame["id"], frame["weight"]))[:][0].tolist() == IDS


ROUNDED = {
    "pandas with a gap": lambda: pd.Series([IDS[0], None], dtype="Int64"),
    "pandas categories": lambda: pd.Series([IDS[0], 1], dtype="category").shift(),
    "nullable types": lambda: pd.DataFrame({"a": IDS, "b": [0.5, 1.5]}).convert_dtypes(),
    "signed and unsigned": lambda: pd.DataFrame({"a": IDS, "b": np.ones(2, np.uint64)}),
    "Polars with a gap": lambda: pl.Series([IDS[0], None]),
    "Polars arrays": lambda: pl.Series([[IDS[0], None]], dtype=pl.Array(pl.Int64, 2)),
    "Polars structs": lambda: pl.Series([{"id": IDS[0], "weight": 0.5}]),
    "Arrow with a gap": lambda: pa.array([IDS[0], None]),
    "Arrow chunks": lambda: pa.chunked_array([[IDS[0]], [None]]),
    "rows": lambda: [(IDS[0], 0.5), (1, 1.5)],
    "rows in float32": lambda: [[2**24 + 1, 0.5]],
    "a list with a gap": lambda: [IDS[0], float("nan")],
    "NumPy's numbers": lambda: [np.int64(IDS[0]), np.float64(0.5)],
    "arrays": lambda: [np.array(IDS), np.array([0.5, 1.5])],
    "tensors": lambda: [[torch.tensor(IDS[0]), torch.tensor(0.5)]],
    "half precision": lambda: [torch.tensor([70_000]), torch.tensor([0.5]).half()],
    "a stream": lambda: iter([(IDS[0], 0.5)]),
}


@pytest.mark.parametrize("route", ROUNDED)
def test_no_other_route_rounds(route):
    with pytest.raises(DataError, match=r"holds the integer \d+, which float\d+ would round"):
        list(ItemSet(ROUNDED[route]()))


def test_lists_that_lose_nothing_stay_float32():
    found = ItemSet([[2**24, 0.5], [2**40, 1e30]])[:]
    assert (found.dtype, found[:, 0].tolist()) == (torch.float32, [2**24, 2**40])


@pytest.mark.parametrize("items", [[2**64, 1], [10**400, 0.5]], ids=["int64", "float64"])
def test_integers_beyond_every_dtype_are_refused(items):
    with pytest.raises(DataError, match="must be numbers"):
        ItemSet(items)
