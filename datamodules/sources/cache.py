"""Results kept on disk under a key made of the inputs' content and the settings.

An entry is one uncompressed .npz file, so every array has a CRC and none is a pickle. It is written
under a lock and renamed into place: readers see all of it or nothing, and parallel runs build it
once. Whatever cannot be read back is built again.
"""

import dataclasses
import hashlib
import json
import logging
import os
import time
import zipfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from freshbatch.sources.archives import File, reporting_damage
from freshbatch.sources.download import cache_folder

log = logging.getLogger("freshbatch")

CACHE_FORMAT = 1

_Entry = TypeVar("_Entry")
_HEADER = "header.json"
# Smaller files are hashed every time. So are files so new that a second write could share the
# first one's time stamp.
_REMEMBERED_BYTES = 1 << 22
_SETTLED_SECONDS = 2


def key_of(*parts: Any) -> str:
    """A digest of JSON values: digests of content, settings, and the version of the recipe."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@dataclasses.dataclass(frozen=True)
class _Digest:
    sha256: str


@dataclasses.dataclass(frozen=True)
class Cache:
    """With `enabled` false it builds every time and touches no file."""

    enabled: bool = True

    def fetch(self, kind: type[_Entry], key: str, build: Callable[[], _Entry]) -> _Entry:
        """The entry stored under `key`, or else what `build` returns.

        Args:
            kind: A dataclass of NumPy arrays, Arrow `large_string` arrays with no nulls, and JSON
                values. Tuples come back as lists.
            key: From `key_of`. It must cover everything that `build` depends on.
        """
        if not self.enabled:
            return build()
        import filelock

        name = f"{kind.__name__.strip('_').lower()}-{key}.npz"
        path = cache_folder() / f"prepared-{CACHE_FORMAT}" / name
        if (entry := _read(path, kind, key)) is not None:  # no lock: the folder may be read-only
            return entry
        with ExitStack() as stack:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(f"{path}.lock"))
            except OSError as error:
                _warn_unwritable(path, error)
                return build()
            if (entry := _read(path, kind, key)) is None:
                if path.exists():
                    log.warning("%s is damaged or stale, and is being rebuilt.", path)
                entry = build()
                _write(path, entry, key)
            return entry

    def digest(self, source: Path | File) -> str:
        """The SHA-256 of a file. A large one is read again only once the system says it changed."""
        if isinstance(source, File):
            if not os.path.isfile(source.origin):  # noqa: PTH113 - never raises
                return hashlib.sha256(source.read_bytes()).hexdigest()
            source = Path(source.origin)

        def read() -> _Digest:
            with source.open("rb") as stream:
                return _Digest(hashlib.file_digest(stream, "sha256").hexdigest())

        with reporting_damage(str(source)):
            stat = source.stat()
            age = time.time() - max(stat.st_ctime, stat.st_mtime)
            if stat.st_size < _REMEMBERED_BYTES or age < _SETTLED_SECONDS:
                return read().sha256
            stamp = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
            return self.fetch(_Digest, key_of(str(source.resolve()), stamp), read).sha256


def _read(path: Path, kind: type[_Entry], key: str) -> _Entry | None:
    # Damage shows as almost any error: NumPy parses an array's header as Python source.
    with suppress(Exception), zipfile.ZipFile(path) as archive:
        stored = {name.removesuffix(".npy"): _array(archive, name) for name in archive.namelist()}
        header = json.loads(stored[_HEADER].tobytes())
        if (header["format"], header["key"]) == (CACHE_FORMAT, key):
            fields = header["values"] | {name: stored[name] for name in header["arrays"]}
            for name in header["strings"]:
                offsets, data = stored[f"{name}.offsets"], stored[f"{name}.utf8"]
                fields[name] = pa.LargeStringArray.from_buffers(
                    len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data)
                )
            return kind(**fields)
    return None


def _array(archive: zipfile.ZipFile, name: str) -> Any:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        # The CRC is checked only at the end, which a damaged shape or type stops short of.
        if member.read(1):
            raise ValueError(f"{name} is longer than its header says.")
    return array


def _write(path: Path, entry: Any, key: str) -> None:
    header: dict[str, Any] = {"format": CACHE_FORMAT, "key": key}
    header |= {"values": {}, "arrays": [], "strings": []}
    arrays = {}
    for field in dataclasses.fields(entry):
        name, value = field.name, getattr(entry, field.name)
        if isinstance(value, np.ndarray):
            header["arrays"].append(name)
            arrays[name] = value
        elif isinstance(value, pa.LargeStringArray):
            header["strings"].append(name)
            arrays[f"{name}.offsets"], arrays[f"{name}.utf8"] = string_buffers(value)
        else:
            header["values"][name] = value
    arrays[_HEADER] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    if any(array.dtype.hasobject for array in arrays.values()):
        raise TypeError(f"{type(entry).__name__} holds Python objects, which need a pickle.")
    # One name will do under the lock, and it overwrites what a killed run left behind.
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as stream:
            np.savez(stream, **arrays)  # type: ignore[arg-type]
        partial.replace(path)
    except OSError as error:
        _warn_unwritable(path, error)
        with suppress(OSError):
            partial.unlink()


def string_buffers(strings: pa.LargeStringArray) -> tuple[Any, Any]:
    """int64 [n + 1] offsets from 0, and the uint8 text that they cut."""
    if len(strings) == 0:
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    _, offset_buffer, data = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(strings) + 1, 8 * strings.offset)
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def _warn_unwritable(path: Path, error: OSError) -> None:
    log.warning(
        "Cannot write to %s (%s), so the work will be done again next time. "
        "Set FRESHBATCH_CACHE to a folder with room.",
        path.parent,
        error.strerror,
    )
