"""The record that each job of a sweep leaves for the sweep's summary."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from .files import write_json

_RECORDS = ".trials"


@dataclass
class Trial:
    """One job's record. It lives in a file, as the job may run in another process and be killed.

    Attributes:
        status: "ok", "failed", or "unfinished" until it is either.
        data: Where the DataModule said that its data comes from.
        notes: The warnings that the job logged.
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

    def save(self, sweep_folder: Path) -> None:
        write_json(sweep_folder / _RECORDS / f"{self.number}.json", asdict(self))

    @classmethod
    def load_all(cls, sweep_folder: Path) -> list[Self]:
        trials = [cls(**json.loads(path.read_bytes())) for path in record_files(sweep_folder)]
        return sorted(trials, key=lambda trial: trial.number)


def record_files(sweep_folder: Path) -> list[Path]:
    return list((sweep_folder / _RECORDS).glob("[0-9]*.json"))
