"""Checks a sweep at its start and reports it at its end, under any sweeper and launcher."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, open_dict

from ..errors import DataError
from . import ranks, settings
from .build import build_trainer
from .isolation import quieten_lightning
from .overrides import key_of, unresolved, values_of
from .pairs import check_pair, no_such_model
from .ranking import REPEAT_KEYS, Ranking
from .trials import Trial, record_files
from .unusable_gpu import cpu_notice


class _SweepRefused(BaseException):
    """Carries an error out of a Hydra callback, which would reduce an Exception to a warning."""


class SweepStart(Callback):
    """Checks a sweep, and notes its folder, which Hydra tells only to a callback.

    Hydra builds the instance, so `started` is on the class. It has the folder and whether to plot.
    """

    started: ClassVar[list[tuple[Path, bool]]] = []

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            _prepare(config)
            folder = Path(config.hydra.sweep.dir).absolute()
            for path in record_files(folder):  # of an earlier sweep into the same folder
                path.unlink()
        except Exception as error:
            raise _SweepRefused(error) from None
        self.started.append((folder, settings.wants_plots(config)))


@contextmanager
def watching_sweep() -> Iterator[list[str]]:
    """Yield the overrides that add `SweepStart`, and then report a sweep, however it ended."""
    SweepStart.started.clear()
    try:
        yield [f"++hydra.callbacks.freshbatch._target_={__name__}.{SweepStart.__name__}"]
    except _SweepRefused as refusal:
        raise refusal.args[0] from None
    except BaseException as error:
        trials = _report()
        # Optuna raises ValueError if no trial has a score, and we have a better message.
        if not (type(error) is ValueError and trials and all(t.score is None for t in trials)):
            raise
        if all(trial.status == "ok" for trial in trials):
            raise DataError("A search needs a validation set, and no trial had one.") from error
    else:
        trials = _report()
    if failed := sum(trial.status != "ok" for trial in trials):
        sys.exit(f"Error: {failed} of {len(trials)} trials failed.")


def _report() -> list[Trial]:
    if not SweepStart.started:
        return []
    folder, wants_plot = SweepStart.started.pop()
    if not (trials := Trial.load_all(folder)):
        return []
    ranking = Ranking.of(trials)
    ranking.write_csv(folder / "trials.csv")
    print(f"\n{ranking.format()}\n\nTrials: {folder / 'trials.csv'}", flush=True)
    if wants_plot:
        from .plots import plot_sweep

        plot_sweep(folder, ranking)
    return trials


def _prepare(config: DictConfig) -> None:
    typed = {key_of(text): values_of(text) for text in unresolved(config.hydra.overrides.task)}
    swept = {key for key, values in typed.items() if len(values) != 1}
    trainer = config.trainer
    if notice := cpu_notice(trainer.get("accelerator")):  # the trials' own logs are not shown
        print(notice, flush=True)
    if not swept & {"trainer.devices", "trainer.strategy"} and (
        trainer.get("devices") != 1 or "strategy" in trainer
    ):
        quieten_lightning()
        names = ("_target_", "accelerator", "devices", "strategy", "num_nodes")
        bare = OmegaConf.create({"trainer": {n: trainer[n] for n in names if n in trainer}})
        ranks.refuse_in_sweep(build_trainer(bare, Path(), [], logger=False))
    is_search = "optuna" in config.hydra.sweeper._target_
    for key in ("predictions", "export"):
        if (is_search or swept - {key}) and not config.hydra.job.chdir:
            _refuse_shared_output(key, typed.get(key, []))
    if is_search:
        _prepare_search(config, set(typed), swept)


def _refuse_shared_output(key: str, paths: list[Any]) -> None:
    for path in (path for path in paths if isinstance(path, str) and "${" not in path):
        raise DataError(
            f"Each trial would overwrite {path}. Give each its own: "
            f"'{key}=${{hydra:runtime.output_dir}}/{Path(path).name}'."
        )


def _prepare_search(config: DictConfig, typed: set[str], swept: set[str]) -> None:
    sweeper, choices = config.hydra.sweeper, config.hydra.runtime.choices
    if swept & {"datamodule", "monitor", "mode"}:
        raise DataError("A search follows one metric on one DataModule. Run one search for each.")
    if choices.get("search"):
        if repeated := swept.intersection(REPEAT_KEYS):
            raise DataError(
                f"A search would look for the luckiest {min(repeated)}. Search with one, then "
                "repeat the best settings with -m."
            )
        if "model" in swept:
            raise DataError("A search tunes the options of one model. Run one search for each.")
        if "model" not in config:
            raise DataError(no_such_model(choices))
        check_pair(config)
        _fit_space_to_model(config, typed, swept)
    if "hydra.sweeper.direction" not in map(key_of, unresolved(config.hydra.overrides.hydra)):
        sweeper.direction = f"{settings.direction(config, typed)}imize"
    if "max_failure_rate" in sweeper:
        sweeper.max_failure_rate = 1.0
    import optuna

    optuna.logging.set_verbosity(logging.WARNING)


def _fit_space_to_model(config: DictConfig, typed: set[str], swept: set[str]) -> None:
    """Drop the options that were typed, or that this model lacks, from the search space.

    A task's space names the options of all of its models.
    """
    space, absent = config.hydra.sweeper.params, object()
    with open_dict(space):
        for key in list(space):
            is_added = key.startswith("+")
            if key in typed or (
                not is_added and OmegaConf.select(config, key, default=absent) is absent
            ):
                del space[key]
    if not (searched := [*space, *sorted(swept)]):
        raise DataError("Nothing is left to search. Give a range: 'model.lr=interval(0.001,0.1)'.")
    print(f"Searching {', '.join(searched)} in {config.hydra.sweeper.n_trials} trials", flush=True)
