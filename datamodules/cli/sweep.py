"""Checks a sweep at its start and reports it at its end, under any sweeper and launcher."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, open_dict

from ..errors import DataError
from ..io import sharing
from . import ranks, settings
from .build import build_trainer
from .command import GROUPS
from .isolation import quieten_lightning
from .overrides import key_of, unresolved, values_of
from .own_code import make_importable
from .pairs import check_pair, no_such_model
from .ranking import REPEAT_KEYS, Ranking
from .trials import Trial, begin_sweep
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
            begin_sweep(folder)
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
    except BaseException:
        _report()
        raise
    finally:
        sharing.forget()
    trials = _report()
    if failed := sum(not trial.is_finished for trial in trials):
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
    if any(trial.status == "unfinished" for trial in trials):
        print(f"To go on, run the same command with hydra.sweep.dir={folder}", flush=True)
    if wants_plot:
        from .plots import plot_sweep

        plot_sweep(folder, ranking)
    return trials


def _prepare(config: DictConfig) -> None:
    typed = {key_of(text): values_of(text) for text in unresolved(config.hydra.overrides.task)}
    swept = {key for key, values in typed.items() if len(values) != 1}
    trainer, hook = config.trainer, config.hydra.sweeper.get("custom_search_space")
    make_importable(config, config.hydra, *([hook] if hook else []))
    if not swept & {*config.hydra.runtime.choices, *GROUPS}:  # else each trial checks its own
        settings.refuse_unread_keys(config, config.hydra, unresolved(config.hydra.overrides.task))
    if notice := cpu_notice(trainer.get("accelerator")):  # the trials' own logs are not shown
        print(notice, flush=True)
    if not swept & {"trainer.devices", "trainer.strategy"} and (
        trainer.get("devices") != 1 or "strategy" in trainer
    ):
        quieten_lightning()
        names = ("_target_", "accelerator", "devices", "strategy", "num_nodes")
        bare = OmegaConf.create({"trainer": {n: trainer[n] for n in names if n in trainer}})
        ranks.refuse_in_sweep(build_trainer(bare, Path(), [], logger=False))
    is_search = "optuna" in config.hydra.sweeper._target_.lower()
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
    choices = config.hydra.runtime.choices
    if not find_spec("optuna"):
        raise DataError(settings.needs_extra("A search", "sweep"))
    if swept & {"datamodule", "experiment", "monitor", "mode"}:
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
        config.hydra.sweeper.direction = None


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
