"""Parses the command line, and completes it for Hydra."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf

from ..compat.hydra_flags import parse_flags
from ..errors import DataError
from .checkpoints import SavedRun
from .overrides import key_of, repair_overrides, values_of
from .saved_config import LIST_GROUPS
from .settings import no_such, trainer_argument

CONFIG_MODULE = "freshbatch.conf"
GROUPS = ("datamodule", "model", "search", "experiment", *LIST_GROUPS)
_OPTIONAL_GROUPS = ("experiment", *LIST_GROUPS)


@dataclass(frozen=True)
class Command:
    """Hydra's flags, such as --multirun, and the key=value overrides, repaired and completed."""

    flags: list[str]
    overrides: list[str]
    config_name: str
    config_dir: str | None

    @classmethod
    def parse(cls, arguments: list[str]) -> Self:
        given = parse_flags(arguments)
        flags = [argument for argument in arguments if argument not in given.overrides]
        is_search = any(text.startswith("search=") for text in given.overrides)
        if is_search and not (given.multirun or given.cfg or given.info or given.run):
            flags.append("--multirun")
        repaired = repair_overrides([*given.overrides, *flags])
        overrides = [
            own
            for text in repaired[: len(repaired) - len(flags)]
            for own in _allow_mapping(_allow_trainer_argument(text))
        ]
        command = cls(flags, overrides, given.config_name or "config", given.config_dir)
        command = replace(command, overrides=list(map(command._usual_choice, overrides)))
        for text in (overrides := command.overrides):
            command._refuse_unnamed_choice(text)
        return replace(command, overrides=[*command._saved_choices(), *overrides])

    def compose(self, overrides: list[str]) -> DictConfig:
        """Compose the config with `overrides` in place of the command's own."""
        with initialize_config_module(CONFIG_MODULE, version_base="1.3"):
            return compose(self.config_name, [*self._search_path(), *overrides], True)

    def choices(self, group: str) -> list[str]:
        """The names of the files in a config group, the user's own included."""
        with initialize_config_module(CONFIG_MODULE, version_base="1.3"):
            loader = GlobalHydra.instance().config_loader()
            return loader.get_group_options(
                group, config_name=self.config_name, overrides=self._search_path()
            )

    def _usual_choice(self, override: str) -> str:
        """Hydra refuses logger=null, and also +experiment=x for a group that has a default."""
        group = key_of(override)
        if group in _OPTIONAL_GROUPS and override == f"{group}=null":
            return f"{group}=[]"
        is_added = override.startswith("+") and group in _OPTIONAL_GROUPS
        has_default = is_added and group in self.compose([]).hydra.runtime.choices
        return override.lstrip("+") if has_default else override

    def _refuse_unnamed_choice(self, override: str) -> None:
        """Refuse model=null and model=3, on which Hydra would end in a traceback."""
        group = override.partition("=")[0]
        kinds = (str, list) if group in _OPTIONAL_GROUPS else (str,)
        if group in GROUPS and not all(isinstance(value, kinds) for value in values_of(override)):
            advice = f"Pass {group}= with one of"
            raise DataError(no_such(f"There is no {override}", "", self.choices(group), advice))

    def _search_path(self) -> list[str]:
        if self.config_dir is not None:
            return [f"hydra.searchpath=['file://{Path(self.config_dir).absolute()}']"]
        return [text for text in self.overrides if key_of(text) == "hydra.searchpath"]

    def _saved_choices(self) -> list[str]:
        """Return the checkpoint's choices of groups, so that Hydra knows their options."""
        typed = {key_of(text): text for text in self.overrides}
        key = "ckpt_path" if "ckpt_path" in typed else "init_from"
        paths = values_of(typed[key]) if key in typed else []
        if len(paths) != 1 or not isinstance(paths[0], str) or "${" in paths[0]:
            return []
        if (saved := SavedRun(paths[0], key).config) is None or not saved.applies_to(
            self.overrides
        ):
            return []
        if "model" in typed:
            self._refuse_other_preset(paths[0], saved.choices, values_of(typed["model"]))
        chosen = [
            f"{group}={saved.choices[group]}"
            for group in ("datamodule", "model")
            if group not in typed and saved.choices.get(group) in self.choices(group)
        ]
        # Composed again, these write to the new run's folder, and not to the earlier one's.
        trains = values_of(typed.get("fit", "fit=true")) != [False]
        for group in (group for group in LIST_GROUPS if trains and group not in typed):
            entries = saved.values.get(group) or ()
            if names := [name for name in entries if name in self.choices(group)]:
                chosen.append(f"{group}=[{','.join(names)}]")
        return chosen

    def _refuse_other_preset(self, path: str, saved: dict[str, str], typed: list[Any]) -> None:
        """Refuse model=mlp for a checkpoint of model=gmf, and the like.

        Both files name one class, so the checkpoint's options would silently replace the file's.
        """
        own = saved.get("model")
        others = [name for name in typed if isinstance(name, str) and name != own]
        if not others or not {own, *others} <= {*self.choices("model")}:
            return

        def options(name: str | None) -> Any:
            return OmegaConf.to_container(self.compose([f"model={name}"]).model)

        before = options(own)
        for name in others:
            after = options(name)
            if after != before and after.get("_target_") == before.get("_target_"):
                raise DataError(
                    f"{path} was trained with model={own}, not model={name}. Leave model= out, "
                    "and type any option to change, as in model.lr=0.01."
                )


def _allow_mapping(override: str) -> list[str]:
    """Hydra cannot merge a mapping into a list, so the config's list of fan-outs goes first."""
    key, _, value = override.lstrip("+").partition("=")
    is_mapping = key == "datamodule.fanouts" and value.startswith("{")
    return [f"~{key}", f"+{key}={value}"] if is_mapping else [override]


def _allow_trainer_argument(override: str) -> str:
    """Put ++ before an argument of the Trainer or the sampler, which the config may lack."""
    if re.match(r"\+*hydra\.sweeper\.sampler\.", override):  # the sampler's class checks these
        return f"++{override.lstrip('+')}"
    if match := re.fullmatch(r"\+*trainer\.([a-z]\w*)=(.*)", override, re.DOTALL):
        return f"++trainer.{trainer_argument(match[1])}={match[2]}"
    return override
