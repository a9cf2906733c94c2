"""Stores a run's config in its checkpoints, and restores it for a later command."""

import copy
import glob
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from omegaconf import DictConfig, OmegaConf

from ..errors import DataError
from .overrides import key_of, values_of

RUN_KEY = "freshbatch_run"
_FORMAT = 1

# These keys say what one command does, so a later command does not inherit them.
_ACTIONS = (
    "ckpt_path",
    "fit",
    "test",
    "refit",
    "predictions",
    "query",
    "export",
    "plots",
    "datamodule.predict_seeds",
    "datamodule.predict_split",
)
# A command that only evaluates does not inherit these, as it may well run on another machine.
_TRAINING_ONLY = (
    *(f"trainer.{name}" for name in ("accelerator", "devices", "strategy", "num_nodes")),
    "datamodule.device",
    "tensorboard",
    "logger",
)
# These groups have an entry for each of their files, and a command can choose several.
LIST_GROUPS = ("callbacks", "logger")
_PATHS = (
    "source",
    "seeds",
    "candidates",
    "eval_negatives",
    "ids",
    "user_features",
    "item_features",
)
# Hydra calls whatever a _target_ names, which would undo the safety of a weights_only load.
_TRUSTED = re.compile(
    r"(freshbatch(\.models(\.(item_classifier|retriever))?)?"
    r"|lightning\.pytorch(\.(callbacks|loggers|profilers|strategies))?)\.[A-Z]\w*"
)


@dataclass(frozen=True)
class SavedConfig:
    """A config as plain values, which a `weights_only` load accepts.

    Attributes:
        values: The config, resolved.
        derived: The keys that were interpolations, such as datamodule.seed.
        choices: The file that each config group used.
        cwd: The folder that relative paths started from.
        before_refit: For a refit, the values that the keys it changed had in the user's own run.
    """

    values: dict[str, Any]
    derived: list[str]
    choices: dict[str, str]
    cwd: str
    before_refit: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, config: DictConfig, choices: Mapping[str, Any]) -> Self:
        raw = _leaves(OmegaConf.to_container(config))
        values: Any = OmegaConf.to_container(config, resolve=True, enum_to_str=True)
        return cls(
            _rewrite(values, lambda value: str(value) if isinstance(value, Path) else value),
            [key for key, value in raw if _is_interpolation(value)],
            {group: name for group, name in choices.items() if not group.startswith("hydra/")},
            str(Path.cwd()),
        )

    def stored(self) -> dict[str, Any]:
        return {"format": _FORMAT, **vars(self)}

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Self:
        if stored["format"] > _FORMAT:
            raise DataError(
                f"The checkpoint's config has format {stored['format']}, and this freshbatch reads "
                f"up to {_FORMAT}. Upgrade freshbatch."
            )
        return cls(**{own.name: stored[own.name] for own in fields(cls) if own.name in stored})

    def without_refit(self) -> Self:
        """The config that the user asked for. A run that starts from a refit must validate too."""
        values = copy.deepcopy(self.values)
        for key, value in self.before_refit.items():
            group, name = key.split(".")
            values[group][name] = value
        return replace(self, values=values, before_refit={})

    def applies_to(self, overrides: Sequence[str]) -> bool:
        """Whether to restore this config, which another DataModule or experiment replaces."""
        typed = [text for text in overrides if key_of(text) in ("datamodule", "experiment")]
        return all(values_of(text) == [self.choices.get(key_of(text))] for text in typed)

    def restore(self, config: DictConfig, overrides: Sequence[str], groups: set[str]) -> DictConfig:
        """Return `config` with the saved values, except where `overrides` say otherwise."""
        composed: Any = OmegaConf.to_container(config)
        typed = {key_of(text): text for text in overrides}
        kept = [*_ACTIONS, *(() if config.fit else _TRAINING_ONLY)]
        kept += [key for key in self.derived if _is_interpolation(_find(composed, key))]
        kept += [key for key in typed if key not in groups or key in LIST_GROUPS]
        kept += [
            group  # another file of a group replaces the node of that name
            for group in groups & typed.keys()
            if values_of(typed[group]) != [self.choices.get(group)]
            and _find(composed, f"{group}._target_") != _find(self.values, f"{group}._target_")
        ]
        values = _overlay(composed, _rewrite(self.with_found_paths(), escaped))
        for key in kept:
            _copy(key, composed, values)
        for target in targets_in(values) - targets_in(composed):
            if not _TRUSTED.fullmatch(target):
                raise DataError(
                    f"The checkpoint's run used {target}, and a checkpoint may not import code. "
                    "Pass the --config-dir or the overrides that name it, as that run did."
                )
        restored: DictConfig = OmegaConf.create(values)
        OmegaConf.set_struct(restored, True)
        return restored

    def with_found_paths(self) -> dict[str, Any]:
        def find(path: Any) -> Any:
            if not isinstance(path, str) or Path(path).exists():
                return path
            if Path(self.cwd, path).exists():
                return str(Path(self.cwd, path))
            pattern = str(Path(glob.escape(self.cwd), path))
            return pattern if not _matches(path) and _matches(pattern) else path

        datamodule = self.values["datamodule"]
        paths = {name: _rewrite(datamodule[name], find) for name in _PATHS if name in datamodule}
        return self.values | {"datamodule": datamodule | paths}


def _matches(pattern: str) -> bool:
    return any(glob.iglob(pattern, recursive=True))  # noqa: PTH207 - Path's own needs a relative one


def _overlay(below: Any, above: Any) -> Any:
    """Merge `above` into `below`, so that options newer than the checkpoint keep their defaults."""
    if not isinstance(below, dict) or not isinstance(above, dict):
        return above
    if below.get("_target_") != above.get("_target_"):
        return above
    return below | {key: _overlay(below.get(key), value) for key, value in above.items()}


def _find(tree: Any, key: str) -> Any:
    for name in key.split("."):
        tree = tree.get(name) if isinstance(tree, dict) else None
    return tree


def _copy(key: str, source: dict[str, Any], target: dict[str, Any]) -> None:
    """Make `target` agree with `source` at `key`, which `source` may lack."""
    name, _, rest = key.partition(".")
    if rest and isinstance(target.get(name), dict) and isinstance(source.get(name), dict):
        _copy(rest, source[name], target[name])
    elif name in source:
        target[name] = source[name]
    else:
        target.pop(name, None)


def _rewrite(tree: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(tree, dict):
        return {key: _rewrite(value, change) for key, value in tree.items()}
    return [_rewrite(value, change) for value in tree] if isinstance(tree, list) else change(tree)


def _leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if isinstance(value, dict | list):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def targets_in(tree: Any) -> set[str]:
    return {str(value) for key, value in _leaves(tree) if key.endswith("_target_")}


def referred_to(tree: Any) -> set[str]:
    """The names that the interpolations in `tree` hold, such as "seed" for ${oc.select:seed,0}."""
    texts = [value for _, value in _leaves(tree) if _is_interpolation(value)]
    return {name for text in texts for name in re.findall(r"[\w-]+", text[text.index("${") :])}


def _is_interpolation(value: Any) -> bool:
    return isinstance(value, str) and "${" in value


def escaped(value: Any) -> Any:
    """Escape saved text, so that it cannot read the environment through ${oc.env:...}."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
