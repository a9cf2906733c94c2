"""The `freshbatch` command and train.py: compose a config, then run it."""

import sys

import hydra
from omegaconf import DictConfig

from freshbatch.cli.overrides import repair_overrides
from freshbatch.cli.run import run
from freshbatch.errors import DataError

__all__ = ["main"]


def main() -> None:
    """Run with the Hydra overrides in `sys.argv`. Bad input ends in one line, not a traceback."""
    try:
        sys.argv[1:] = repair_overrides(sys.argv[1:])
    except DataError as error:
        sys.exit(f"Error: {error}")
    _run_config()


@hydra.main(config_path="pkg://freshbatch.conf", config_name="config", version_base="1.3")
def _run_config(config: DictConfig) -> float | None:
    try:
        return run(config)
    except DataError as error:
        sys.exit(f"Error: {error}")
