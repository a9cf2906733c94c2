"""Runs serial kernels that release the GIL on as many threads as torch uses.

Numba's own `parallel=True` uses GNU OpenMP, which makes the host project's forked DataLoader
workers die, and changes torch's thread count.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import torch

# For less work than this, waking a thread costs more time than the thread saves.
_MIN_WORK = 1 << 14


@lru_cache(maxsize=1)
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="freshbatch")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits no threads


def run_in_parts(task: Callable[[slice], None], count: int, work_per_item: int = 1) -> None:
    """Call `task` on slices that together cover range(count), and wait for all of them."""
    threads = torch.get_num_threads()
    parts = max(1, min(threads, count, count * work_per_item // _MIN_WORK))
    own, *others = _slices(count, parts)
    futures = [_pool(threads).submit(task, part) for part in others]
    task(own)
    for future, part in zip(futures, others, strict=True):
        if future.cancel():  # on a busy machine its thread may not have started, so do it here
            task(part)
        else:
            future.result()


def run_torch_in_parts(task: Callable[[slice], None], count: int) -> None:
    """Like `run_in_parts`, for a task that alternates between torch and kernels.

    Each part runs torch on its own thread only. Otherwise torch's threads would leave their results
    in the caches of other cores, and would busy-wait on the cores that the kernels need.
    """
    threads = torch.get_num_threads()
    if (parts := min(threads, count)) <= 1:
        task(slice(0, count))
        return
    is_inference, were_changed = torch.is_inference_mode_enabled(), []

    def run_alone(part: slice) -> None:
        if torch.get_num_threads() > 1:
            were_changed.append(part)
            torch.set_num_threads(1)  # this thread keeps the setting
        with torch.inference_mode(is_inference):
            task(part)

    futures = [_pool(threads).submit(run_alone, part) for part in _slices(count, parts)]
    try:
        for future in futures:
            future.result()
    finally:
        if were_changed:  # the latest setting is also the default of threads that start later
            torch.set_num_threads(threads)


def _slices(count: int, parts: int) -> list[slice]:
    return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]
