"""Prepared data, kept on disk under a key made of the files' content, the settings and the code.

A DataModule finds its files anew in every run, and hands them to `Cache.fetch` with the function
that reads them. So a file that appears in a folder, or goes, changes the key by itself.
"""

import hashlib
import json
import logging
import re
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import scipy

from .. import limits
from ..errors import DataError
from ..ops.code_digest import code_digest
from .archives import File, Holder, reporting_damage
from .cache_entry import Entry
from .cache_store import Slot, most_bytes

log = logging.getLogger("freshbatch")

_Value = TypeVar("_Value")
# A source below this size is read about as fast as an entry is.
_SMALLEST_BYTES = 1 << 16
_ALIAS = re.compile("\0name ([0-9]+)\0")


def key_of(*parts: Any) -> str:
    """A digest of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


# No version number to forget. Taken on import, as an upgrade may replace the files during a run.
_CODE = key_of(
    code_digest(Path(__file__).parents[1]), np.__version__, pa.__version__, scipy.__version__
)


@dataclass(frozen=True)
class Inputs:
    """What one step of preparation works on.

    Attributes:
        parts: By role, each `File` that the step reads. Any other object turns the cache off.
        origin: The source in words.
        notes: Where the step reports. A hit adds the same lines.
    """

    parts: dict[str, Any] = field(default_factory=dict)
    origin: str = ""
    notes: list[str] = field(default_factory=list)


class Cache:
    """The steps that prepare one source. With `enabled` false it touches no file.

    A step may use the results of the earlier steps that read files: its key covers theirs.
    """

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._earlier, self._bytes_read = _CODE, 0

    def fetch(
        self, step: str, settings: Any, build: Callable[[Inputs], _Value], inputs: Inputs
    ) -> _Value:
        """What `build(inputs)` returns, from the cache if it can be. Its arrays are then mapped.

        Args:
            settings: All else that the result depends on, as values with a faithful `repr`.
            build: Returns what an `Entry` can hold.
        """
        self._enabled &= all(isinstance(part, File) for part in inputs.parts.values())
        if not self._enabled:
            return build(inputs)
        before = _Snapshot(inputs.parts)
        key = key_of(self._earlier, step, repr(settings), before.contents())
        if inputs.parts:
            self._earlier, self._bytes_read = key, self._bytes_read + sum(before.sizes)
        if self._bytes_read < _SMALLEST_BYTES:
            value = build(inputs)
            self._check_unchanged(before)
            return value

        # Entries hold no paths, so that a copy of the files shares them, and still names itself.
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
        most_bytes()  # refuses a wrong setting before the work, not after
        with slot.locked() as is_held:
            if (entry := slot.read()) and is_within_limits(entry):
                return entry
            if entry is None and is_held and slot.path.exists():
                log.warning("%s is damaged, and is being rebuilt.", slot.path)
            # Under a limit lower than any that the files have passed, only reading them tells.
            passed = list(map(min, allowed, entry.facts["passed"])) if entry else allowed
            entry = Entry.of(build(), {"key": key, "passed": passed})
            self._check_unchanged(before)
            if not (is_held and self._enabled):
                return entry
            slot.write(entry)
        return slot.read() or entry

    def _check_unchanged(self, before: "_Snapshot") -> None:
        """Otherwise neither this step's result nor any that rests on it is what its key says."""
        if changed := before.changed():
            log.warning("%s changed while it was being read, and is not cached.", changed)
            self._enabled = False


def _with_aliases(build: Callable[[Inputs], Any], inputs: Inputs) -> tuple[Any, list[str]]:
    """The result and the new notes, with a number in place of each path."""
    numbered = enumerate(inputs.parts.items(), 1)
    parts = {role: replace(file, origin=f"\0name {at}\0") for at, (role, file) in numbered}
    aliased = Inputs(parts, "\0name 0\0", [*inputs.notes])
    return build(aliased), aliased.notes[len(inputs.notes) :]


def _place(file: File) -> Any:
    """What, beside the bytes on disk, decides how a file is read."""
    if isinstance(file.member, tarfile.TarInfo):  # the archive may have changed since its listing
        return str(file.name), file.member.offset_data, file.member.size
    return str(file.name) if file.member else file.name.suffix.lower()


class _Snapshot:
    """The content of some files. All of it is hashed: no size or time can vouch for it."""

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
        """The limits on reading each file."""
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
        """The times show a change that was undone before the second look."""
        with reporting_damage(self._origins[holder]), holder.open() as stream:
            stat = holder.place.stat() if isinstance(holder.place, Path) else None
            stamp = stat and (stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns)
            return hashlib.file_digest(stream, "sha256").hexdigest(), stream.tell(), stamp
