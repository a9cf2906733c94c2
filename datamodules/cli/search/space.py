"""Turns Hydra's ranges into Optuna's distributions, and builds the sampler."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import optuna
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Transformer
from hydra.utils import get_class, instantiate
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from ...errors import DataError
from ..settings import no_such

# A config may have these for any sampler, although some samplers or releases of Optuna lack them.
_IGNORED_IF_UNKNOWN = (
    *("consider_endpoints", "consider_magic_clip", "consider_prior", "inc_popsize"),
    *("n_ehvi_candidates", "n_startup_trials", "prior_weight", "restart_strategy", "sigma0"),
    *("warn_independent_sampling", "x0"),
)
_SEED_STRIDE = 1_000_003


@dataclass(frozen=True)
class Space:
    """The distribution of each searched key, and the value of each other, as it was typed."""

    searched: dict[str, Any]
    fixed: dict[str, str]

    @classmethod
    def of(cls, overrides: Sequence[str], described: Mapping[str, Mapping[str, Any]]) -> Self:
        """`described` is the sweeper's `search_space`. A later override of a key wins."""
        space = cls({key: _of_description(**own) for key, own in described.items()}, {})
        for override in OverridesParser.create().parse_overrides(list(overrides)):
            key = override.get_key_element()
            space.searched.pop(key, None)
            space.fixed.pop(key, None)
            if override.is_sweep_override():
                space.searched[key] = _of_override(override)
            else:
                space.fixed[key] = override.get_value_element_as_str()
        return space

    def grid(self) -> dict[str, list[Any]]:
        values = {}
        for key, own in self.searched.items():
            if isinstance(own, CategoricalDistribution):
                values[key] = list(own.choices)
            elif own.step is None:
                raise DataError(f"A grid needs choices or a range for {key}, and not an interval.")
            else:  # as in Hydra's own grids, a range leaves out its end
                count = round((own.high - own.low) / own.step)
                values[key] = [own.low + at * own.step for at in range(count)]
        return values


def is_grid(sampler: Mapping[str, Any]) -> bool:
    return issubclass(get_class(sampler["_target_"]), optuna.samplers.GridSampler)


def build_sampler(config: Mapping[str, Any], space: Space, trials_so_far: int) -> Any:
    """Each batch gets a sampler of its own, so a search that is resumed proposes the same."""
    kind = get_class(config["_target_"])
    known, given = inspect.signature(kind).parameters, {}
    for name, value in config.items():
        if name in known:
            given[name] = instantiate(value) if isinstance(value, dict) else value
        elif not name.startswith("_") and name not in _IGNORED_IF_UNKNOWN:
            raise DataError(no_such(f"{kind.__name__} has no option {name}", name, known))
    if is_grid(config):  # its seed orders the grid, which must stay the same
        given["search_space"] = space.grid()
    elif given.get("seed") is not None:
        given["seed"] = (given["seed"] + _SEED_STRIDE * trials_so_far) % 2**32
    with warnings.catch_warnings(action="ignore" if trials_so_far else None):
        return kind(**given)


def _of_override(override: Override) -> Any:
    sweep: Any = override.value()
    try:
        if override.is_interval_sweep():
            is_whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
            kind = IntDistribution if is_whole else FloatDistribution
            return kind(sweep.start, sweep.end, log="log" in sweep.tags)
        if override.is_range_sweep() and not sweep.shuffle:
            is_whole = all(isinstance(part, int) for part in (sweep.start, sweep.stop, sweep.step))
            kind = IntDistribution if is_whole else FloatDistribution
            return kind(sweep.start, sweep.stop, step=sweep.step)
        return CategoricalDistribution(list(override.sweep_iterator(Transformer.encode)))
    except ValueError as error:
        raise DataError(f"{override.input_line} cannot be searched: {error}") from error


def _of_description(type: str, choices: Any = None, step: Any = None, **bounds: Any) -> Any:
    if type == "categorical":
        return CategoricalDistribution(choices)
    if type == "int":
        return IntDistribution(**bounds, step=step or 1)
    return FloatDistribution(**bounds, step=step)
