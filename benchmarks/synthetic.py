"""Synthetic pairs, written once to a file that every contender maps."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_PAIRS_PER_BLOCK = 1_000_000


@dataclass(frozen=True)
class Pairs:
    """`count` distinct, sorted (row, id) pairs of a `rows` x `ids` matrix, as int32 in `path`."""

    path: Path
    rows: int
    ids: int
    count: int
    is_skewed: bool = True

    @classmethod
    def like_movielens(cls, folder: Path, count: int) -> Self:
        """Shaped like MovieLens 1M and 20M at those sizes, and on the line through them beyond."""
        growth = count / 1e6
        powers = (1.0456, 0.6597) if growth > 1 else (0.5, 0.5)
        users, items = round(6040 * growth ** powers[0]), round(3706 * growth ** powers[1])
        return cls(folder / f"pairs-{count}.npy", users, items, count)

    def write(self) -> None:
        if self.path.exists():
            return
        partial = self.path.with_suffix(".partial")
        pairs = np.lib.format.open_memmap(partial, "w+", np.int32, (self.count, 2))
        start = 0
        for cells in _blocks(self.rows, self.ids, self.count, self.is_skewed):
            part = pairs[start : start + len(cells)]
            part[:, 0], part[:, 1] = np.divmod(cells, self.ids)
            start += len(cells)
        pairs.flush()  # or the disk would be busy with it during someone's turn
        partial.rename(self.path)

    def array(self) -> NDArray[np.int32]:
        """[count, 2]. Writable, as torch wants, though no change reaches the file."""
        return np.asarray(np.load(self.path, mmap_mode="c"))

    def matrix(self) -> Any:
        """A SciPy CSR matrix of ones, which keeps the shape even if the last ids have no pair."""
        from scipy.sparse import csr_matrix  # not every peer's environment has it

        row, column = self.array().T
        return csr_matrix((np.ones(self.count, np.float32), (row, column)), (self.rows, self.ids))

    def columns(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """int64 [count] each."""
        pairs = torch.from_numpy(self.array()).to(device)
        return pairs[:, 0].long(), pairs[:, 1].long()


def _blocks(rows: int, ids: int, count: int, is_skewed: bool) -> Iterator[NDArray[np.int64]]:
    """Sorted cells, for a run of rows at a time, so that 200M take little memory.

    Skewed activity and popularity are log-normal.
    """
    random = np.random.default_rng(0)
    activity = random.lognormal(0, 1, rows)
    popularity = random.lognormal(0, 1.3, ids)
    blocks = -(-count // _PAIRS_PER_BLOCK)

    def drawn(weights: NDArray[np.float64], size: int) -> NDArray[np.int64]:
        if not is_skewed:  # spares a pass over millions of ids for each block
            return random.integers(len(weights), size=size)
        return np.arange(len(weights)).repeat(random.multinomial(size, weights / weights.sum()))

    for block in range(blocks):
        first, stop = rows * block // blocks, rows * (block + 1) // blocks
        wanted = count * (block + 1) // blocks - count * block // blocks
        cells = np.empty(0, np.int64)
        while len(cells) < wanted:
            size = max(wanted - len(cells), wanted // 10) * 5 // 4
            row, column = first + drawn(activity[first:stop], size), drawn(popularity, size)
            cells = np.sort(np.concatenate([cells, row * ids + random.permutation(column)]))
            cells = cells[np.diff(cells, prepend=-1) > 0]
        yield np.delete(cells, random.choice(len(cells), len(cells) - wanted, replace=False))
