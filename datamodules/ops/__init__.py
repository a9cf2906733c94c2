"""Ragged tables and the operations on them. Nothing here knows Lightning or files."""

from . import distinct
from .backends import Backend, BackendName, PadBackend, get_backend
from .devices import to_device, to_numpy
from .key import Key
from .movable import Movable
from .pad import Padding, flatten_rows
from .ragged import Ragged
from .runs import cut, named
from .spec import MAX_IDS, MAX_SLOTS, Draws, Layout, Permutation, Recipe, derive_key, slots_per_pair
from .take import join_columns, put_rows, serial, take_columns, take_rows, where_equal
from .torch_backend import assemble, draw_places

__all__ = [
    "MAX_IDS",
    "MAX_SLOTS",
    "Backend",
    "BackendName",
    "Draws",
    "Key",
    "Layout",
    "Movable",
    "PadBackend",
    "Padding",
    "Permutation",
    "Ragged",
    "Recipe",
    "assemble",
    "cut",
    "derive_key",
    "distinct",
    "draw_places",
    "flatten_rows",
    "get_backend",
    "join_columns",
    "named",
    "put_rows",
    "serial",
    "slots_per_pair",
    "take_columns",
    "take_rows",
    "to_device",
    "to_numpy",
    "where_equal",
]
