"""The public ragged table: rows of ids, with padding, look-ups and exact random draws."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import limits, options
from ..errors import DataError
from . import host, torch_backend
from .backends import BackendName, get_backend
from .devices import to_numpy
from .key import Key
from .row_sets import RowSets, distinct_pairs
from .spec import MAX_IDS, Draws, derive_key

_INDEX_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
# The bytes that a call holds for each cell of its result. A draw also has a row and a counter.
_MASK_BYTES, _PADDED_BYTES, _DRAW_BYTES = 1, 8 + 1, 3 * 8


@dataclass(eq=False, repr=False)
class Ragged(RowSets):
    """Rows of ids out of range(num_ids), such as each user's items. Rows may differ in length.

    Build one with `from_lists` or `from_pairs`. A row keeps its order and its repeats. Every
    method takes row numbers on the table's device, and gives the same bits on every device.

    Example:
        >>> baskets = Ragged.from_lists([[2, 0], [], [1]], num_ids=3)
        >>> len(baskets), baskets.lengths
        (3, tensor([2, 0, 1]))
        >>> rows = torch.tensor([0, 2])
        >>> items, mask = baskets.pad(rows)
        >>> items.tolist(), mask.tolist()
        ([[2, 0], [1, 0]], [[True, True], [True, False]])
        >>> baskets.contains(rows, torch.tensor([1, 1]))
        tensor([False,  True])
        >>> baskets.draw_absent(torch.tensor([0]), 3, key=7)
        tensor([[1, 1, 1]])
    """

    # The int32 ids and int64 offsets of the rows as they were given, if those are no sorted sets.
    as_given: tuple[Tensor, Tensor] | None = None
    backend: BackendName = "auto"

    @classmethod
    def from_lists(cls, rows: Iterable[Any], num_ids: int) -> Self:
        """From a list, array or tensor of ids for each row. Rows may be empty."""
        try:
            lists = [row.tolist() if hasattr(row, "tolist") else list(row) for row in rows]
            lengths = [len(row) for row in lists]
        except TypeError as error:
            raise DataError(f"rows must hold a list of ids for each row: {error}.") from error
        owners = np.arange(len(lists)).repeat(lengths)
        return cls.from_pairs(owners, list(chain.from_iterable(lists)), (len(lists), num_ids))

    @classmethod
    def from_pairs(cls, rows: Any, ids: Any, shape: tuple[int, int]) -> Self:
        """From `rows` [n] and `ids` [n], in any order. `shape` is (number of rows, num_ids)."""
        if not isinstance(shape, tuple | list) or len(shape) != 2:
            raise DataError(f"shape must be (number of rows, num_ids), not {shape!r}.")
        sizes = [size.tolist() if isinstance(size, Tensor) else size for size in shape]
        num_rows = options.whole_number("The number of rows", sizes[0], 0)
        num_ids = options.whole_number("num_ids", sizes[1], 1)
        if max(num_rows, num_ids) > MAX_IDS:
            raise DataError(f"A table can have {MAX_IDS:,} rows and as many ids, not {shape}.")
        rows, ids = _numbers_below("rows", rows, num_rows), _numbers_below("ids", ids, num_ids)
        if len(rows) != len(ids):
            raise DataError(f"There are {len(rows):,} rows for {len(ids):,} ids. Give one of each.")
        if (np.diff(rows) < 0).any():
            by_row = np.argsort(rows, kind="stable")
            rows, ids = rows[by_row], ids[by_row]

        as_given = None
        if (np.diff(rows << 32 | ids) > 0).all():
            pairs = np.stack([rows, ids], axis=1).astype(np.int32)
        else:
            offsets = np.searchsorted(rows, np.arange(num_rows + 1))
            as_given = torch.from_numpy(ids.astype(np.int32)), torch.from_numpy(offsets)
            pairs = distinct_pairs(rows, ids)
        return replace(cls.from_sorted(pairs, (num_rows, num_ids)), as_given=as_given)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        count = len(self.entries[0])
        return f"Ragged({len(self)} rows, {count} entries, num_ids={self.num_ids}, {self.device})"

    @property
    def lengths(self) -> Tensor:
        """int64 [rows]: how many entries each row has."""
        return self.entries[1].diff()

    def to(self, device: torch.device | str) -> Self:
        """The same table on `device`."""
        moved = super().to(device)
        if self.as_given is None:
            return moved
        ids, offsets = self.as_given
        return replace(moved, as_given=(ids.to(device), offsets.to(device)))

    @host.uncompiled
    def pad(self, rows: Tensor, width: int | None = None) -> tuple[Tensor, Tensor]:
        """The ids of `rows` [...] as int64 [..., width], and a bool mask that is true at real ones.

        Padding is 0, and a longer row keeps its first `width` ids. Without a `width`, the longest
        of `rows` decides, for which the host must wait for a GPU.
        """
        rows, (ids, offsets) = self._checked_rows(rows), self.entries
        if width is None:
            width = int((offsets[rows + 1] - offsets[rows]).max()) if rows.numel() else 0
        shape = (*rows.shape, options.whole_number("width", width, 0))
        limits.check_result("pad", shape, _PADDED_BYTES)
        backend = get_backend(self.backend, self.device)
        padded, mask = backend.padding.pad_ids(ids, offsets, rows.view(-1), shape[-1])
        return padded.view(shape), mask.view(shape)

    @host.uncompiled
    def contains(self, rows: Tensor, ids: Tensor) -> Tensor:
        """bool: whether each of `rows` holds its id. The two broadcast, as [B, 1] with [P]."""
        rows, ids = self._checked_rows(rows), self._as_indices("ids", ids)
        try:
            shape = np.broadcast_shapes(rows.shape, ids.shape)
        except ValueError as error:
            raise DataError(
                f"rows {list(rows.shape)} and ids {list(ids.shape)} do not broadcast. To test "
                "several ids for each row, pass rows[:, None]."
            ) from error
        limits.check_result("contains", shape, _MASK_BYTES)
        if 0 in shape:
            return rows.new_zeros(shape, dtype=torch.bool)
        backend = get_backend(self.backend, self.device)
        return backend.contains(self, *_as_matrices(rows, ids, shape)).view(shape)

    @host.uncompiled
    def draw_absent(self, rows: Tensor, count: int, key: Key | int) -> Tensor:
        """int64 [B, ..., count]: for each of `rows` [B, ...], random ids that it does not hold.

        Draws are uniform and independent, so they can repeat. A row that holds every id is an
        error. `key` is the one that `make_batch` or a sampler was given, or else a seed.
        """
        rows = self._checked_rows(rows)
        key = self._key_for(rows, key)
        counters = _counters("draw_absent", rows, count, key)
        if count and self._full_rows is not None and len(full := rows[self._full_rows[rows]]):
            raise DataError(
                f"Row {int(full[0])} holds all {self.num_ids:,} ids, so none is absent. Leave such "
                "rows out, or raise num_ids."
            )
        repeated = rows.unsqueeze(-1).expand_as(counters).contiguous()
        backend = get_backend(self.backend, self.device)
        drawn = backend.draw(self, repeated.view(-1), counters.view(-1), Draws(key.value, 1))
        return drawn.view(counters.shape)

    @host.uncompiled
    def draw_members(self, rows: Tensor, count: int, key: Key | int) -> Tensor:
        """int64 [B, ..., count]: random entries of each of `rows` [B, ...], or -1 if it is empty.

        Draws are uniform over a row's entries and independent, so they can repeat. `key` is as
        for `draw_absent`.
        """
        rows, (ids, offsets) = self._checked_rows(rows), self.entries
        key = self._key_for(rows, key).child("members")
        counters = _counters("draw_members", rows, count, key)
        if len(ids) == 0:
            return torch.full_like(counters, -1)
        starts = offsets[rows].unsqueeze(-1)
        lengths = offsets[rows + 1].unsqueeze(-1) - starts
        entry = starts + torch_backend.draw_places(lengths, counters, key.value)
        return ids[entry.clamp_(max=len(ids) - 1)].long().masked_fill_(lengths == 0, -1)

    @property
    def entries(self) -> tuple[Tensor, Tensor]:
        """The flat ids of all rows in their given order, and each row's offset into them."""
        return self.as_given or (self.pairs[:, 1], self.offsets)

    @cached_property
    def _full_rows(self) -> Tensor | None:
        """bool [rows], or None if no row holds every id. Then no draw has to wait for a check."""
        if self.num_ids >> self.search_steps:  # the longest row is shorter than that
            return None
        is_full = self.offsets.diff() == self.num_ids
        return is_full if is_full.any() else None

    def _as_indices(self, name: str, given: Any) -> Tensor:
        indices = given if isinstance(given, Tensor) else torch.as_tensor(given, device=self.device)
        if indices.dtype not in _INDEX_TYPES and indices.numel():
            raise DataError(f"{name} must be whole numbers, not {indices.dtype}.")
        if indices.device != self.device:
            raise DataError(
                f"The table is on {self.device}, and {name} are on {indices.device}. A DataModule "
                "moves the tables that its load() sets. Move any other with .to(device)."
            )
        return indices.long()

    def _checked_rows(self, given: Any) -> Tensor:
        """The kernels check no bounds, so a wrong row must not reach them."""
        rows = self._as_indices("rows", given).contiguous()
        if not host.is_readable(rows):  # this raises on the device, so the host need not wait
            self.offsets[1:].index_select(0, rows.view(-1))
        elif rows.numel() and rows.numpy().view(np.uint64).max() >= len(self):
            wrong = int(rows[(rows < 0) | (rows >= len(self))][0])
            raise DataError(f"There is no row {wrong}: the table has {len(self):,}.")
        return rows

    def _key_for(self, rows: Tensor, key: Key | int) -> Key:
        if rows.ndim == 0:
            raise DataError("rows must have a batch axis. For one row, pass [row].")
        if not isinstance(key, Key):
            seed = options.whole_number("key, unless a DataModule made it,", key)
            return Key(derive_key(seed, "draws"), torch.arange(len(rows), device=self.device))
        if key.examples.shape != rows.shape[:1]:
            raise DataError(
                f"The key stands for {key.examples.numel():,} examples, and rows are "
                f"{list(rows.shape)}. Give each example its rows along the first axis. To draw "
                "for some examples only, index the key as you index the rows: key[mask]."
            )
        return key


