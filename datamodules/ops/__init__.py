"""Permute, draw and pad on ragged tables. Internal; knows neither Lightning nor files."""

from freshbatch.ops.backends import Backend, BackendName, get_backend
from freshbatch.ops.pad import Padding, flatten_rows
from freshbatch.ops.ragged import RowSets
from freshbatch.ops.runs import cut, named
from freshbatch.ops.spec import (
    MAX_IDS,
    MAX_SLOTS,
    Draws,
    Layout,
    Permutation,
    Recipe,
    derive_key,
    slots_per_pair,
)
from freshbatch.ops.take import join_columns, put_rows, serial, take_rows, where_equal

__all__ = [
    "MAX_IDS",
    "MAX_SLOTS",
    "Backend",
    "BackendName",
    "Draws",
    "Layout",
    "Padding",
    "Permutation",
    "Recipe",
    "RowSets",
    "cut",
    "derive_key",
    "flatten_rows",
    "get_backend",
    "join_columns",
    "named",
    "put_rows",
    "serial",
    "slots_per_pair",
    "take_rows",
    "where_equal",
]
