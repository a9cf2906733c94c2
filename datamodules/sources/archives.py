"""Folders, zips and tars alike, as named files. Nothing is unpacked to disk."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from freshbatch.errors import DataError

_TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


@dataclass(frozen=True)
class File:
    """A file on disk or in an archive.

    Attributes:
        name: Its path inside the folder or archive, or a lone file's name.
        origin: What to call it in messages.
    """

    name: PurePosixPath
    origin: str
    _read: Callable[[], bytes]

    @staticmethod
    def at(path: Path, root: Path | None = None) -> "File":
        name = PurePosixPath(path.relative_to(root or path.parent).as_posix())
        return File(name, str(path), path.read_bytes)

    def read_bytes(self) -> bytes:
        with reporting_damage(self.origin):
            return self._read()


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
            is_zip = path.name.lower().endswith(".zip")
            names, read = (_zip_names, _zip_member) if is_zip else (_tar_names, _tar_member)
            files = [
                File(PurePosixPath(name), f"{path}/{name}", partial(read, path, name))
                for name in names(path)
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


def _zip_names(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        return [member.filename for member in archive.infolist() if not member.is_dir()]


def _zip_member(path: Path, name: str) -> bytes:
    with zipfile.ZipFile(path) as archive:
        return archive.read(name)


def _tar_names(path: Path) -> list[str]:
    with tarfile.open(path) as archive:
        return [member.name for member in archive if member.isfile()]


def _tar_member(path: Path, name: str) -> bytes:
    with tarfile.open(path) as archive:
        stream = archive.extractfile(name)
        return stream.read() if stream else b""
