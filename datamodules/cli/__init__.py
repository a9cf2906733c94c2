"""The `freshbatch` command and train.py: compose a config, then run it, once or in a sweep."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig

from ..compat.hydra_plugin import register_plugin
from ..errors import DataError
from . import ranks
from .command import CONFIG_MODULE, Command
from .isolation import INTERRUPTED, imports_hidden_from_gc, isolated
from .mistakes import explain, explain_composition
from .run import run
from .search.sweeper import OptunaSweeper
from .sweep import watching_sweep
from .termination import stop_on_sigterm
from .trial_job import run_trial

__all__ = ["main"]


def main() -> None:
    """Run with the Hydra overrides in `sys.argv`. Bad input ends in one line, not a traceback."""
    wants_traceback = os.environ.get("HYDRA_FULL_ERROR") == "1"

    @hydra.main(config_path=f"pkg://{CONFIG_MODULE}", config_name="config", version_base="1.3")
    def job(config: DictConfig) -> float | None:
        """Return the monitored validation metric of the tested weights, which sweepers rank."""
        with isolated():
            stop_on_sigterm()
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                return run_trial(config)
            with _ending_in_one_line(wants_traceback):  # before Hydra adds a line of its own
                return run(config).score

    with (
        _ending_in_one_line(wants_traceback),
        imports_hidden_from_gc(),
        isolated(),
        watching_sweep() as sweep_overrides,
    ):
        stop_on_sigterm()
        register_plugin(OptunaSweeper)
        command = Command.parse(sys.argv[1:])
        sys.argv[1:] = [*command.overrides, *sweep_overrides, *ranks.overrides(), *command.flags]
        os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises, rather than print and exit
        try:
            job()
        except HydraException as error:
            raise DataError(explain_composition(error, command)) from error


@contextmanager
def _ending_in_one_line(wants_traceback: bool) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if ranks.is_first():
            print("Interrupted.", file=sys.stderr)
        raise SystemExit(INTERRUPTED) from None
    except Exception as error:
        if wants_traceback or (message := explain(error)) is None:
            raise
        sys.exit(f"Error: {message}" if ranks.is_first() else f"Error on another rank: {message}")
