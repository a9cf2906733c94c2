"""Caches prepared data on disk, under a key made of the files' content, the settings and the code.

A DataModule lists its files again in every run, and passes them to `Cache.fetch` with the function
that reads them. So adding a file to a source folder, or removing one, changes the key by itself.
"""

import hashlib
import json
import logging
import re
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
import scipy

from .. import limits
from ..errors import DataError
from ..ops.code_digest import code_digest
from . import sharing
from .archives import File, Holder, reporting_damage
from .cache_entry import Entry
from .cache_store import Slot, most_bytes

log = logging.getLogger("freshbatch")

_Value = TypeVar("_Value")
# A source below this size is read about as fast as a cache entry, so it is not cached.
_SMALLEST_BYTES = 1 << 16
_ALIAS = re.compile("\0name ([0-9]+)\0")


def key_of(*parts: Any) -> str:
    """Hash values that JSON can represent."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


# Keying by the code itself means that nobody has to remember to raise a version number. The digest
# is taken on import, because an upgrade may replace the files during a run.
_CODE = key_of(
    code_digest(Path(__file__).parents[1]), np.__version__, pa.__version__, scipy.__version__
)


@dataclass(frozen=True)
class Inputs:
    """The inputs of one step of preparation.

    Attributes:
        parts: Each `File` that the step reads, by its role. Any other object turns the cache off.
        origin: What messages call the source.
        notes: The list that the step adds its notes to. A cache hit adds the same lines.
    """

    parts: dict[str, Any] = field(default_factory=dict)
    origin: str = ""
    notes: list[str] = field(default_factory=list)


class Cache:
    """Runs the steps that prepare one source, and if `enabled` keeps their results on disk.

    In a sweep it also keeps the latest results in memory.
    A step may use the results of earlier steps that read files, because its key includes theirs.
    """

    def __init__(self, enabled: bool) -> None:
        self._enabled, self._has_keys = enabled, True
        self._earlier, self._bytes_read = _CODE, 0

    @classmethod
    def off(cls) -> Self:
        """Only runs the steps. It is for those that depend on something that no key covers."""
        cache = cls(False)
        cache._has_keys = False
        return cache

    def fetch(
        self, step: str, settings: Any, build: Callable[[Inputs], _Value], inputs: Inputs
    ) -> _Value:
        """Return `build(inputs)`, from the cache if possible. Cached arrays are memory-mapped.

        Args:
            settings: Everything else that the result depends on. Its `repr` goes into the key, so
                that must show every value in full.
            build: Prepares the data. It must return a value that an `Entry` can hold.
        """
        self._has_keys &= all(isinstance(part, File) for part in inputs.parts.values())
        if not (self._has_keys and (self._enabled or sharing.is_enabled())):
            return build(inputs)
        before = _Snapshot(inputs.parts)
        key = key_of(self._earlier, step, repr(settings), before.contents())
        if inputs.parts:
            self._earlier, self._bytes_read = key, self._bytes_read + sum(before.sizes)
        first_note = len(inputs.notes)

        def with_notes() -> tuple[_Value, list[str]]:
            return self._stored(step, key, before, build, inputs), inputs.notes[first_note:]

        origins = inputs.origin, [file.origin for file in inputs.parts.values()]
        value, notes = sharing.reused(step, None, (key, origins, before.allowances()), with_notes)
        inputs.notes[first_note:] = notes
        return value

    def _stored(
        self,
        step: str,
        key: str,
        before: "_Snapshot",
        build: Callable[[Inputs], _Value],
        inputs: Inputs,
    ) -> _Value:
        if not self._enabled or self._bytes_read < _SMALLEST_BYTES:
            value = build(inputs)
            self._check_unchanged(before)
            return value

        # Entries hold placeholders instead of paths. A copy of the files can then share an entry,
        # and still show its own paths in notes and errors.
        names = [inputs.origin, *(file.origin for file in inputs.parts.values())]

        def named(text: str) -> str:
            return _ALIAS.sub(lambda alias: names[int(alias[1])], text) if "\0" in text else text

        try:
            entry = self._entry(Slot(step, key), key, before, lambda: _with_aliases(build, inputs))
        except DataError as error:
            error.args = (named(str(error)),)
            raise
        value, notes = entry.value(named)
        inputs.notes.extend(notes)
        return value

    def _entry(self, slot: Slot, key: str, before: "_Snapshot", build: Callable[[], Any]) -> Entry:
        allowed = before.allowances()

        def is_within_limits(entry: Entry) -> bool:
            return all(a <= b for a, b in zip(entry.facts["passed"], allowed, strict=True))

        if (entry := slot.read()) and is_within_limits(entry):
            return entry
        most_bytes()  # raises for an invalid FRESHBATCH_CACHE_GB before the work, not after it
        with slot.locked() as is_held:
            if (entry := slot.read()) and is_within_limits(entry):
                return entry
            if entry is None and is_held and slot.path.exists():
                log.warning("%s is damaged, and is being rebuilt.", slot.path)
            # An entry records the lowest limits that its files are known to satisfy. Only reading
            # the files again shows whether they satisfy a lower one.
            passed = list(map(min, allowed, entry.facts["passed"])) if entry else allowed
            entry = Entry.of(build(), {"key": key, "passed": passed})
            self._check_unchanged(before)
            if not (is_held and self._enabled):
                return entry
            slot.write(entry)
        return slot.read() or entry

    def _check_unchanged(self, before: "_Snapshot") -> None:
        """Stop caching if a file changed while it was being read.

        The key then describes neither this step's result nor any later one that depends on it.
        """
        if changed := before.changed():
            log.warning("%s changed while it was being read, and is not cached.", changed)
            self._enabled = self._has_keys = False


def _with_aliases(build: Callable[[Inputs], Any], inputs: Inputs) -> tuple[Any, list[str]]:
    """Run `build` with a numbered placeholder for each path. Return its result and new notes."""
    numbered = enumerate(inputs.parts.items(), 1)
    parts = {role: replace(file, origin=f"\0name {at}\0") for at, (role, file) in numbered}
    aliased = Inputs(parts, "\0name 0\0", [*inputs.notes])
    return build(aliased), aliased.notes[len(inputs.notes) :]


def _place(file: File) -> Any:
    """Return what decides how a file is read, apart from its bytes: its member name or suffix."""
    if isinstance(file.member, tarfile.TarInfo):  # the archive may have changed since its listing
        return str(file.name), file.member.offset_data, file.member.size
    return str(file.name) if file.member else file.name.suffix.lower()


class _Snapshot:
    """Hashes of some files' whole content. Sizes and dates cannot prove a file unchanged."""

    def __init__(self, files: dict[str, File]) -> None:
        self._files = files
        self._origins = {file.holder: file.origin for file in files.values()}
        self._states = {holder: self._state(holder) for holder in self._origins}
        self.sizes = [size for _, size, _ in self._states.values()]

    def contents(self) -> list[Any]:
        return [
            (role, self._states[file.holder][0], _place(file)) for role, file in self._files.items()
        ]

    def allowances(self) -> list[int]:
        """Return the limits on line length and unpacked size for each file, in one flat list."""
        active = limits.active()
        sizes = (self._states[file.holder][1] for file in self._files.values())
        return [n for size in sizes for n in (active.max_line_bytes, active.most_unpacked(size))]

    def changed(self) -> str | None:
        for holder, state in self._states.items():
            try:
                if self._state(holder) != state:
                    return self._origins[holder]
            except DataError:
                return self._origins[holder]
        return None

    def _state(self, holder: Holder) -> tuple[str, int, Any]:
        """Return the hash, the size, and the inode with its timestamps.

        The timestamps reveal a change that was undone before the file was hashed again.
        """
        with reporting_damage(self._origins[holder]), holder.open() as stream:
            stat = holder.place.stat() if isinstance(holder.place, Path) else None
            stamp = stat and (stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns)
            return hashlib.file_digest(stream, "sha256").hexdigest(), stream.tell(), stamp
