"""The constants and parameters that make every back end compute bit-identical results.

Changing anything here changes users' epochs and splits. docs/architecture.md has the algorithms.

The kernels share these terms. A *pair* is a row of a ragged table with one of its ids, which is a
*member* of that row. A *slot* is the number of an example before shuffling, and a *position* is
its place in the shuffled epoch. A *draw* picks an id that a row lacks. Its *counter* numbers it
within the epoch, and is hashed with a key to give its random bits.
"""

import hashlib
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor

# SplitMix64 (Steele, Lea and Flood 2014) turns (key, counter) into 64 random bits.
GOLDEN = 0x9E3779B97F4A7C15
MIX_1 = 0xBF58476D1CE4E5B9
MIX_2 = 0x94D049BB133111EB
# MurmurHash3's multipliers drive the Feistel rounds, which stay in 32 bits so that they vectorise.
ROUND_1 = 0x85EBCA6B
ROUND_2 = 0xC2B2AE35

# A draw guesses a random id up to this many times, until it finds one that the row lacks. After
# that it falls back on a binary search. Each guess, and the search, has its own random stream.
GUESSES = 3
STREAMS = GUESSES + 1
COIN_KEY = 0x5555555555555555  # XORed into the key for the alias table's coin in a weighted guess

MAX_SLOTS = 2**60  # so that counter * STREAMS fits in 63 bits
MAX_IDS = 2**31 - 1

Layout = Literal["triples", "grouped", "labelled"]


def derive_key(seed: int, purpose: str, epoch: int = 0) -> int:
    """Derive a 63-bit key that is unrelated to that of any other seed, purpose or epoch."""
    digest = hashlib.blake2b(f"{seed}/{purpose}/{epoch}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


class Permutation(NamedTuple):
    """A bijection of range(size): a Feistel network on a grid of high_radix x 2**low_bits cells.

    The grid is barely larger than `size`, so few values land beyond `size` and have to go through
    the network again (cycle walking).
    """

    size: int
    key: int
    low_bits: int
    high_radix: int
    rounds: int

    @classmethod
    def keyed(cls, size: int, key: int | None) -> Self:
        """Return the permutation that `key` selects, or the identity for None."""
        if not 0 <= size <= MAX_SLOTS:
            raise ValueError(f"Cannot permute {size} slots; the limit is 2**60.")
        low_bits = max(2, size.bit_length() // 2)
        high_radix = max(4, -(-size >> low_bits))
        # A round mixes little on a narrow grid, so small sizes get more of them.
        rounds = 0 if key is None else max(3, -(-24 // low_bits))
        return cls(size, key or 0, low_bits, high_radix, rounds)


class Divisor(NamedTuple):
    """Constants that replace a division by `value` with a multiplication and a shift.

    For n < 2**61, `n // value` is `(8 * n * multiplier >> 64) >> shift`. A 64-bit division takes
    tens of cycles on a CPU, and a subroutine on a GPU (Granlund and Montgomery 1994, "Division by
    invariant integers using multiplication").
    """

    value: int
    multiplier: int
    shift: int

    @classmethod
    def of(cls, value: int) -> Self:
        shift = (value - 1).bit_length()
        return cls(value, -(-(1 << (61 + shift)) // value), shift)


class Draws(NamedTuple):
    """The parameters of an epoch's draws. Draw k of pair p has the counter `p * per_pair + k`."""

    key: int
    per_pair: int
    distinct: bool = False


@dataclass(frozen=True)
class Recipe:
    """Describes how the slots of one epoch become three output columns.

    | layout   | slots per pair | columns                                          |
    |----------|----------------|--------------------------------------------------|
    | triples  | per_pair       | row [n], member [n], drawn id [n]                |
    | grouped  | 1              | row [n], member [n], drawn ids [n, per_pair]     |
    | labelled | 1 + per_pair   | row [n], member or drawn id [n], value or 0 [n]  |

    In the labelled layout, a pair's first slot has its member and value. Its other slots have a
    drawn id and the label 0.

    Attributes:
        order: If given, position p holds slot `order[p]`. Otherwise it holds `permutation(p)`.
        values: float32 [pairs]. Without it, every member's value is 1.
        pairs: int32 [n, 2], to use instead of the table's own pairs. Each has a row of the table
            to draw for, and any number as its member.
    """

    layout: Layout
    permutation: Permutation
    draws: Draws
    order: Tensor | None = None
    values: Tensor | None = None
    pairs: Tensor | None = None

    def given_slots(self, positions: range) -> Tensor | None:
        """Return the slots at `positions` if there is an explicit order, and else None."""
        if self.order is None:
            return None
        return self.order[positions.start : positions.stop : positions.step]

    def empty_columns(self, count: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """Allocate new output for `count` slots, so that a kept batch is never overwritten."""
        shape = (count, self.draws.per_pair) if self.layout == "grouped" else (count,)
        dtype = torch.float32 if self.layout == "labelled" else torch.int64
        return (
            torch.empty(count, dtype=torch.int64, device=device),
            torch.empty(count, dtype=torch.int64, device=device),
            torch.empty(shape, dtype=dtype, device=device),
        )


def slots_per_pair(layout: Layout, per_pair: int) -> int:
    """Return how many examples each pair contributes to an epoch."""
    return {"triples": per_pair, "grouped": 1, "labelled": 1 + per_pair}[layout]
