"""Finds the classes that a user's config names, in the current folder or in --config-dir."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from .saved_config import targets_in

# A clone has folders of these names, or the working directory may, but they are never the user's.
_INSTALLED = {"freshbatch", "lightning", "torch", "hydra", "hydra_plugins", "optuna"}


def make_importable(config: DictConfig, hydra: Any, *more: str) -> None:
    """Put a folder first on `sys.path` if `config`, or `more`, names a module in it.

    Pass only what the user composed, and never a checkpoint's config. While nothing of the user's
    is named, no file that lies beside a checkpoint can stand in for a library.
    """
    named = {*targets_in(OmegaConf.to_container(config)), *more}
    modules = {name.partition(".")[0] for name in named} - _INSTALLED
    sources = [source.path for source in hydra.runtime.config_sources if source.schema == "file"]
    for folder in (str(Path(hydra.runtime.cwd, path)) for path in (*sources, ".")):
        if any(PathFinder.find_spec(module, [folder]) for module in modules):
            sys.path.insert(0, folder)
