"""Lists and opens the files of folders, zips and tars alike. Nothing is unpacked to disk."""

import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from .. import limits
from ..errors import DataError
from . import source_files
from .compression import decompressed, open_zip_member

_TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


@dataclass(eq=False)
class Holder:
    """The stored bytes that a `File` is read from: a single file, or a whole archive.

    They are on disk or in memory. Everything that is unpacked from them counts against one limit,
    however deeply it is nested.
    """

    place: Path | bytes
    _unpacked: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.place, Path):
            source_files.recorded().found.add(self.place.absolute())

    def size(self) -> int:
        return self.place.stat().st_size if isinstance(self.place, Path) else len(self.place)

    def open(self) -> io.BufferedReader:
        if isinstance(self.place, Path):
            source_files.recorded().read.add(self.place.absolute())
            return self.place.open("rb")
        return io.BufferedReader(io.BytesIO(self.place))

    def count(self, part: str, size: int, origin: str) -> None:
        """Record that `part` unpacks to at least `size` bytes, and check the total's limit.

        A part that is read twice counts once.
        """
        if size > self._unpacked.get(part, 0):
            total = sum((self._unpacked | {part: size}).values())
            limits.active().check_unpacked(origin, total, self.size())
            self._unpacked[part] = size


@dataclass(frozen=True)
class File:
    """A file on disk, in an archive or in memory.

    Attributes:
        name: Its path inside the folder or archive, or a single file's name.
        origin: What messages call the file.
        member: Its entry in the archive, if `holder` is one.
    """

    name: PurePosixPath
    origin: str
    holder: Holder
    member: zipfile.ZipInfo | tarfile.TarInfo | None = None

    @staticmethod
    def at(path: Path, root: Path | None = None) -> "File":
        name = PurePosixPath(path.relative_to(root or path.parent).as_posix())
        with reporting_damage(str(path)):  # a pipe can be read only once
            return File(name, str(path), Holder(path.read_bytes() if path.is_fifo() else path))

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Open a binary stream that has `peek`. Errors in reading it become DataErrors."""
        with reporting_damage(self.origin), self.holder.open() as stream:
            if isinstance(self.member, zipfile.ZipInfo):
                self.count_unpacked(self.member.file_size)
                with zipfile.ZipFile(stream) as archive:
                    yield open_zip_member(archive, self.member)
            elif isinstance(self.member, tarfile.TarInfo):
                # The tar's stream is counted, but it does not contain a sparse file's holes.
                if self.member.issparse():
                    self.count_unpacked(self.member.size)
                with _open_tar(stream, self.holder, self.origin) as tar:
                    yield tar.extractfile(self.member)
            else:
                yield stream

    def read_bytes(self, size: int = -1) -> bytes:
        with self.open() as stream:
            data: bytes = stream.read(size)
            return data

    def count_unpacked(self, size: int) -> None:
        """Refuse the file if unpacking it to `size` bytes would exceed the limit."""
        self.holder.count(str(self.name), size, self.origin)


@contextmanager
def reporting_damage(origin: str) -> Iterator[None]:
    try:
        yield
    # zipfile raises RuntimeError for members that are encrypted or use an unsupported method.
    except (*_DAMAGE, RuntimeError) as error:
        raise DataError(f"{origin} cannot be read, or is damaged: {error}.") from error


def is_container(path: Path) -> bool:
    return path.is_dir() or path.name.lower().endswith((".zip", *_TAR_ENDINGS))


def list_files(path: Path) -> list[File]:
    """List a folder's or archive's files by name, without hidden files and macOS resource forks."""
    with reporting_damage(str(path)):
        if path.is_dir():
            files = [File.at(member, path) for member in _walk(path, frozenset())]
        else:
            holder = Holder(path)
            files = [
                File(PurePosixPath(name), f"{path}/{name}", holder, member)
                for name, member in _members(path, holder).items()
            ]
    visible = [f for f in files if not any(p.startswith((".", "__MACOSX")) for p in f.name.parts)]
    return sorted(visible, key=lambda file: file.name)


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Yield the files below `folder`, skipping links that loop back to a folder `above` it.

    Unlike rglob it follows symlinked folders, because large data is often linked into place.
    """
    if (real := folder.resolve()) not in above:
        for member in folder.iterdir():
            if member.is_file():
                yield member
            elif member.is_dir() and not member.name.startswith("."):
                yield from _walk(member, above | {real})


def _members(path: Path, holder: Holder) -> dict[str, Any]:
    """Return the archive's regular files by name. Of equal names the last wins, as in unpacking.

    Links are left out, so no member can lead outside the archive.
    """
    with holder.open() as stream:
        if path.name.lower().endswith(".zip"):
            with zipfile.ZipFile(stream) as archive:
                return {one.filename: one for one in archive.infolist() if not one.is_dir()}
        with _open_tar(stream, holder, str(path)) as tar:
            return {one.name: one for one in tar if one.isfile()}


def _open_tar(stream: Any, holder: Holder, origin: str) -> tarfile.TarFile:
    counted: Any = _CountedStream(decompressed(stream), holder, origin)
    return tarfile.TarFile(fileobj=counted)


class _CountedStream:
    """Checks each read and seek of a tar against the limit on unpacking, before it happens.

    Seeks count too, because a compressed tar must be decompressed even to skip a member.
    """

    def __init__(self, stream: Any, holder: Holder, origin: str) -> None:
        self._stream, self._holder, self._origin = stream, holder, origin
        self.tell, self.seekable = stream.tell, stream.seekable

    def read(self, size: int) -> Any:
        self._holder.count("", self.tell() + size, self._origin)
        return self._stream.read(size)

    def seek(self, position: int) -> Any:
        self._holder.count("", position, self._origin)
        return self._stream.seek(position, os.SEEK_SET)
