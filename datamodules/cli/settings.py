"""Checks the config's own keys and the Trainer's, before any data is read."""

import difflib
import inspect
import re
from collections.abc import Collection, Iterable
from functools import cache
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from lightning.pytorch import Trainer
from lightning.pytorch.accelerators import AcceleratorRegistry
from lightning.pytorch.strategies import StrategyRegistry
from omegaconf import DictConfig, ListConfig, OmegaConf

from .. import options
from ..errors import DataError
from .overrides import key_of
from .saved_config import LIST_GROUPS, referred_to

_LOWER_IS_BETTER = re.compile(r"loss|mae|r?mse|error|mean_rank|mr")
_HIGHER_IS_BETTER = re.compile(
    r"(\w+_)?(accuracy|ndcg|recall|precision|hits?|hit_rate|mrr|map|auc|ap|f1|coverage)|fever_score"
)
_KINDS = {
    bool: "true, false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "a mapping",
    type(None): "null",
}
# Values below these get past the Trainer's constructor, and fail or do nothing later.
_TRAINER_MINIMA = {
    "accumulate_grad_batches": 1,
    "check_val_every_n_epoch": 1,
    "gradient_clip_val": 0,
    "log_every_n_steps": 0,
    "min_epochs": 0,
    "min_steps": 0,
    "num_sanity_val_steps": -1,
}


def check(config: DictConfig, typed: Collection[str]) -> None:
    """Check the config, and set `mode` if the `typed` keys have a monitor but no mode."""
    for name in ("datamodule", "model", "trainer"):
        _require_target(name, config.get(name))
    for group in LIST_GROUPS:
        for key, node in entries_of(config, group).items():
            _require_target(f"{group}.{key}", node)
    if config.baseline not in (None, False):
        if not isinstance(config.baseline, DictConfig) or "name" not in config.baseline:
            raise DataError(f"baseline must be null, or have a name and a model: {config.baseline}")
        _require_target("baseline.model", config.baseline.get("model"))
    if not isinstance(config.monitor, str):
        raise DataError(f"monitor must name a metric, such as val/loss, not {config.monitor!r}.")
    config.mode = direction(config, typed)
    options.optional_whole_number("patience", config.patience, 0)
    options.number("min_delta", config.min_delta, 0)
    if options.whole_number("seed", config.seed, 0) >= 2**32:
        raise DataError("seed must be below 2**32.")
    for name in ("fit", "test", "tensorboard"):
        options.flag(name, config[name])
    for name in ("refit", "auto_monitor"):
        options.flag(name, config.get(name, False))
    for name in ("ckpt_path", "init_from", "predictions", "export"):
        if not isinstance(config.get(name), str | None):
            raise DataError(f"{name} must be a path or null, not {config[name]!r}.")
    if "init_from" in typed and config.init_from is not None and not config.fit:
        raise DataError("init_from starts a new training. With fit=false, pass ckpt_path= instead.")
    if not any(map(config.get, ("fit", "test", "refit", "predictions", "export"))):
        raise DataError("With fit=false and test=false there is nothing to do. Pass predictions=.")
    for name in ("plots", "strong_baselines"):
        if config.get(name, "auto") != "auto" and not isinstance(config[name], bool):
            raise DataError(f"{name} must be one of auto, true, false, not {config[name]!r}.")
    if config.plots is True and not find_spec("matplotlib"):
        raise DataError(needs_extra("plots=true", "plot"))
    if config.tensorboard and not (find_spec("tensorboard") or find_spec("tensorboardX")):
        raise DataError(needs_extra("tensorboard=true", "tensorboard"))
    trainer: Any = OmegaConf.to_container(config.trainer, resolve=True)
    for name, value in trainer.items():
        if name in _trainer_types():
            _check_trainer_value(name, value)


def entries_of(config: DictConfig, group: str) -> dict[str, Any]:
    """The configs under `callbacks` or `logger` by name. One that is null has been turned off."""
    node = config.get(group)
    if node is None or group in referred_to(OmegaConf.to_container(config.trainer)):
        return {}  # with trainer.logger=${logger}, the Trainer gets them already
    if isinstance(node, ListConfig):
        return {str(at): own for at, own in enumerate(node)}
    if not isinstance(node, DictConfig) or "_target_" in node:
        return {"own": node}
    return {str(key): own for key, own in node.items() if own is not None}