def _counters(method: str, rows: Tensor, count: int, key: Key) -> Tensor:
    """int64 [*rows.shape, count]: the counter of each draw."""
    count = options.whole_number("count", count, 0)
    limits.check_result(method, (*rows.shape, count), _DRAW_BYTES)
    return key.counters(*rows.shape[1:], count)


def _as_matrices(rows: Tensor, ids: Tensor, shape: tuple[int, ...]) -> list[Tensor]:
    """Reshape both to [n or 1, m or 1], where [n, m] is `shape` with its leading axes joined."""
    if rows.shape == ids.shape or rows.numel() == 1 or ids.numel() == 1:
        return [tensor.reshape(1, -1).contiguous() for tensor in (rows, ids)]
    matrices = []
    for tensor in torch.atleast_1d(rows, ids):
        width = tensor.shape[-1]
        is_one_line = tensor.numel() == width
        whole = tensor if is_one_line else tensor.expand(*shape[:-1], width)
        matrices.append(whole.reshape(-1, width).contiguous())
    return matrices


def _numbers_below(name: str, given: Any, limit: int) -> NDArray[np.int64]:
    wanted = f"{name} must be whole numbers from 0 to {limit - 1:,}"
    try:
        numbers = np.asarray(to_numpy(given) if isinstance(given, Tensor) else given)
    except ValueError as error:
        raise DataError(f"{wanted}, and not lists of them.") from error
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise DataError(
            f"{wanted}, not {numbers.dtype} {list(numbers.shape)}. Other ids can be numbered with "
            "np.unique(..., return_inverse=True)."
        )
    if numbers.size and len(outside := numbers[(numbers < 0) | (numbers >= limit)]):
        raise DataError(f"{wanted}, but one of them is {outside[0]}.")
    return numbers.astype(np.int64)
