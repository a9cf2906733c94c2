"""Downloads that happen once, and the folder that keeps them."""

import logging
import os
import ssl
import zipfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from ..errors import DataError
from .archives import File, is_container, list_files
from .compression import BLOCK_BYTES, decompressed
from .replacing import renamed_when_whole

log = logging.getLogger("freshbatch")

_TIMEOUT_SECONDS = 30
_RECEIVED_AT_ONCE = 1 << 16


def cache_folder() -> Path:
    """$FRESHBATCH_CACHE, or else the system's place for caches."""
    if folder := os.environ.get("FRESHBATCH_CACHE"):
        return Path(folder).expanduser()
    import pooch  # slow to import, and most runs download nothing

    return Path(pooch.os_cache("freshbatch"))


@dataclass(frozen=True)
class Download:
    """A public file. `checksum` is like "md5:0e33…", or None where none is published."""

    url: str
    checksum: str | None
    folder: str

    def fetch(self) -> Path:
        """The verified file. It appears whole or not at all, and parallel runs share one copy."""
        import filelock

        path = cache_folder() / "downloads" / self.folder / self.url.rpartition("/")[2]
        try:
            if self._is_intact(path):  # before locking, as a shared cache may be read-only
                return path
            path.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{path}.lock"):
                if not self._is_intact(path):
                    log.info("Downloading %s to %s", self.url, path)
                    self._download(path)
        except (OSError, _WrongContent) as error:
            cause = str(error) if isinstance(error, _WrongContent) else _cause(error)
            stale = " The file that is there now has another checksum." if path.exists() else ""
            raise DataError(
                f"Could not download {self.url}: {cause}. Get the file another way and save it "
                f"as {path}.{stale}"
            ) from error
        return path

    def _download(self, path: Path) -> None:
        """Call this while holding the lock. pooch only receives the file, and never unpacks it."""
        import pooch

        # The name keeps the file's suffix, which tells whether it is an archive.
        with renamed_when_whole(path.with_name(f".partial-{path.name}"), path) as partial:
            with partial.open("wb") as stream:
                receive = pooch.HTTPDownloader(
                    True, _RECEIVED_AT_ONCE, timeout=_TIMEOUT_SECONDS, headers=_headers()
                )
                receive(self.url, stream, None)
                os.fsync(stream.fileno())  # with no checksum, nothing would notice a lost block
            if not self._is_intact(partial):
                raise _WrongContent("its checksum is wrong")
            if self.checksum is None and is_container(partial) and not _is_whole_archive(partial):
                raise _WrongContent("what arrived is cut short, or no archive")

    def _is_intact(self, path: Path) -> bool:
        import pooch

        if not path.is_file() or self.checksum is None:
            return path.is_file()
        algorithm, _, digest = self.checksum.partition(":")
        return bool(pooch.file_hash(str(path), algorithm) == digest)


class _WrongContent(Exception):
    pass


def _headers() -> dict[str, str]:
    """Zenodo answers 403 to the User-Agent of Python's own libraries, which pooch would send."""
    try:
        version = metadata.version("freshbatch")
    except metadata.PackageNotFoundError:  # a checkout that was not installed
        version = "unknown"
    return {"User-Agent": f"freshbatch/{version}"}


def _is_whole_archive(path: Path) -> bool:
    """A server that states no length can end a file anywhere, and that looks like success."""
    if path.name.lower().endswith(".zip"):
        return zipfile.is_zipfile(path)  # which looks for the directory at its end
    try:
        file, size = File.at(path), 0
        with file.open() as raw:
            stream = decompressed(raw)
            while block := stream.read(BLOCK_BYTES):
                file.count_unpacked(size := size + len(block))
        return bool(list_files(path))
    except DataError as error:
        if error.__cause__ is None:  # a limit, not damage
            raise
        return False


def _cause(error: Exception) -> str:
    response = getattr(error, "response", None)
    if response is not None:
        return f"the server answered {response.status_code}"
    # requests and urllib3 each wrap the error that tells a certificate from other faults of TLS.
    inner: BaseException | None = error
    while inner is not None:
        if isinstance(inner, ssl.SSLCertVerificationError):
            reason = getattr(inner, "verify_message", str(inner)).rstrip(".")
            return (
                f"the server's certificate could not be verified ({reason}). If a proxy signs "
                "your traffic, set REQUESTS_CA_BUNDLE to the file of its certificate"
            )
        inner = inner.__context__
    return getattr(error, "strerror", None) or f"the connection failed ({type(error).__name__})"
