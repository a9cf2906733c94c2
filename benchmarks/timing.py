"""Timing for ratios: contenders take turns in one run, so that a noisy machine slows all alike."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch


def median_seconds(
    contenders: Mapping[str, Callable[[], object]], repeats: int = 9
) -> dict[str, float]:
    """Each contender's median time, after one call that warms it up."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + repeats):
        for name, work in contenders.items():
            start = time.perf_counter()
            work()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}
