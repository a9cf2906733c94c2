"""What a run is made of: its settings, the cases, and their contenders."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from timing import Turns

SEQUENCE_BATCH, SEQUENCE_LENGTH = 128, 50
SEED_BATCH = 1024
OURS = "freshbatch"
NEGATIVES, BATCH_SIZE = 4, 4096
DIM, TOP_K = 64, 20  # of the vectors and lists in ranking
ALS_L2, ALS_ALPHA, ALS_ITERATIONS, ALS_STEPS = 50.0, 10.0, 15, 3
LARGE = 5_000_000  # pairs, from which the slower baselines take minutes


@dataclass(frozen=True)
class Settings:
    device: str
    threads: int
    sizes: Sequence[int]
    scratch: Path
    peers: Path
    quick: bool = False
    full: bool = False
    data: Path | None = None
    graphs: str | None = None

    def unless_full(self, is_slow: bool) -> str | None:
        """Why a slow row is left out, if it is."""
        return "slow; pass --full" if is_slow and not self.full else None


@dataclass(frozen=True)
class Contender:
    """One row of the table.

    Attributes:
        work: Runs in a process of its own, so it must pickle.
        peer: The environment that it runs in, if not this one.
        anywhere: A module that lets it run here, should the peer's environment be missing.
        left_out: Why it is not run.
        variables: For its environment.
        may_fork: Whether it may inherit the directing process's imports.
    """

    name: str
    work: Callable[[Turns], None]
    peer: str | None = None
    anywhere: str | None = None
    left_out: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    may_fork: bool = True


@dataclass(frozen=True)
class Case:
    """Contenders that take turns at the same work on the same data.

    Attributes:
        key: What targets and the JSON call it.
        prepare: Writes the data, untimed.
        compares: Whether the rows are given as ratios to the first.
        rounds: A fixed number of them. 1 is for what cannot be repeated, so --rounds leaves it.
    """

    key: str
    title: str
    contenders: Sequence[Contender]
    prepare: Callable[[], object] | None = None
    compares: bool = True
    rounds: int | None = None
    left_out: str | None = None


def short(count: int) -> str:
    """20_000_000 as "20M"."""
    for unit, letter in ((10**6, "M"), (10**3, "k")):
        if count % unit == 0:
            return f"{count // unit}{letter}"
    return str(count)
