"""The one clock. A contender waits for its turn, so that a noisy machine slows all alike."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Literal

import torch
from memory import Memory

Status = Literal["ok", "missing", "not run", "failed"]


@dataclass
class Result:
    """What a contender measured. None is "does not apply", or "cannot be told here".

    Attributes:
        seconds: Each round's wall time, multiplied by `scale`.
        scale: Above 1 where only a part of the epoch is timed.
        held_bytes: What stays allocated between epochs, on the device.
        facts: Further figures for the table, by their label.
    """

    status: Status = "ok"
    reason: str | None = None
    seconds: list[float] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)
    scale: float = 1.0
    setup_seconds: float | None = None
    first_batch_seconds: float | None = None
    setup_peak_bytes: int | None = None
    held_bytes: int | None = None
    peak_bytes: int | None = None
    batches: int | None = None
    negatives: int | None = None
    leaked: int | None = None
    facts: dict[str, float | str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)


class Dismissed(BaseException):
    """There are no more rounds. Not an Exception, so that it passes through a Trainer."""


class Turns:
    """A contender's side of the rounds. It runs nothing while another one is being timed."""

    def __init__(self, connection: Connection, device: str, result: Result) -> None:
        self.device, self.result = torch.device(device), result
        self._connection = connection
        self.memory = Memory(self.device)
        self._started = 0.0, 0.0

    def now(self) -> float:
        """The time, once the device has finished all that it was given."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter()

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """Times what happens once. Memory is counted from here, so import before."""
        self.memory = Memory(self.device)
        start = self.now()
        yield
        self.result.setup_seconds = self.now() - start
        self.result.setup_peak_bytes = self.memory.peak()

    def begin(self) -> None:
        """Hand in the result so far, wait for the next round, and start the clock."""
        self._connection.send((self.result, False))
        if not self._connection.recv():
            raise Dismissed
        self.memory.reset_peak()
        self._started = _cpu_seconds(), self.now()

    def end(self) -> None:
        result, (cpu, wall) = self.result, self._started
        result.seconds.append((self.now() - wall) * result.scale)
        result.cpu_seconds.append((_cpu_seconds() - cpu) * result.scale)
        if (peak := self.memory.peak()) is not None:
            result.peak_bytes = max(peak, result.peak_bytes or 0)

    @contextmanager
    def lap(self) -> Iterator[None]:
        """One round. A contender that then returns gets a new process for the next."""
        self.begin()
        yield
        self.end()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave a part of a round out of its time."""
        before = _cpu_seconds(), self.now()
        yield
        cpu, wall = self._started
        self._started = cpu + _cpu_seconds() - before[0], wall + self.now() - before[1]

    def repeat(self, work: Callable[[], object]) -> None:
        """Do `work` in every round."""
        while True:
            with self.lap():
                work()


def fastest(turns: Turns, ways: Sequence[Callable[[], object]]) -> Callable[[], object]:
    """The quickest of several ways to do the same work, after one untimed run of the first."""

    def seconds(way: Callable[[], object]) -> float:
        start = turns.now()
        way()
        return turns.now() - start

    ways[0]()
    return min(ways, key=seconds) if len(ways) > 1 else ways[0]


def _cpu_seconds() -> float:
    """Of all threads, and of the child processes that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
