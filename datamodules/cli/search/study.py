"""Proposes a search's trials from the results so far, and keeps both in the trials' records."""

import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import optuna
from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.trial import TrialState

from ...errors import DataError
from ..overrides import key_of, values_of
from ..pruning import Bar, PruningOptions
from ..trials import Trial
from .space import Space, build_sampler
from .stored import TRIAL_ID, StoredStudy


class Search:
    """The direction comes from the first trial that finishes, as a model may choose the metric."""

    def __init__(
        self,
        space: Space,
        sampler: Mapping[str, Any],
        pruning: PruningOptions | None,
        stored: StoredStudy,
        direction: str | None,
        extend: Callable[[Any], None] | None,
    ) -> None:
        self._space, self._sampler, self._pruning = space, sampler, pruning
        self._stored, self._direction, self._extend = stored, direction, extend
        self._waiting: list[Any] = []  # those that ended before the direction was known

    def propose(self, numbers: Sequence[int]) -> list[Trial]:
        known = [*self._stored.trials(), *self._waiting]
        direction = self._direction or self._stored.direction or "minimize"
        sampler = build_sampler(self._sampler, self._space, len(known))
        study = optuna.create_study(sampler=sampler, direction=direction)
        try:
            study.add_trials(known)
            asked = [study.ask(self._space.searched) for _ in numbers]
        except ValueError as error:
            raise DataError(f"The search does not fit its study: {error}") from error
        for trial in asked:
            for key, value in self._space.fixed.items():
                trial.set_user_attr(key, value)
            if self._extend:
                self._extend(trial)
        finished = [own.intermediate_values for own in known if own.state == TrialState.COMPLETE]
        curves = [[curve[step] for step in sorted(curve)] for curve in finished]
        bar = self._pruning.bar(curves, direction == "maximize") if self._pruning else Bar()
        proposed = study.get_trials(deepcopy=False)[len(known) :]
        return [self._record(*pair, bar) for pair in zip(numbers, proposed, strict=True)]

    def learn(self, trials: Sequence[Trial]) -> None:
        modes = (f"{trial.mode}imize" for trial in trials if trial.is_finished)
        self._direction = self._direction or next(modes, None)
        self._waiting += map(_for_optuna, trials)
        if self._direction is not None:
            self._stored.add(self._waiting, self._direction)
            self._waiting = []

    def best(self) -> Any:
        """The study's best trial, which may be from an earlier search, or None."""
        complete = [trial for trial in self._stored.trials() if trial.state == TrialState.COMPLETE]
        pick = max if self._direction == "maximize" else min
        return pick(complete, key=lambda trial: trial.value, default=None)

    def _record(self, number: int, proposed: Any, bar: Bar) -> Trial:
        texts = [f"{key}={value}" for key, value in (proposed.params | self._space.fixed).items()]
        distributions = {k: distribution_to_json(v) for k, v in proposed.distributions.items()}
        proposal = {
            "overrides": texts,
            "bar": asdict(bar),
            "params": proposed.params,
            "distributions": distributions,
            "id": uuid.uuid4().hex,
            "user_attrs": proposed.user_attrs,
            "system_attrs": proposed.system_attrs,
        }
        overrides = {key_of(text): values_of(text)[0] for text in texts}
        return Trial(number, "", overrides, proposal=proposal)


def _for_optuna(trial: Trial) -> Any:
    state = {"ok": TrialState.COMPLETE, "pruned": TrialState.PRUNED}.get(trial.status)
    own = trial.proposal
    return optuna.trial.create_trial(
        state=TrialState.FAIL if state is None or trial.score is None else state,
        value=trial.score if state is not None else None,
        params=own["params"],
        distributions={k: json_to_distribution(v) for k, v in own["distributions"].items()},
        # A trial that failed runs again when its search is resumed, and may then end otherwise.
        user_attrs=own["user_attrs"] | {TRIAL_ID: f"{own['id']} {trial.status}"},
        system_attrs=own["system_attrs"],
        intermediate_values={at: math.nan if v is None else v for at, v in enumerate(trial.curve)},
    )
