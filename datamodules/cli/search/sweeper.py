"""Launches a search's trials in batches, under any of Hydra's launchers."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from hydra.utils import get_method, instantiate
from omegaconf import DictConfig, OmegaConf

from ... import options
from ...errors import DataError
from ...io.cache import key_of as hash_of
from ..files import write_text
from ..pruning import PruningOptions
from ..trial_job import identity_of
from ..trials import Trial

if TYPE_CHECKING:  # it imports Optuna, which only a search needs
    from .study import Search

_DIRECTIONS = (None, "minimize", "maximize")


class OptunaSweeper(Sweeper):
    """`hydra/sweeper=optuna`. It reads its options from the config, in `setup`."""

    def __init__(self, **_: Any) -> None:
        pass

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._config, self.config, self.hydra_context = config, config, hydra_context
        self._launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )
        self._options: Any = OmegaConf.to_container(config.hydra.sweeper, resolve=True)
        self._folder = Path(config.hydra.sweep.dir).absolute()

    def sweep(self, arguments: list[str]) -> None:
        search, count, identity = self._start(arguments)
        size = options.whole_number("hydra.sweeper.n_jobs", self._options["n_jobs"], 1)
        trials = self._earlier_trials(identity)
        search.learn([])  # a stored study with another direction is refused now, if that is known
        for first in range(0, count, size):
            numbers = range(first, min(first + size, count))
            if new := [number for number in numbers if number not in trials]:
                for trial in search.propose(new):
                    trial.proposal["search"] = identity
                    trials[trial.number] = trial
            if first == 0:  # the others have the same keys
                self.validate_batch_is_legal([trials[0].proposal["overrides"]])
            search.learn(self._launch([trials[number] for number in numbers]))
        if (best := search.best()) is not None:
            results = {"name": "optuna", "best_params": best.params, "best_value": best.value}
            write_text(self._folder / "optimization_results.yaml", OmegaConf.to_yaml(results))
        elif all(trial.status == "ok" for trial in Trial.load_all(self._folder)):
            raise DataError("A search needs a validation set, and no trial had one.")

    def _start(self, arguments: list[str]) -> tuple["Search", int, str]:
        """The search, its number of trials, and a hash of all that decides those trials."""
        import optuna

        from .space import Space, is_grid
        from .stored import StoredStudy
        from .study import Search

        optuna.logging.set_verbosity(logging.WARNING)
        given = self._options
        ranges = [f"{key}={value}" for key, value in (given["params"] or {}).items()]
        space = Space.of([*ranges, *arguments], given["search_space"] or {})
        count = options.whole_number("hydra.sweeper.n_trials", given["n_trials"], 1)
        if is_grid(given["sampler"]):
            count = min(count, math.prod(map(len, space.grid().values())))
        if given["direction"] not in _DIRECTIONS:
            raise DataError("hydra.sweeper.direction must be minimize, maximize or null.")
        prunes = options.flag("hydra.sweeper.prune", given["prune"])
        pruning = PruningOptions(**given["pruning"]) if prunes else None
        storage = given["storage"]
        storage = instantiate(storage) if isinstance(storage, dict) else storage
        stored = StoredStudy(storage, given["study_name"])
        hook = given["custom_search_space"]
        extend = partial(get_method(hook), self._config) if hook else None
        search = Search(space, given["sampler"], pruning, stored, given["direction"], extend)
        deciding = {key: own for key, own in given.items() if key not in ("n_trials", "n_jobs")}
        return search, count, hash_of(identity_of(self._config), deciding, sorted(arguments))

    def _earlier_trials(self, identity: str) -> dict[int, Trial]:
        """The trials that this very search has proposed in its folder before."""
        earlier = Trial.load_all(self._folder, earlier=True)
        own = [trial for trial in earlier if trial.proposal.get("search") == identity]
        if not all(trial.has_same_inputs for trial in own):
            print("The data or the code has changed, so the search starts again.", flush=True)
            return {}
        if finished := sum(trial.is_finished for trial in own):
            print(f"Trials finished earlier: {finished}", flush=True)
        for trial in own:
            if trial.is_finished and trial.number < self._options["n_trials"]:
                trial.save(self._folder)
        return {trial.number: trial for trial in own}

    def _launch(self, batch: Sequence[Trial]) -> list[Trial]:
        """Run the batch's trials from its first unfinished one, and return their new records."""
        if due := [trial for trial in batch if not trial.is_finished]:
            for trial in due:
                # A job that has outlived its sweep may have ended since.
                current = Trial.find(self._folder, trial.number)
                is_same = current is not None and current.proposal == trial.proposal
                (current if current and is_same else trial).save(self._folder)
            span = [own for own in batch if due[0].number <= own.number <= due[-1].number]
            overrides = [trial.proposal["overrides"] for trial in span]
            for job in self._launcher.launch(overrides, initial_job_idx=span[0].number):
                _ = job.return_value  # raises what the job did, which is never a trial's own fault
        return [Trial.find(self._folder, trial.number) or trial for trial in batch]
