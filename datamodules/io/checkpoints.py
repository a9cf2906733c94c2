"""Opens a checkpoint file without running any code that it may hold."""

import os
import pickle
from typing import Any

import torch

from ..errors import DataError
from .parts import existing_path

_UNREADABLE = (OSError, EOFError, KeyError, IndexError, RuntimeError, pickle.UnpicklingError)


def read_checkpoint(path: str | os.PathLike[str], option: str) -> dict[str, Any]:
    """The checkpoint at `path`, memory-mapped. Error messages call the argument `option`."""
    file = existing_path(path).absolute()
    if file.is_dir():
        found = sorted([*file.glob("*.ckpt"), *file.glob("checkpoints/*.ckpt")])
        choices = f" Choose from: {', '.join(map(str, found))}." if found else ""
        raise DataError(f"{path} is a folder, and {option} must name a file.{choices}")
    try:
        checkpoint = torch.load(file, map_location="cpu", weights_only=True, mmap=True)
    except _UNREADABLE as error:
        raise DataError(f"{path} is not a checkpoint, or is damaged.") from error
    if not isinstance(checkpoint, dict) or "state_dict" not in checkpoint:
        raise DataError(f"{path} is not a Lightning checkpoint.")
    return checkpoint
