"""Downloads that happen once, and the folder that keeps them."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from freshbatch.errors import DataError

log = logging.getLogger("freshbatch")

_TIMEOUT_SECONDS = 30


def cache_folder() -> Path:
    """$FRESHBATCH_CACHE, or else the system's place for caches."""
    import pooch  # slow to import, and most runs download nothing

    return Path(os.environ.get("FRESHBATCH_CACHE") or pooch.os_cache("freshbatch")).expanduser()


@dataclass(frozen=True)
class Download:
    """A public file. `checksum` is like "md5:0e33…", or None where none is published."""

    url: str
    checksum: str | None
    folder: str

    def fetch(self) -> Path:
        """The verified file. It appears whole or not at all, and parallel runs share one copy."""
        import filelock
        import pooch

        path = cache_folder() / "downloads" / self.folder / self.url.rpartition("/")[2]
        pooch.get_logger().setLevel(logging.WARNING)
        try:
            if self._is_intact(path):  # before locking, as a shared cache may be read-only
                return path
            path.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{path}.lock"):
                if not self._is_intact(path):
                    log.info("Downloading %s to %s", self.url, path)
                    downloader = pooch.HTTPDownloader(progressbar=True, timeout=_TIMEOUT_SECONDS)
                    pooch.retrieve(
                        self.url, self.checksum, path.name, path.parent, None, downloader
                    )
        except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError
            cause = "its checksum is wrong" if type(error) is ValueError else _cause(error)
            stale = " The file that is there now has another checksum." if path.exists() else ""
            raise DataError(
                f"Could not download {self.url}: {cause}. Get the file another way and save it "
                f"as {path}.{stale}"
            ) from error
        return path

    def _is_intact(self, path: Path) -> bool:
        import pooch

        if not path.is_file() or self.checksum is None:
            return path.is_file()
        algorithm, _, digest = self.checksum.partition(":")
        return bool(pooch.file_hash(str(path), algorithm) == digest)


def _cause(error: Exception) -> str:
    response = getattr(error, "response", None)
    if response is not None:
        return f"the server answered {response.status_code}"
    return getattr(error, "strerror", None) or f"the connection failed ({type(error).__name__})"
