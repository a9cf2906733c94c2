"""Tells a run's loggers its config, and ends their runs."""

import csv
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger

from .report import Metrics, optional

_PASSWORD = re.compile(r"(?<=://)[^/@\s]+@")


@contextmanager
def tracked(
    loggers: Iterable[Logger],
    config: Mapping[str, Any],
    folder: Path,
    model: LightningModule,
    metrics: Metrics,
) -> Iterator[None]:
    """Wrap a run, which fills `metrics` meanwhile."""
    values = _without_passwords({**config, "output_dir": str(folder)})
    # Lightning logs the model's options under their bare names, and MLflow refuses a second value.
    values = {f"run/{key}" if key in model.hparams else key: own for key, own in values.items()}
    try:
        for logger in loggers:
            logger.log_hyperparams(values)
        yield
    finally:
        has_failed = sys.exception() is not None
        for logger in loggers:
            with optional(f"Closing the {type(logger).__name__}"):
                _finish(logger, values, metrics, has_failed)


def read_back_columns(loggers: Iterable[Logger]) -> None:
    """Let each CSV log go on after a spawned rank, whose columns this process does not know."""
    for writer in (logger.experiment for logger in loggers if isinstance(logger, CSVLogger)):
        if (path := Path(writer.metrics_file_path)).exists():
            with path.open(newline="") as file:
                writer.metrics_keys = next(csv.reader(file), [])


def _finish(logger: Logger, config: dict[str, Any], metrics: Metrics, has_failed: bool) -> None:
    if isinstance(logger, TensorBoardLogger) and metrics:  # its table leaves out runs with none
        logger.log_hyperparams(config, metrics)
    logger.finalize("failed" if has_failed else "success")
    if isinstance(logger, WandbLogger):  # otherwise the next trial would write into this run
        logger.experiment.summary.update(metrics)
        logger.experiment.finish(exit_code=int(has_failed))


def _without_passwords(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_passwords(item) for key, item in value.items()}
    return _PASSWORD.sub("", value) if isinstance(value, str) else value
