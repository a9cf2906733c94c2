"""Writes files so that they appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import DataError


@contextmanager
def renamed_when_whole(partial: Path, path: Path) -> Iterator[Path]:
    """Yields `partial` to write to. It then becomes `path` in one step, or is removed on an error.

    Nobody else may be using `partial`, so its name must be this process's own, or under a lock.
    """
    partial.unlink(missing_ok=True)  # a killed run may have left it behind
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """The same for a user's output: it makes the folder, needs no lock, and raises DataError."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with renamed_when_whole(partial_path(path), path) as partial:
            yield partial
    except OSError as error:
        raise DataError(unwritable(path, error)) from error


def partial_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}")


def unwritable(path: Path, error: OSError) -> str:
    return f"{path} cannot be written: {error.strerror or error}."
