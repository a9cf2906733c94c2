"""A process's memory on a device, above what it had at the start."""

import ctypes
import gc
import os
import re
from contextlib import suppress
from pathlib import Path

import torch


class Memory:
    """On CUDA, what torch has allocated. On the host, private resident memory, as Linux tells it.

    Mapped files count if they are freshbatch's prepared data. Libraries and the source do not.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._is_cuda = device, device.type == "cuda"
        self._start: int | None = 0
        self._start = self.held()
        self.reset_peak()

    def held(self) -> int | None:
        """After giving back all that has been freed."""
        gc.collect()
        if self._is_cuda:
            torch.cuda.empty_cache()
            return self._growth(torch.cuda.memory_allocated(self._device))
        with suppress(AttributeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)
        private = _status().get("RssAnon")
        return None if private is None else self._growth(private + _mapped_from_cache())

    def reset_peak(self) -> None:
        self._knows_peak = True
        if self._is_cuda:
            torch.cuda.reset_peak_memory_stats(self._device)
            return
        try:
            Path("/proc/self/clear_refs").write_text("5")
        except OSError:
            self._knows_peak = False

    def peak(self) -> int | None:
        if self._is_cuda:
            return self._growth(torch.cuda.max_memory_allocated(self._device))
        status = _status()
        if not self._knows_peak or not {"VmHWM", "RssFile"} <= status.keys():
            return None
        return self._growth(status["VmHWM"] - status["RssFile"] + _mapped_from_cache())

    def _growth(self, size: int | None) -> int | None:
        return None if size is None or self._start is None else max(0, size - self._start)


def _status() -> dict[str, int]:
    path = Path("/proc/self/status")
    text = path.read_text() if path.exists() else ""
    return {name: 1024 * int(size) for name, size in re.findall(r"(\w+):\s*(\d+) kB", text)}


def _mapped_from_cache() -> int:
    folder = os.environ.get("FRESHBATCH_CACHE")
    if not folder or folder not in Path("/proc/self/maps").read_text():
        return 0
    pattern = rf"{re.escape(folder)}/.*?\nRss:\s*(\d+) kB"
    return 1024 * sum(map(int, re.findall(pattern, Path("/proc/self/smaps").read_text(), re.S)))
