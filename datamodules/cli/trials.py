"""One job of a sweep. It leaves a record whatever happens, and its failure is its own."""

import gc
import json
import logging
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from hydra.core.hydra_config import HydraConfig
from lightning.pytorch.utilities.exceptions import SIGTERMException
from omegaconf import DictConfig, OmegaConf

from .files import write_json
from .mistakes import explain
from .overrides import key_of, unresolved, values_of
from .report import one_line
from .run import run

log = logging.getLogger("freshbatch")

_RECORDS = ".trials"
_DATA = "Data: "


@dataclass
class Trial:
    """Kept in a file, as jobs may run in other processes, and those may be killed.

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


def run_trial(config: DictConfig) -> float | None:
    """Returns None after a failure, which the basic and the Optuna sweeper both go on from."""
    hydra = HydraConfig.get()
    sweep_folder = Path(hydra.runtime.cwd, hydra.sweep.dir)
    overrides = {key_of(text): values_of(text)[0] for text in unresolved(hydra.overrides.task)}
    trial = Trial(hydra.job.num, hydra.runtime.output_dir, overrides)
    trial.save(sweep_folder)
    if "joblib" in hydra.launcher._target_:  # the bars of jobs side by side would garble
        OmegaConf.update(config, "trainer.enable_progress_bar", False, force_add=True)
    start, listener = time.monotonic(), _Listener(trial)
    _silence_console()
    log.addHandler(listener)
    try:
        outcome = run(config)
    except (Exception, SystemExit) as error:
        if isinstance(error, SIGTERMException) or isinstance(error.__context__, KeyboardInterrupt):
            raise
        message = explain(error)
        trial.status, trial.error = (
            "failed",
            message or one_line(f"{type(error).__name__}: {error}"),
        )
        log.error("Error: %s", trial.error, exc_info=message is None)
    else:
        trial.status, trial.monitor, trial.mode = "ok", outcome.monitor, outcome.mode
        trial.score, trial.metrics = outcome.score, dict(outcome.metrics)
        trial.checkpoint = str(outcome.checkpoint or "")
    finally:
        log.removeHandler(listener)
    trial.seconds = round(time.monotonic() - start, 1)
    trial.save(sweep_folder)
    result = trial.status if trial.score is None else f"{trial.monitor} {trial.score:.4f}"
    print(f"Trial {trial.number}: {result}, {trial.seconds} s", flush=True)
    gc.collect()  # a Trainer and its DataModule refer to each other, and hold the device's memory
    return trial.score


def _silence_console() -> None:
    """The job's log file still gets everything. Hydra makes new handlers for each job."""
    for handler in logging.getLogger().handlers:
        if handler.name == "console":
            handler.setLevel(logging.CRITICAL)


class _Listener(logging.Handler):
    """Keeps what the sweep's summary must repeat, since the job's console is silent."""

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self._trial = trial

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message.startswith(_DATA):
            self._trial.data = message.removeprefix(_DATA)
        elif record.levelno == logging.WARNING:
            self._trial.notes.append(message)