def refuse_unread_keys(config: DictConfig, hydra: Any, overrides: Iterable[str]) -> None:
    """Refuse a `+key=value` that no option has and no interpolation reads, as it is a mistake."""
    for text in (text for text in overrides if text.startswith("+")):
        name = re.split("[.@]", key_of(text))[0]
        known = [*_root_keys(), "hydra"]
        if name in known or "@" in key_of(text) or name in hydra.runtime.choices:
            continue
        if any(Path(source.path, name).is_dir() for source in hydra.runtime.config_sources):
            continue  # a group of the user's, of which several files were chosen
        trees = [OmegaConf.to_container(config), OmegaConf.to_container(hydra)]
        if name not in referred_to(trees):
            owners = [g for g in ("datamodule", "model") if name in (config.get(g) or ())]
            owners += ["trainer"] * (name in _trainer_types())
            problem = f"Nothing reads +{key_of(text)}"
            if owners:
                raise DataError(f"{problem}. Did you mean {owners[0]}.{name}?")
            raise DataError(
                no_such(problem, name, known, "To label a run, use tags=. The keys are")
            )


def choose_monitor(config: DictConfig, typed: Collection[str], model: object) -> None:
    """Under `auto_monitor`, follow the metric that the model names, in place of val/loss."""
    is_free = config.monitor == "val/loss" and "monitor" not in typed
    if (
        config.get("auto_monitor")
        and is_free
        and isinstance(named := getattr(model, "monitor", None), str)
    ):
        config.monitor = named
        config.mode = direction(config, {*typed, "monitor"})


def direction(config: DictConfig, typed: Collection[str]) -> str:
    """Return "min" or "max", going by the metric's name if only the monitor was typed.

    The DataModule's `mode` is meant for its own monitor, and would be wrong for half the others.
    """
    name = str(config.monitor).rpartition("/")[2].partition("@")[0]
    if "monitor" in typed and "mode" not in typed:
        if _LOWER_IS_BETTER.fullmatch(name) or name.endswith("_loss"):
            return "min"
        if _HIGHER_IS_BETTER.fullmatch(name):
            return "max"
    return str(options.one_of("mode", config.mode, Literal["min", "max"]))


def wants_plots(config: DictConfig) -> bool:
    return config.get("plots") is not False and find_spec("matplotlib") is not None


def needs_extra(feature: str, extra: str) -> str:
    return f"{feature} needs the {extra} extra: pip install 'freshbatch[{extra}]'"


def no_such(problem: str, name: str, known: Iterable[str], advice: str = "Choose from") -> str:
    """Word an error that suggests the nearest valid choice, and then lists all of them."""
    choices = list(known)
    nearest = "".join(f" Did you mean {n}?" for n in difflib.get_close_matches(name, choices, 1))
    return f"{problem}.{nearest} {advice}: {', '.join(choices)}."


def trainer_argument(name: str) -> str:
    known = inspect.signature(Trainer).parameters
    if name not in known:
        raise DataError(no_such(f"trainer has no option {name}", name, sorted(known)))
    return name


def _require_target(name: str, node: Any) -> None:
    if not isinstance(node, DictConfig) or not isinstance(node.get("_target_"), str):
        raise DataError(f"{name} must be a config with a _target_, not {node!r}.")


@cache
def _root_keys() -> list[str]:
    own = OmegaConf.create((resources.files("freshbatch.conf") / "config.yaml").read_text("utf-8"))
    keys = [str(key) for key in own if key not in ("defaults", "hydra")]
    return ["datamodule", "model", *LIST_GROUPS, *keys]


@cache
def _trainer_types() -> dict[str, Any]:
    return get_type_hints(Trainer.__init__)


def _check_trainer_value(name: str, value: Any) -> None:
    """The Trainer takes "no" for true, and 1.5 epochs, so hold values to its annotations."""
    if isinstance(value, dict) and "_target_" in value:
        return
    hint = _trainer_types()[name]
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    words = [word for one in members if get_origin(one) is Literal for word in get_args(one)]
    kinds = [kind for one in members if (kind := get_origin(one) or one) in _KINDS]
    if name == "logger":
        kinds.append(list)
    if type(value) not in kinds and value not in words:
        choices = dict.fromkeys([*map(str, words), *(_KINDS[kind] for kind in kinds)])
        raise DataError(f"trainer.{name} must be one of: {', '.join(choices)}; not {value!r}.")
    if name in ("accelerator", "strategy") and value not in (names := _usable(name)):
        raise DataError(no_such(f"trainer.{name}={value} is not available", value, names))
    if name in _TRAINER_MINIMA and value is not None:
        options.number(f"trainer.{name}", value, _TRAINER_MINIMA[name])


def _usable(name: str) -> list[str]:
    if name == "strategy":
        return ["auto", *sorted(StrategyRegistry)]
    kinds = {key: entry["accelerator"] for key, entry in AcceleratorRegistry.items()}
    present = sorted(key for key, accelerator in kinds.items() if accelerator.is_available())
    return ["auto", *present, *(["gpu"] if {"cuda", "mps"} & {*present} else [])]
