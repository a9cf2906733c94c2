"""Finds the tensors and `Ragged` tables among an object's attributes, to move and to hash them."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..ops import Ragged
from .copying import OwnState

Table = Tensor | Ragged
# The pieces of data that a fingerprint is taken over.
Identity = Iterable[NDArray[Any] | bytes]


class LoadedTables(OwnState):
    """The attributes to which a DataModule's `load` gave tables.

    Attributes:
        identity: A digest of those tables as they were loaded, or nothing if there are none.
    """

    def __init__(self) -> None:
        self.names: list[str] = []
        self.identity: list[bytes] = []
        self._assigned: frozenset[str] = frozenset()

    def note_assignment(self, name: str) -> None:
        self._assigned |= {name}

    @contextmanager
    def recording(self, owner: object) -> Iterator[None]:
        """Find the tables that `owner` is assigned meanwhile, or that fill an empty container."""
        attributes = vars(owner)
        self._assigned |= {name for name, value in attributes.items() if _is_empty_container(value)}
        yield
        self.names = sorted(name for name in self._assigned if tables_in(attributes.get(name)))
        self.identity = [fingerprint(self._contents(owner)).encode()] if self.names else []

    def _contents(self, owner: object) -> Iterator[NDArray[Any] | bytes]:
        for name in self.names:
            yield name.encode()
            for table in tables_in(vars(owner)[name]):
                yield from _contents(table)


def map_tables(value: Any, function: Callable[[Table], Table]) -> Any:
    """`value` with `function` applied to each table in it, however deep in lists, tuples and dicts.

    Whatever holds no table that changed is returned itself, and not a copy.
    """
    if isinstance(value, Table):
        return function(value)
    if not isinstance(value, list | tuple | dict):
        return value
    old = list(value.values() if isinstance(value, dict) else value)
    if set(map(type, old)) <= {int, float, str}:  # long lists of ids are common, and hold no table
        return value
    new = [map_tables(item, function) for item in old]
    if all(before is after for before, after in zip(old, new, strict=True)):
        return value
    if not isinstance(value, dict):
        return getattr(value, "_make", type(value))(new)
    mapping = copy.copy(value)  # which keeps the kind of dict
    mapping.update(zip(value, new, strict=True))
    return mapping


def _is_empty_container(value: Any) -> bool:
    return isinstance(value, list | dict) and not value


def tables_in(value: Any) -> list[Table]:
    found: list[Table] = []

    def note(table: Table) -> Table:
        found.append(table)
        return table

    map_tables(value, note)
    return found


def _contents(table: Table) -> Iterator[NDArray[Any] | bytes]:
    """The form and the data of `table`, for a fingerprint."""
    if isinstance(table, Ragged):
        yield repr(("Ragged", table.num_ids)).encode()
        yield from map(raw_bytes, table.entries)
        return
    yield repr((table.dtype, list(table.shape))).encode()
    if table.layout == torch.strided:
        yield raw_bytes(table)
    else:
        cells = table.to_sparse_coo().coalesce()
        yield from (raw_bytes(cells.indices()), raw_bytes(cells.values()))


def raw_bytes(tensor: Tensor) -> NDArray[np.uint8]:
    """The tensor's memory on the host. NumPy lacks some of torch's dtypes, but has bytes."""
    flat = tensor.detach().cpu().contiguous().view(-1)
    if len(flat) == 0:
        return np.empty(0, np.uint8)
    # torch calls a single element contiguous whatever its stride is, and then refuses the view.
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy()


def fingerprint(parts: Identity) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else np.ascontiguousarray(part).reshape(-1)
        digest.update(hashlib.sha256(data).digest())  # type: ignore[arg-type]
    return digest.hexdigest()
