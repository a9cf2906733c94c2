"""The folder of cache entries: locks, writes that are whole or absent, and a bound on its size."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import DataError
from .cache_entry import Entry
from .download import cache_folder
from .replacing import renamed_when_whole

log = logging.getLogger("freshbatch")

CACHE_FORMAT = 2

_DEFAULT_GB = "20"
_ENTRY_FILES = ("prepared-*/*.entry", "prepared-1/*.npz")


class Slot:
    """The place of the entry with the hexadecimal `key`."""

    def __init__(self, step: str, key: str) -> None:
        self._key, folder = key, cache_folder() / f"prepared-{CACHE_FORMAT}"
        self.path = folder / f"{step}-{key}.entry"
        # Keys share 256 locks, as a lock file can never be removed safely.
        self._lock = folder / f"{key[:2]}.lock"

    def read(self) -> Entry | None:
        """None if it is absent or damaged. Needs no lock, so the folder may be read-only."""
        with suppress(OSError, ValueError):
            entry = Entry.read(self.path)
            if entry.facts["key"] == self._key:
                with suppress(OSError):
                    os.utime(self.path)  # eviction goes by this
                return entry
        return None

    @contextmanager
    def locked(self) -> Iterator[bool]:
        """Yields whether the lock is held. The system frees that of a killed process."""
        import filelock

        with ExitStack() as stack:
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(self._lock))
                is_held = True
            except (OSError, NotImplementedError) as error:  # a file system without locks
                self._warn(error)
                is_held = False
            yield is_held

    def write(self, entry: Entry) -> None:
        """Call this while holding the lock. A failure costs only a warning."""
        try:
            with renamed_when_whole(self._lock.with_suffix(".partial"), self.path) as partial:
                _remove_abandoned(self.path.parent)
                _make_room(sum(array.nbytes for array in entry.arrays))
                entry.write(partial)
        except OSError as error:
            self._warn(error)

    def _warn(self, error: Exception) -> None:
        log.warning(
            "Cannot write to %s (%s), so the work will be done again next time. "
            "Set FRESHBATCH_CACHE to a folder with room, or cache=False.",
            self.path.parent,
            getattr(error, "strerror", None) or error,
        )


def _remove_abandoned(folder: Path) -> None:
    """A partial file whose lock is free was left by a killed run."""
    import filelock

    for partial in folder.glob("*.partial"):
        with suppress(OSError), filelock.FileLock(partial.with_suffix(".lock"), timeout=0):
            partial.unlink()


def _make_room(size: int) -> None:
    """Remove the entries that were used longest ago. A process that has one mapped keeps it."""
    entries = []
    for path in (path for files in _ENTRY_FILES for path in cache_folder().glob(files)):
        with suppress(OSError):  # another run may be removing it
            entries.append(((stat := path.stat()).st_mtime_ns, stat.st_size, path))
    room = most_bytes() - size
    for _, own_size, path in sorted(entries, reverse=True):
        if (room := room - own_size) < 0:
            with suppress(OSError):
                path.unlink()


def most_bytes() -> float:
    given = os.environ.get("FRESHBATCH_CACHE_GB") or _DEFAULT_GB
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise DataError(f"FRESHBATCH_CACHE_GB must be a number from 0, such as 50, not {given!r}.")
