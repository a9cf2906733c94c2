"""The form in which the back ends read a ragged table: for each row, a sorted set of ids."""

import contextlib
import mmap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .movable import Movable
from .offsets import Counts, offsets_of
from .pad import flatten_rows
from .spec import MAX_IDS
from .weights import Weights

_BITS_PER_PAIR = 32  # At most 3% of the guesses then need a search that finds nothing.
_BITMAP_BLOCK = 1 << 16
_MOST_PACKED = 1 << 22  # More pairs would not fit a CPU's cache even when packed.
_HUGE_PAGE = 1 << 21


# Batches hold these tables, and Lightning refuses a frozen dataclass when it casts a batch.
@dataclass(eq=False, repr=False)
class RowSets(Movable):
    """Rows of distinct ids out of range(num_ids).

    Attributes:
        pairs: int32 [n, 2], the sorted (row, id). They are interleaved, so that a gather costs
            one cache miss.
        offsets: int64 [rows + 1]; row r is `pairs[offsets[r]:offsets[r + 1]]`.
        bitmap: uint8, a power of two long. Pair (r, i) sets bit `(r * window + i % window) % bits`,
            so a clear bit proves that the row lacks the id. It saves searches and alters no result.
        window: `num_ids`, or for short rows a smaller power of two, so that all the guesses for a
            row look at one cache line.
        search_steps: The number of steps that a binary search of the longest row takes.
        weights: If set, draws follow these weights and cannot be distinct. Else they are uniform.
        id_ranges: int32 [rows, 2]. If set, each row draws only from a range of its own, given as
            the first id and the number of ids. The row's members must lie within that range.
            Such a table has no weights.
    """

    pairs: Tensor
    offsets: Tensor
    bitmap: Tensor
    window: int
    num_ids: int
    search_steps: int
    weights: Weights | None = None
    id_ranges: Tensor | None = None

    @classmethod
    def from_sorted(
        cls,
        pairs: NDArray[np.int32],
        shape: tuple[int, int],
        indexed: bool = True,
        bits_per_pair: int = _BITS_PER_PAIR,
    ) -> Self:
        """Wrap sorted, distinct pairs without a copy. `indexed` builds a bitmap for fast draws."""
        num_rows, num_ids = shape
        lengths = np.bincount(pairs[:, 0], minlength=num_rows)
        bits, window = _power_of_two(bits_per_pair * len(pairs) if indexed else 1), num_ids
        if num_rows * num_ids > bits:
            # This is the mean length of the row that a random pair is in.
            usual_length = int(np.square(lengths).sum()) // max(1, len(pairs))
            window = min(num_ids, _power_of_two(_BITS_PER_PAIR * usual_length))
        table = cls(
            torch.from_numpy(np.ascontiguousarray(pairs)),  # kernels assume the strides
            torch.from_numpy(offsets_of(lengths)),
            torch.from_numpy(_zero_bytes(min(bits, _power_of_two(num_rows * window)) // 8)),
            window,
            num_ids,
            int(lengths.max(initial=0)).bit_length(),
        )
        table._set_bits()
        return table

    @classmethod
    def of_device_pairs(cls, pairs: Tensor, offsets: Tensor, num_ids: int, longest: int) -> Self:
        """Wrap sorted, distinct int32 `pairs` [n, 2] on any device, without waiting for it.

        No row may have more than `longest` ids. The bitmap is full, so that every look-up searches.
        """
        bitmap = torch.full((1,), 255, dtype=torch.uint8, device=pairs.device)
        window = (
            1 if num_ids > 1 else 2
        )  # a window of `num_ids` could make the bitmap pass as exact
        return cls(pairs, offsets, bitmap, window, num_ids, longest.bit_length())

    @classmethod
    def of_single_ids(cls, ids: Tensor, num_ids: int) -> Self:
        """A table whose row r holds just `ids[r]`."""
        offsets = torch.arange(len(ids) + 1, device=ids.device)
        return cls.of_device_pairs(torch.stack([offsets[:-1], ids], 1).int(), offsets, num_ids, 1)

    @classmethod
    def union_of(
        cls, parts: Sequence[tuple["RowSets", Counts]], rows: Tensor, num_ids: int
    ) -> Self:
        """The table whose row i holds what `rows[i]` holds in any of some disjoint tables.

        Each of `parts` is a table and the host's copy of those rows' lengths in it, so that nothing
        has to wait for the device.
        """
        cells, lengths = [rows.new_empty(0)], np.zeros(len(rows), np.int64)
        for table, counts in parts:
            owner, entry = flatten_rows(table.offsets, rows, int(counts.sum()))
            cells.append(owner << 32 | table.pairs[entry, 1])
            lengths += counts
        merged = torch.cat(cells).sort().values if len(parts) > 1 else cells[-1]
        pairs = torch.stack([merged >> 32, merged & MAX_IDS], 1).int()
        offsets = torch.searchsorted(merged, torch.arange(len(rows) + 1, device=rows.device) << 32)
        return cls.of_device_pairs(pairs, offsets, num_ids, int(lengths.max(initial=0)))

    def _set_bits(self) -> None:
        pairs, bitmap = self.pairs.numpy(), self.bitmap.numpy()
        for start in range(0, len(pairs), _BITMAP_BLOCK):
            rows, ids = pairs[start : start + _BITMAP_BLOCK].T
            bit = (rows * np.int64(self.window) + (ids & self.id_mask)) & (8 * len(bitmap) - 1)
            np.bitwise_or.at(bitmap, bit >> 3, np.uint8(1) << (bit.astype(np.uint8) & 7))

    @property
    def device(self) -> torch.device:
        return self.pairs.device

    @property
    def bitmap_is_exact(self) -> bool:
        """Whether no two cells share a bit, so that a set bit proves membership too."""
        cells = (len(self.offsets) - 1) * self.num_ids
        return self.window == self.num_ids and cells <= 8 * len(self.bitmap)

    @property
    def id_mask(self) -> int:
        """`id & id_mask` is `id % window`."""
        return MAX_IDS if self.window == self.num_ids else self.window - 1

    @cached_property
    def packed_pairs(self) -> tuple[NDArray[np.uint32], int] | None:
        """The pairs as `row << bits | id`, and `bits`, if they fit. They need half the cache."""
        bits = (self.num_ids - 1).bit_length()
        if len(self.pairs) > _MOST_PACKED or (len(self.offsets) - 1) << bits >= 1 << 32:
            return None
        rows, ids = self.pairs.numpy().view(np.uint32).T
        packed = _zero_bytes(4 * len(rows)).view(np.uint32)
        return np.bitwise_or(rows << bits, ids, out=packed), bits

    def id_range(self, rows: Tensor) -> tuple[Tensor | int, Tensor | int]:
        """The first id that each of `rows` draws from, and the number of such ids."""
        if self.id_ranges is None:
            return 0, self.num_ids
        first, size = self.id_ranges[rows].long().unbind(-1)
        return first, size

    def num_absent(self, rows: Tensor) -> Tensor:
        """How many ids each of `rows` can draw."""
        return self.id_range(rows)[1] - (self.offsets[rows + 1] - self.offsets[rows])

    def weighted(self, weights: NDArray[np.float64]) -> Self:
        """The same rows with `weights` [num_ids] on the ids."""
        members = self.pairs[:, 1].cpu().numpy()
        return replace(self, weights=Weights.of(weights, members).to(self.device))

    def flatten(
        self, rows: Tensor, total: int, values: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """List the `total` pairs of `rows` [B], row after row.

        Returns:
            For each pair: its row's position in `rows`, its int64 id, and its entry of `values`,
            which is 1 if there are no values.
        """
        owner, entry = flatten_rows(self.offsets, rows, total)
        ids = self.pairs[entry, 1].long()
        value = torch.ones_like(ids, dtype=torch.float32) if values is None else values[entry]
        return owner, ids, value

    def mark(self, mask: Tensor, rows: Tensor, total: int) -> None:
        """Set the `total` cells of `mask` [B, num_ids] at which `rows` [B] hold the id."""
        owner, entry = flatten_rows(self.offsets, rows, total)
        mask.view(-1).index_fill_(0, owner * self.num_ids + self.pairs[entry, 1], True)


def sorted_distinct(keys: NDArray[Any]) -> NDArray[Any]:
    """Compute `np.unique` by sorting. Its hash table is many times slower on millions of keys."""
    keys = np.sort(keys)
    is_new = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_new[1:])
    return keys if is_new.all() else keys[is_new]


def distinct_pairs(rows: Counts, ids: Counts) -> NDArray[np.int32]:
    """Sort the pairs (row, id) and drop the repeats, which gives what `from_sorted` takes."""
    cells = sorted_distinct(rows << 32 | ids)
    return np.stack([cells >> 32, cells & MAX_IDS], axis=1).astype(np.int32)


def _zero_bytes(size: int) -> NDArray[np.uint8]:
    """Allocate zeros in huge pages, if any. NumPy may reuse small pages, which miss the TLB."""
    if size < _HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return np.zeros(size, np.uint8)
    memory = mmap.mmap(-1, size + 2 * _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # Linux can be built without huge pages.
        memory.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(memory, np.uint8)
    return whole[-whole.ctypes.data % _HUGE_PAGE :][:size]


def _power_of_two(least: int) -> int:
    """The smallest power of two that is at least `least`, and at least a byte's 8 bits."""
    return 1 << max(3, (least - 1).bit_length())
