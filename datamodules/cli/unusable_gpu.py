"""Finds out why torch cannot use a machine's NVIDIA GPU, so that no run ignores it in silence."""

import os
import re
import subprocess
from functools import cache
from typing import Any

import torch

from ..errors import DataError

_DRIVER_REPORT = ("nvidia-smi", "--query", "--id=0", "--display=COMPUTE")
_SECONDS_TO_ANSWER = 10


def usable_accelerator(accelerator: Any) -> Any:
    """The Trainer's `accelerator`, with "cpu" for "auto" if there is a GPU that torch cannot use.

    Lightning counts GPUs without starting CUDA, so it would choose one that then fails to start.
    """
    if accelerator not in ("auto", "gpu", "cuda") or (problem := _problem()) is None:
        return accelerator
    if accelerator != "auto":
        raise DataError(f"trainer.accelerator={accelerator} cannot be used. {problem}")
    return "cpu"


def cpu_notice(accelerator: Any) -> str | None:
    """What to tell a user whose run goes to the CPU for that reason."""
    if accelerator != "auto" or (problem := _problem()) is None:
        return None
    return f"Running on the CPU. {problem} To hide this message, set trainer.accelerator=cpu."


@cache
def _problem() -> str | None:
    """The cause and the remedy. None if the GPU works, is hidden on purpose, or does not exist."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or (newest := _driver_cuda()) is None:
        return None
    built_for = torch.version.cuda
    if built_for is None:
        cause = "is a build without CUDA"
    # A driver runs every release of its own major version of CUDA, and of the earlier ones.
    elif _major(built_for) > _major(newest) and not _cuda_starts():
        cause = f"is built for CUDA {built_for}, which is too new for its driver"
    else:
        return None
    return (
        f"This machine has an NVIDIA GPU, but torch {torch.__version__} {cause}. Install a build "
        f"for CUDA {_major(newest)} from https://pytorch.org/get-started/locally/, or in a clone, "
        "delete .venv and run scripts/setup with that build's name, as in TORCH_BUILD=cu126."
    )


def _driver_cuda() -> str | None:
    """The newest CUDA that the driver runs, such as "12.4", or None if no GPU answers."""
    try:
        report = subprocess.check_output(
            _DRIVER_REPORT, stderr=subprocess.DEVNULL, text=True, timeout=_SECONDS_TO_ANSWER
        )
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(r"^CUDA (?:\w+ )?Version\s*:\s*(\d+\.\d+)", report, re.MULTILINE)
    return found[1] if found else None


def _major(version: str) -> int:
    return int(version.partition(".")[0])


def _cuda_starts() -> bool:
    """NVIDIA's compatibility package lets some old drivers run a newer CUDA."""
    try:
        torch.cuda.init()
    except RuntimeError:
        return False
    return True
