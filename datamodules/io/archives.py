"""Folders, zips and tars alike, as named files. Nothing is unpacked to disk."""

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
    """The bytes that really exist, on disk or in memory: a lone file, or a whole archive.

    All that is unpacked from them counts against one limit, at whatever depth.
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
        """Note that `part` unpacks to `size` bytes or more. Reading it twice counts once."""
        if size > self._unpacked.get(part, 0):
            total = sum((self._unpacked | {part: size}).values())
            limits.active().check_unpacked(origin, total, self.size())
            self._unpacked[part] = size


@dataclass(frozen=True)
class File:
    """A file on disk, in an archive or in memory.

    Attributes:
        name: Its path inside the folder or archive, or a lone file's name.
        origin: What to call it in messages.
        member: Its entry, if `holder` is an archive.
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
        """A binary stream with `peek`. Errors in reading it become DataErrors."""
        with reporting_damage(self.origin), self.holder.open() as stream:
            if isinstance(self.member, zipfile.ZipInfo):
                self.count_unpacked(self.member.file_size)
                with zipfile.ZipFile(stream) as archive:
                    yield open_zip_member(archive, self.member)
            elif isinstance(self.member, tarfile.TarInfo):
                if self.member.issparse():  # its holes are not in the stream, which is counted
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
        """Refuse the file, if unpacking it to `size` bytes would pass the limit."""
        self.holder.count(str(self.name), size, self.origin)


@contextmanager
def reporting_damage(origin: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, RuntimeError) as error:  # zipfile's word for encrypted or exotic members
        raise DataError(f"{origin} cannot be read, or is damaged: {error}.") from error


def is_container(path: Path) -> bool:
    return path.is_dir() or path.name.lower().endswith((".zip", *_TAR_ENDINGS))


def list_files(path: Path) -> list[File]:
    """Every file in a folder or archive, by name, less hidden ones and macOS's resource forks."""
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
    """Unlike rglob it follows linked folders, as large data often is. Loops are left out."""
    if (real := folder.resolve()) not in above:
        for member in folder.iterdir():
            if member.is_file():
                yield member
            elif member.is_dir() and not member.name.startswith("."):
                yield from _walk(member, above | {real})


def _members(path: Path, holder: Holder) -> dict[str, Any]:
    """As in unpacking, the last of a name wins. Links are no files, so none leads outside."""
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
    """A tar is unpacked even to skip a member, so each step is counted before it is taken."""

    def __init__(self, stream: Any, holder: Holder, origin: str) -> None:
        self._stream, self._holder, self._origin = stream, holder, origin
        self.tell, self.seekable = stream.tell, stream.seekable

    def read(self, size: int) -> Any:
        self._holder.count("", self.tell() + size, self._origin)
        return self._stream.read(size)

    def seek(self, position: int) -> Any:
        self._holder.count("", position, self._origin)
        return self._stream.seek(position, os.SEEK_SET)
