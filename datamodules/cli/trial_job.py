"""Runs one job of a sweep. The job always leaves a record, and its failure stops no other."""

import gc
import logging
import time
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from lightning.pytorch.utilities.exceptions import SIGTERMException
from omegaconf import DictConfig, OmegaConf

from .mistakes import explain
from .overrides import key_of, unresolved, values_of
from .report import one_line
from .run import run
from .trials import Trial

log = logging.getLogger("freshbatch")

_DATA_PREFIX = "Data: "


def run_trial(config: DictConfig) -> float | None:
    """Return the score, or None after a failure. Both the basic and the Optuna sweeper go on."""
    hydra = HydraConfig.get()
    sweep_folder = Path(hydra.runtime.cwd, hydra.sweep.dir)
    overrides = {key_of(text): values_of(text)[0] for text in unresolved(hydra.overrides.task)}
    trial = Trial(hydra.job.num, hydra.runtime.output_dir, overrides)
    trial.save(sweep_folder)
    if "joblib" in hydra.launcher._target_:  # the bars of jobs side by side would garble
        OmegaConf.update(config, "trainer.enable_progress_bar", False, force_add=True)
    start, log_handler = time.monotonic(), _TrialLogHandler(trial)
    _silence_console()
    log.addHandler(log_handler)
    try:
        result = run(config)
    except (Exception, SystemExit) as error:
        if isinstance(error, SIGTERMException) or isinstance(error.__context__, KeyboardInterrupt):
            raise
        message = explain(error)
        trial.status = "failed"
        trial.error = message or one_line(f"{type(error).__name__}: {error}")
        log.error("Error: %s", trial.error, exc_info=message is None)
    else:
        trial.status, trial.monitor, trial.mode = "ok", result.monitor, result.mode
        trial.score, trial.metrics = result.score, dict(result.metrics)
        trial.checkpoint = str(result.checkpoint or "")
    finally:
        log.removeHandler(log_handler)
    trial.seconds = round(time.monotonic() - start, 1)
    trial.save(sweep_folder)
    summary = trial.status if trial.score is None else f"{trial.monitor} {trial.score:.4f}"
    print(f"Trial {trial.number}: {summary}, {trial.seconds} s", flush=True)
    gc.collect()  # a Trainer and its DataModule refer to each other, and hold the device's memory
    return trial.score


def _silence_console() -> None:
    """Keep the job's log off the console. Its log file still gets everything.

    Nothing needs undoing, because Hydra makes new handlers for each job.
    """
    for handler in logging.getLogger().handlers:
        if handler.name == "console":
            handler.setLevel(logging.CRITICAL)


class _TrialLogHandler(logging.Handler):
    """Keeps what the sweep's summary must repeat, since the job's console is silent."""

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self._trial = trial

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message.startswith(_DATA_PREFIX):
            self._trial.data = message.removeprefix(_DATA_PREFIX)
        elif record.levelno == logging.WARNING:
            self._trial.notes.append(message)
