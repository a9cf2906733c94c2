"""One run: fit, test the best checkpoint, report. Hydra builds the models, so none is imported."""

import inspect
import logging
import warnings
from importlib import resources
from pathlib import Path
from typing import Any, Literal

from hydra.core.hydra_config import HydraConfig
from hydra.utils import get_object, instantiate
from lightning.pytorch import LightningDataModule, LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import Callback, EarlyStopping, ModelCheckpoint
from omegaconf import DictConfig

from freshbatch import options
from freshbatch.cli.checkpoints import SavedRun
from freshbatch.cli.progress import RunProgressBar
from freshbatch.cli.report import Metrics, report
from freshbatch.errors import DataError
from freshbatch.sources.parts import existing_path

log = logging.getLogger("freshbatch")


def run(config: DictConfig) -> float | None:
    """Returns the monitored validation metric of the tested weights, for sweepers."""
    _quieten_lightning()
    _require_model(config)
    _check_run_options(config)
    folder = Path(HydraConfig.get().runtime.output_dir)
    datamodule: LightningDataModule = _build(config.datamodule)
    datamodule.prepare_data()
    datamodule.setup("fit")
    seed_everything(config.seed, verbose=False)
    weights = None if config.ckpt_path is None else str(existing_path(config.ckpt_path))
    saved = None if weights is None else SavedRun(weights, config.model._target_)
    model = _build_model(config.model, datamodule, saved.model_options() if saved else {})
    if saved:
        saved.check_fits(model)
    elif not config.fit and list(model.parameters()):
        raise DataError("fit=false needs trained weights. Pass ckpt_path=.")
    if config.predictions is not None:
        if not hasattr(datamodule, "write_predictions"):
            raise DataError(f"{type(datamodule).__name__} writes no predictions. Leave that out.")
        getattr(datamodule, "_predictions_path", str)(config.predictions)
    has_val, has_test = bool(datamodule.val_dataloader()), bool(datamodule.test_dataloader())
    has_val &= config.trainer.get("limit_val_batches") != 0

    checkpoint, callbacks = _callbacks(config, folder, has_val)
    extra = list(instantiate(config.trainer.get("callbacks")) or [])
    trainer: Trainer = _build(
        config.trainer,
        default_root_dir=folder,
        callbacks=callbacks + extra,
        **({} if has_val else {"limit_val_batches": 0}),
    )
    if config.fit and list(model.parameters()):
        trainer.fit(model, datamodule=datamodule, ckpt_path=weights)
        if trainer.is_global_zero:
            log.info("Epochs trained: %d", trainer.current_epoch)
        weights = (saved and saved.better_than(checkpoint)) or checkpoint.best_model_path or None

    metrics: Metrics = {}
    for wanted, evaluate in ((has_val, trainer.validate), (has_test, trainer.test)):
        if wanted:
            metrics.update(*evaluate(model, None, weights, verbose=False, datamodule=datamodule))
    if has_test and config.baseline:
        rival = _build_model(config.baseline.model, datamodule, {})
        for scores in trainer.test(rival, datamodule=datamodule, verbose=False):
            metrics |= {f"{config.baseline.name}/{key}": value for key, value in scores.items()}
    if trainer.is_global_zero:
        report(metrics, folder, weights)
    if config.predictions is not None:
        batches = trainer.predict(model, datamodule=datamodule, ckpt_path=weights)
        if trainer.is_global_zero:
            datamodule.write_predictions(batches, config.predictions)  # type: ignore[attr-defined]
            log.info("Predictions: %s", config.predictions)
    return metrics.get(config.monitor)


def _callbacks(
    config: DictConfig, folder: Path, has_val: bool
) -> tuple[ModelCheckpoint, list[Callback]]:
    watch: dict[str, Any] = {"monitor": config.monitor, "mode": config.mode} if has_val else {}
    name = "best" if has_val else "last"
    checkpoint = ModelCheckpoint(folder / "checkpoints", name, **watch)
    callbacks: list[Callback] = []
    if config.trainer.get("enable_checkpointing", True):
        callbacks.append(checkpoint)
    if config.trainer.get("enable_progress_bar", True):
        callbacks.append(RunProgressBar())
    if not has_val:
        log.info("There is no validation set: nothing stops early, and the last epoch is kept.")
        return checkpoint, callbacks
    callbacks.append(_MonitorCheck(config.monitor))
    if config.patience is not None:
        callbacks.append(
            EarlyStopping(patience=config.patience, min_delta=config.min_delta, **watch)
        )
    return checkpoint, callbacks


class _MonitorCheck(Callback):
    def __init__(self, monitor: str) -> None:
        self._monitor = monitor

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        logged = [name for name in trainer.callback_metrics if name.startswith("val")]
        # The training loss is logged after the first validation.
        if self._monitor == "train/loss" or self._monitor in trainer.callback_metrics:
            return
        raise DataError(
            f"The model does not log monitor={self._monitor}. Set monitor= to one of: "
            f"{', '.join(logged)}."
        )


def _build(node: DictConfig, **extra: Any) -> Any:
    # Called outside Hydra, which would wrap a DataError in its own exception.
    constructor = instantiate(node, _partial_=True, _convert_="all")
    try:
        inspect.signature(constructor).bind_partial()
    except (TypeError, ValueError) as error:
        known = inspect.signature(constructor.func).parameters
        unknown = ", ".join(name for name in constructor.keywords if name not in known)
        raise DataError(f"{node._target_} has no option {unknown}: {', '.join(known)}.") from error
    return constructor(**extra)


def _build_model(
    node: DictConfig, datamodule: LightningDataModule, saved: dict[str, Any]
) -> LightningModule:
    """Arguments that the config leaves out, such as num_users, come from the DataModule."""
    sizes = {
        name: getattr(datamodule, name)
        for name in inspect.signature(get_object(node._target_)).parameters
        if name not in node and name.startswith(("num_", "vocab_")) and hasattr(datamodule, name)
    }
    model: LightningModule = _build(
        node, **{name: saved[name] for name in node if name in saved} | sizes
    )
    return model


def _check_run_options(config: DictConfig) -> None:
    options.one_of("mode", config.mode, Literal["min", "max"])
    options.optional_whole_number("patience", config.patience, 0)
    options.number("min_delta", config.min_delta, 0)
    if options.whole_number("seed", config.seed, 0) >= 2**32:
        raise DataError("seed must be below 2**32.")


def _require_model(config: DictConfig) -> None:
    if "model" in config:
        return
    conf = resources.files("freshbatch.conf")
    models, aliases = (
        {file.name.removesuffix(".yaml") for file in (conf / group).iterdir()}
        for group in ("model", "datamodule")
    )
    choices = HydraConfig.get().runtime.choices
    problem = f"There is no model={choices['model']}"
    if choices["model"] == choices["datamodule"]:
        problem = f"datamodule={choices['datamodule']} has no default model"
    raise DataError(f"{problem}. Pass model= with one of: {', '.join(sorted(models - aliases))}.")


def _quieten_lightning() -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # A resumed run has a new folder, and SavedRun carries the earlier best over.
    warnings.filterwarnings("ignore", message="The dirpath has changed")
    # Lightning's own use of a torch name; nothing that a user can act on.
    warnings.filterwarnings("ignore", message=".*LeafSpec.*")
