"""Keeps track of the files that a source consists of, so that nothing is written over them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class SourceFiles:
    """Absolute paths, which stay right if the working directory changes.

    Attributes:
        found: Every file that the source names, or that one of its folders holds.
        read: Those that were opened.
    """

    found: set[Path] = field(default_factory=set)
    read: set[Path] = field(default_factory=set)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Collect the files that any reader finds and opens meanwhile."""
        token = _RECORDING.set(self)
        try:
            yield
        finally:
            _RECORDING.reset(token)


_RECORDING: ContextVar[SourceFiles | None] = ContextVar("source files", default=None)


def recorded() -> SourceFiles:
    """Where readers note their files. Outside of `recording`, the notes are thrown away."""
    return _RECORDING.get() or SourceFiles()
