"""Runs one job of a sweep. The job always leaves a record, and its failure stops no other."""

import gc
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from ..compat.hydra_plugin import PLUGIN_MODULE
from ..io import sharing
from ..io.cache import key_of as hash_of
from .files import set_aside
from .mistakes import explain, is_from_launcher
from .overrides import key_of, unresolved, values_of
from .paired import USERS_FILE
from .pruning import Bar
from .report import one_line
from .run import run
from .saved_config import targets_in
from .termination import Terminated, stop_if_asked
from .trials import Trial, digest_of, record_path

log = logging.getLogger("freshbatch")

_DATA_PREFIX = "Data: "


def run_trial(config: DictConfig) -> float | None:
    """Return the score, or None after a failure, so that any sweeper goes on."""
    hydra = HydraConfig.get()
    sweep_folder, folder = Path(hydra.runtime.cwd, hydra.sweep.dir), Path(hydra.runtime.output_dir)
    overrides = {key_of(text): values_of(text)[0] for text in unresolved(hydra.overrides.task)}
    trial = Trial(hydra.job.num, str(folder), overrides, config=identity_of(config))
    last = folder / "checkpoints" / "last.ckpt"
    with _locked(record_path(sweep_folder, trial.number)):
        before = Trial.find(sweep_folder, trial.number) or Trial(trial.number, "", {})
        is_same = before.config == trial.config and before.has_same_inputs
        if is_same and before.is_finished:
            before.folder, before.overrides = trial.folder, overrides
            before.save(sweep_folder)
            print(f"Trial {trial.number}: finished earlier", flush=True)
            return before.score
        if not (is_same and before.status == "unfinished"):
            set_aside(last)  # before the record is saved, which would vouch for it
        (folder / USERS_FILE).unlink(missing_ok=True)
        if hydra.sweeper._target_.startswith(PLUGIN_MODULE):
            trial.proposal = before.proposal
        trial.save(sweep_folder)
        # The bars of jobs side by side would garble.
        if not hydra.launcher._target_.endswith(".BasicLauncher"):
            OmegaConf.update(config, "trainer.enable_progress_bar", False, force_add=True)
        _carry_out(trial, config, last if last.exists() else None)
        trial.save(sweep_folder)
    print(describe_trial(trial), flush=True)
    gc.collect()  # a Trainer and its DataModule refer to each other, and hold the device's memory
    stop_if_asked()
    return trial.score


def identity_of(config: DictConfig) -> str:
    """Hash a job's config, with its interpolations as they were typed."""
    values = OmegaConf.to_container(config, enum_to_str=True)
    assert isinstance(values, dict)
    return hash_of(repr({key: value for key, value in values.items() if key != "hydra"}))


def describe_trial(trial: Trial) -> str:
    words = [] if trial.status == "ok" and trial.score is not None else [trial.status]
    words += [] if trial.score is None else [f"{trial.monitor} {trial.score:.4f}"]
    return f"Trial {trial.number}: {', '.join(words)}, {trial.seconds} s"


def _carry_out(trial: Trial, config: DictConfig, resume: Path | None) -> None:
    """Run the trial, and fill in its record. It stays unfinished if it is stopped from outside."""
    start, log_handler = time.monotonic(), _TrialLogHandler(trial)
    _silence_console()
    log.addHandler(log_handler)
    try:
        with sharing.enabled():
            result = run(config, resume, Bar(**trial.proposal["bar"]) if trial.proposal else None)
    except (Exception, SystemExit) as error:
        is_ctrl_c = isinstance(error.__context__, KeyboardInterrupt)
        if is_ctrl_c or isinstance(error, Terminated) or is_from_launcher(error):
            raise
        sharing.forget()  # it may have run out of memory
        message = explain(error)
        trial.status = "failed"
        trial.error = message or one_line(f"{type(error).__name__}: {error}")
        log.error("Error: %s", trial.error, exc_info=message is None)
    else:
        trial.status = "pruned" if result.is_pruned else "ok"
        trial.monitor, trial.mode, trial.curve = result.monitor, result.mode, result.curve
        trial.score, trial.metrics = result.score, dict(result.metrics)
        trial.checkpoint = str(result.checkpoint or "")
        files = [*result.inputs, *_files_of_own_classes(config), *_starting_checkpoints(config)]
        trial.inputs = {str(path): digest_of(path) for path in files}
    finally:
        log.removeHandler(log_handler)
    trial.seconds = round(time.monotonic() - start, 1)


def _files_of_own_classes(config: DictConfig) -> list[Path]:
    targets = targets_in(OmegaConf.to_container(config))
    names = {target.rpartition(".")[0] for target in targets}
    own = [name for name in names if name.partition(".")[0] not in ("freshbatch", "lightning")]
    files = (getattr(sys.modules.get(name), "__file__", None) for name in own)
    return [Path(file).absolute() for file in files if file]


def _starting_checkpoints(config: DictConfig) -> list[Path]:
    paths = (config.get(key) for key in ("ckpt_path", "init_from"))
    return [Path(path).expanduser().absolute() for path in paths if path]


@contextmanager
def _locked(record: Path) -> Iterator[None]:
    """Wait for a job of the same trial that has outlived its sweep, as one on a cluster does."""
    import filelock

    record.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # a file system without locks
            stack.enter_context(filelock.FileLock(record.with_suffix(".lock")))
        yield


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
