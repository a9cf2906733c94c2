"""Prints and saves a run's config, the versions of its packages, and its metrics."""

import logging
import platform
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch
from lightning.pytorch import Trainer
from omegaconf import OmegaConf

from .files import set_aside, write_json, write_text
from .saved_config import SavedConfig

log = logging.getLogger("freshbatch")

Metrics = dict[str, float]

_PACKAGES = (
    *("freshbatch", "torch", "lightning", "torchmetrics", "hydra-core", "numpy", "scipy"),
    *("numba", "pyarrow", "triton", "torch-geometric", "transformers", "optuna"),
)


def describe_run(folder: Path, config: SavedConfig, trainer: Trainer) -> None:
    """Save the config and the versions. This precedes training, so a run that dies has them too."""
    set_aside(folder / "log" / "metrics.csv")  # CSVLogger would delete it
    write_text(folder / "resolved_config.yaml", OmegaConf.to_yaml(config.values))
    device = trainer.strategy.root_device
    versions = {name: number for name in _PACKAGES if (number := _version(name))}
    machine = {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cuda": torch.version.cuda,
        "device": str(device),
        "processes": trainer.world_size,
        "threads": torch.get_num_threads(),
    }
    write_json(folder / "versions.json", versions | machine)


@contextmanager
def optional(what: str) -> Iterator[None]:
    """Turn a failure into a warning, for an extra that is not worth a trained run."""
    try:
        yield
    except Exception as error:
        log.warning("%s failed. %s", what, one_line(f"{type(error).__name__}: {error}"))


def save_metrics(metrics: Metrics, folder: Path) -> None:
    write_json(folder / "metrics.json", metrics)


def report(metrics: Metrics, folder: Path, checkpoint: Path | None) -> None:
    save_metrics(metrics, folder)
    if metrics:
        log.info("\n%s\n", format_metrics(metrics))
    if checkpoint is not None:
        log.info("Checkpoint: %s", checkpoint)
    log.info("Metrics: %s", folder / "metrics.json")


def format_metrics(metrics: Metrics) -> str:
    """Lay the metrics out as a table, in which "test/ndcg@10" is row ndcg@10 of column test."""
    cells = {key.rpartition("/")[::2]: f"{value:.4f}" for key, value in metrics.items()}
    columns = list(dict.fromkeys(column for column, _ in cells))
    names = list(dict.fromkeys(name for _, name in cells))
    rows = [["", *columns], *([n, *(cells.get((c, n), "") for c in columns)] for n in names)]
    return format_table(rows, left={0})


def format_table(rows: Sequence[Sequence[str]], left: Collection[int]) -> str:
    """The columns numbered in `left` are aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if at in left else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def one_line(text: str) -> str:
    """Join the lines of `text`, and escape what a terminal would take for a command."""
    joined = " ".join(line.strip() for line in text.splitlines() if line.strip())
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in joined)


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
