"""The record that each job of a sweep leaves, for the sweep's table and for going on with it."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self

from ..errors import DataError
from .files import write_json

_RECORDS = ".trials"
_EARLIER = "earlier"
_FORMAT = 1


@dataclass
class Trial:
    """One job's record. It lives in a file, as the job may run in another process and be killed.

    Attributes:
        status: "ok", "pruned", "failed", or "unfinished" until it is one of those.
        data: Where the DataModule said that its data comes from.
        notes: The warnings that the job logged.
        config: A hash of the job's config.
        inputs: The hash of each file that the job read its data or its own classes from.
        curve: In a search, the monitored metric at each validation.
        proposal: In a search, how Optuna came by the trial, and the bar that it must clear.
    """

    number: int
    folder: str
    overrides: dict[str, Any]
    status: str = "unfinished"
    error: str = ""
    monitor: str = ""
    mode: str = ""
    score: float | None = None
    metrics: dict[str, float | None] = field(default_factory=dict)
    checkpoint: str = ""
    seconds: float | None = None
    data: str = ""
    notes: list[str] = field(default_factory=list)
    config: str = ""
    inputs: dict[str, str | None] = field(default_factory=dict)
    curve: list[float | None] = field(default_factory=list)
    proposal: dict[str, Any] = field(default_factory=dict)
    format: int = _FORMAT

    @property
    def is_finished(self) -> bool:
        return self.status in ("ok", "pruned")

    @property
    def has_same_inputs(self) -> bool:
        return all(digest_of(Path(path)) == digest for path, digest in self.inputs.items())

    def save(self, sweep_folder: Path) -> None:
        write_json(record_path(sweep_folder, self.number), asdict(self))

    @classmethod
    def find(cls, sweep_folder: Path, number: int) -> Self | None:
        """This sweep's record of the trial, or else that of an earlier sweep in the folder."""
        own = record_path(sweep_folder, number)
        paths = own, own.parent / _EARLIER / own.name
        return next((cls._read(path) for path in paths if path.exists()), None)

    @classmethod
    def load_all(cls, sweep_folder: Path, earlier: bool = False) -> list[Self]:
        paths = _record_files(sweep_folder / _RECORDS / (_EARLIER if earlier else ""))
        return sorted(map(cls._read, paths), key=lambda trial: trial.number)

    @classmethod
    def _read(cls, path: Path) -> Self:
        stored = json.loads(path.read_bytes())
        if stored.get("format", _FORMAT) > _FORMAT:
            raise DataError(f"{path} was written by a later freshbatch. Upgrade freshbatch.")
        return cls(**stored)


def begin_sweep(sweep_folder: Path) -> None:
    """Move the folder's records out of the table. Each returns if this sweep has the same trial."""
    for path in _record_files(sweep_folder / _RECORDS):
        (path.parent / _EARLIER).mkdir(exist_ok=True)
        path.replace(path.parent / _EARLIER / path.name)


def record_path(sweep_folder: Path, number: int) -> Path:
    return sweep_folder / _RECORDS / f"{number}.json"


def digest_of(path: Path) -> str | None:
    """The file's SHA-256, or None if it is gone. Each version of a file is read only once."""
    if not path.is_file():
        return None
    stat = path.stat()
    return _digest(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@cache
def _digest(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _record_files(folder: Path) -> list[Path]:
    return list(folder.glob("[0-9]*.json"))
