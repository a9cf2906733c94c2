"""Writes a run's files whole or not at all, and moves an earlier run's out of the way."""

import json
import math
from itertools import count
from pathlib import Path
from typing import Any

from ..io.replacing import replacing


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding, errors="backslashreplace", newline="")


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(_without_nan(content), indent=2, default=str) + "\n")


def set_aside(path: Path) -> None:
    """Rename best.ckpt, if there is one, to the first free one of best-1.ckpt, best-2.ckpt..."""
    if path.exists():
        names = (path.with_stem(f"{path.stem}-{number}") for number in count(1))
        path.rename(next(name for name in names if not name.exists()))


def _without_nan(value: Any) -> Any:
    """Replace NaN and infinity by None, because JSON has neither."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_nan, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
