"""How any loader's epoch is measured: a first pass that is checked, and then the rounds."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from leaks import Negatives, count_leaks
from synthetic import Pairs
from timing import Turns

_WARM_TWICE_BELOW_SECONDS = 2


def time_epochs(
    turns: Turns,
    epoch: Callable[[], Iterable[Any]],
    check: tuple[Negatives, Pairs] | None = None,
    scale: float = 1.0,
) -> None:
    """Every batch of `epoch()` is handed out in each round.

    Args:
        check: Where a batch has its negatives, and the pairs that they must not be.
        scale: The whole epoch's size over that of the part which `epoch()` gives.
    """
    result, start = turns.result, turns.now()
    result.scale = scale

    def first_pass() -> Iterator[Any]:
        for result.batches, batch in enumerate(epoch(), 1):
            if result.batches == 1:
                result.first_batch_seconds = turns.now() - start
            yield batch

    batches = first_pass()
    first = [next(batches)]  # before the check builds its tables

    def resumed() -> Iterator[Any]:
        yield first.pop()
        yield from batches

    if check:
        result.negatives, result.leaked = count_leaks(resumed(), *check, turns.device)
    else:
        deque(resumed(), 0)
    is_short = turns.now() - start < _WARM_TWICE_BELOW_SECONDS
    result.held_bytes = turns.memory.held()
    if is_short or turns.device.type != "cpu":  # telling the memory has emptied the allocator
        deque(epoch(), 0)
    turns.repeat(lambda: deque(epoch(), 0))
