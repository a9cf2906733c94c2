"""The hardware of a run."""

import os
import platform
import re
from pathlib import Path

import torch
from timing import Turns

from freshbatch import ops


def describe(turns: Turns) -> None:
    """In a contender's process, as it starts CUDA."""
    path = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", path.read_text()) if path.exists() else []
    backend = getattr(ops.get_backend("auto", turns.device), "__name__", "")
    turns.result.facts = {
        "cpu": models[0] if models else platform.machine(),
        "cores": os.cpu_count() or 1,
        "memory_gb": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9),
        "system": f"{platform.system()} {platform.machine()}",
        "backend": backend.rpartition(".")[2].removesuffix("_backend"),
    }
    if turns.device.type == "cuda":
        card = torch.cuda.get_device_properties(turns.device)
        turns.result.facts |= {
            "gpu": card.name,
            "gpu_memory_gb": round(card.total_memory / 1e9),
            "cuda": str(torch.version.cuda),
        }
