"""A digest of source code, for caches that must notice when the code behind them changes."""

import hashlib
from pathlib import Path


def code_digest(folder: Path) -> str:
    """Hash every Python file below `folder`, so that a new or moved file needs no entry here."""
    paths = sorted(path for path in folder.rglob("*.py") if path.is_file())
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
