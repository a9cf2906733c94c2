"""Builds the DataModule, the model and the Trainer that a config names."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.utils import instantiate
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ProgressBar
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from omegaconf import DictConfig

from ..errors import DataError
from .settings import entries_of, needs_extra, no_such
from .unusable_gpu import usable_accelerator

_TRAINER_REFUSALS = (MisconfigurationException, ImportError, RuntimeError, TypeError, ValueError)


def build_model(
    node: DictConfig,
    datamodule: LightningDataModule | None,
    saved: Mapping[str, Any],
    keeps_sizes: bool = False,
) -> LightningModule:
    """Build the model, with a checkpoint's `saved` options in place of the config's.

    Sizes that the config leaves out, such as num_users, come from the DataModule. With
    `keeps_sizes`, they come from the checkpoint if it has them.
    """
    constructor = constructor_of(node)
    signature = inspect.signature(constructor)
    is_ours = node._target_.startswith("freshbatch.")
    given = {str(name): saved[str(name)] for name in node if name in saved}
    for name in signature.parameters:
        is_size = name.startswith(("num_", "vocab_")) or name == "edge_types"
        # A size that a checkpoint of ours lacks is newer than it, and would change its weights.
        if name in node or not is_size or (is_ours and saved and name not in saved):
            continue
        if keeps_sizes and name in saved:
            given[name] = saved[name]
        elif hasattr(datamodule, name):
            size = getattr(datamodule, name)
            if not callable(size):  # a method, such as num_examples, is not a size
                given[name] = size
    try:
        signature.bind(**given)
    except TypeError as error:
        raise DataError(
            f"{node._target_} does not fit {type(datamodule).__name__}: it is {error}, which the "
            "DataModule does not have. Add it with +model.<name>=, or pick another model."
        ) from error
    model: LightningModule = constructor(**given)
    return model


def build_trainer(
    config: DictConfig,
    folder: Path,
    callbacks: list[Callback],
    adds_users_callbacks: bool = True,
    **arguments: Any,
) -> Trainer:
    constructor = constructor_of(config.trainer)
    own = []
    if adds_users_callbacks:
        own = [*_as_list(constructor.keywords.get("callbacks")), *_group(config, "callbacks")]
    if not all(isinstance(callback, Callback) for callback in own):
        raise DataError("Each entry of callbacks must be a config with a Callback as _target_.")
    if arguments.get("limit_val_batches") == 0:  # as in a refit, where these have nothing to watch
        own = [one for one in own if not str(getattr(one, "monitor", "")).startswith("val")]
    callbacks = [ours for ours in callbacks if not any(_replaces(one, ours) for one in own)]
    if "logger" not in arguments and (more := _more_loggers(config, folder)):
        loggers = [*_as_list(constructor.keywords.get("logger")), *more]
        # The CSV log is always there, so logger=csv only changes its options.
        arguments["logger"] = list({_destination(one): one for one in loggers}.values())
    if "accelerator" in constructor.keywords:
        arguments["accelerator"] = usable_accelerator(constructor.keywords["accelerator"])
    try:
        trainer: Trainer = constructor(
            default_root_dir=folder, callbacks=callbacks + own, **arguments
        )
    except _TRAINER_REFUSALS as error:
        raise DataError(f"trainer: {error}") from error
    return trainer


def constructor_of(node: DictConfig) -> Any:
    """Return the node's class with its options bound, for us to call.

    If Hydra called it, Hydra would wrap a DataError in an exception of its own.
    """
    constructor = instantiate(node, _partial_=True, _convert_="all")
    try:
        inspect.signature(constructor).bind_partial()
    except (TypeError, ValueError) as error:
        known = inspect.signature(constructor.func).parameters
        unknown = ", ".join(name for name in constructor.keywords if name not in known)
        raise DataError(
            no_such(f"{node._target_} has no option {unknown}", unknown, known)
        ) from error
    return constructor


def _group(config: DictConfig, name: str) -> list[Any]:
    built = []
    for key, node in entries_of(config, name).items():
        try:
            built.append(constructor_of(node)())
        except ImportError as error:
            is_extra = name == "logger" and key in ("tensorboard", "wandb", "mlflow")
            message = needs_extra(f"logger={key}", key) if is_extra else f"{name}.{key}: {error}"
            raise DataError(message) from error
    return built


def _more_loggers(config: DictConfig, folder: Path) -> list[Logger]:
    loggers = _group(config, "logger")
    if config.get("tensorboard") and not any(isinstance(one, TensorBoardLogger) for one in loggers):
        loggers.append(TensorBoardLogger(folder, "", "tensorboard", default_hp_metric=False))
    return loggers


def _destination(logger: Logger) -> object:
    return logger.log_dir if type(logger) is CSVLogger else id(logger)


def _replaces(own: Callback, ours: Callback) -> bool:
    """A Trainer takes one progress bar, and one EarlyStopping for a metric."""
    are_bars = isinstance(own, ProgressBar) and isinstance(ours, ProgressBar)
    return are_bars or (isinstance(ours, EarlyStopping) and own.state_key == ours.state_key)


def _as_list(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return value if isinstance(value, list) else [value]
