"""Works out what one run is to do, from its config and from the checkpoint that it starts from."""

import copy
import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from lightning.pytorch import LightningDataModule, LightningModule, seed_everything
from omegaconf import DictConfig, OmegaConf

from ..core.numbering import Numbering, numbering_of
from ..errors import DataError
from . import settings
from .build import build_model, constructor_of
from .checkpoints import SavedRun
from .overrides import key_of, unresolved
from .own_code import make_importable
from .pairs import check_pair, no_such_model
from .saved_config import SavedConfig, escaped

log = logging.getLogger("freshbatch")

# The options that give a DataModule nothing to hold out, for those DataModules that have them.
_ALL_DATA = {
    "split": "none",
    "split_column": None,
    "val_time": None,
    "test_time": None,
    "val_from_train": False,
    "fold": None,
    "eval_negatives": 0,
    "eval_sampling": "uniform",
}


@dataclass(frozen=True)
class Plan:
    """A checked config, with the checkpoints that it names.

    Attributes:
        choices: The file that each config group used.
        typed: The keys that the command line set.
        saved: The checkpoint of `ckpt_path`.
        start: The checkpoint of `init_from`, if the run starts from its weights.
        takes_options_of: The checkpoint whose hyperparameters the model gets.
        keeps_ids_of: The checkpoint whose ids the DataModule keeps.
        has_other_data: Whether `saved` is applied to other data than it was trained on.
        before_refit: If the run is a refit, the user's own values of the keys that it changed.
    """

    config: DictConfig
    choices: dict[str, str]
    typed: set[str]
    folder: Path
    in_sweep: bool
    saved: SavedRun | None
    start: SavedRun | None
    takes_options_of: SavedRun | None
    keeps_ids_of: SavedRun | None = None
    has_other_data: bool = False
    before_refit: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, composed: DictConfig) -> Self:
        hydra = HydraConfig.get()
        overrides = unresolved(hydra.overrides.task)
        typed = {key_of(text) for text in overrides}
        settings.refuse_unread_keys(composed, hydra, overrides)
        make_importable(composed, hydra)
        saved, start = (
            SavedRun(composed[key], key) if isinstance(composed.get(key), str) else None
            for key in ("ckpt_path", "init_from")
        )
        if saved and start:
            raise DataError("ckpt_path resumes a run, and init_from starts a new one. Pass one.")
        earlier = saved or start
        config, choices = _with_saved_config(composed, earlier, overrides, start is not None)
        if "model" not in config:
            raise DataError(no_such_model(choices))
        settings.check(config, typed)
        if earlier:
            earlier.check_model(config.model._target_)
        check_pair(config)
        folder, in_sweep = Path(hydra.runtime.output_dir), hydra.mode == RunMode.MULTIRUN
        plan = cls(config, choices, typed, folder, in_sweep, saved, start, earlier)
        # A checkpoint holds all the ids that its run kept, so the earlier file may be gone by now.
        keeps = start or (saved if config.datamodule.get("ids") is not None else None)
        return plan._keeping(keeps) if keeps and "datamodule.ids" not in typed else plan

    @property
    def stored_config(self) -> SavedConfig:
        resumed = self.saved.config.before_refit if self.saved and self.saved.config else {}
        own = self.before_refit or {k: v for k, v in resumed.items() if k not in self.typed}
        return replace(SavedConfig.of(self.config, self.choices), before_refit=own)

    def resuming(self, path: Path) -> Self:
        """This run, going on from a checkpoint that it wrote before it was cut off."""
        saved = SavedRun(path)
        assert saved.config is not None
        chosen = {key: saved.config.values[key] for key in ("monitor", "mode")}
        return replace(self, config=_changed(self.config, chosen), saved=saved, start=None)

    def on_other_data(self) -> Self:
        assert self.saved is not None
        return replace(self._keeping(self.saved), has_other_data=True)

    def refitting(self, epochs: int) -> Self:
        """The run that trains on all the data for `epochs`, from the same start as this one."""
        path = self.config.get("init_from")
        if path and not self.start and not Path(path).expanduser().exists():
            raise DataError(
                f"A refit starts from the same weights as its run did, and {path} is gone. Put it "
                "back, or leave refit out."
            )
        start = self.start or (SavedRun(path, "init_from") if path else None)
        unsplit = {
            f"datamodule.{k}": v for k, v in _ALL_DATA.items() if k in self.config.datamodule
        }
        training = {"trainer.max_epochs": epochs, "trainer.min_epochs": None, "fit": True}
        changes = unsplit | training | {"refit": False, "test": False, "ckpt_path": None}
        config, folder = _changed(self.config, changes), self.folder / "refit"
        own = {key: OmegaConf.select(self.config, key) for key in changes if "." in key}
        return replace(
            self, config=config, folder=folder, saved=None, start=start, before_refit=own
        )

    def unloaded_datamodule(self, **options: Any) -> Any:
        constructor = constructor_of(self.config.datamodule)
        seed_everything(self.config.seed, verbose=False)  # for a user's DataModule that needs it
        if self.keeps_ids_of is not None and "ids" not in options:
            options["ids"] = self.numbering_of(self.keeps_ids_of)
        return constructor(**options)

    def datamodule(self) -> LightningDataModule:
        datamodule: LightningDataModule = self.unloaded_datamodule()
        datamodule.prepare_data()
        datamodule.setup("fit")
        return datamodule

    def model(self, datamodule: LightningDataModule | None) -> LightningModule:
        """Build the model. It gets here any weights that the Trainer will not load itself."""
        seed_everything(self.config.seed, verbose=False)
        earlier = self.takes_options_of
        options = earlier.model_options(self.typed) if earlier else {}
        model: Any = build_model(self.config.model, datamodule, options, self.has_other_data)
        if self.has_other_data and self.saved is not None:
            self.saved.check_fits(model)
            self.saved.restore(model)
            if (trained_on := self.training_data_of(self.saved)) is not None:
                model.take_ids(trained_on)
        elif self.start is not None:
            if not hasattr(model, "_start_from"):
                raise DataError(
                    "init_from is for the models of freshbatch.models and their subclasses, and "
                    f"{type(model).__name__} is none."
                )
            model._start_from(self.start.weights, self.numbering_of(self.start), datamodule)
            if self.config.datamodule.get("split") == "random":
                log.warning(
                    "With a random split, the earlier run may have trained on what is held out "
                    "now, which would flatter the metrics."
                )
        return model  # type: ignore[no-any-return]

    def numbering_of(self, run: SavedRun) -> Numbering | None:
        return run.numbering or numbering_of(self.training_data_of(run))

    def training_data_of(self, run: SavedRun) -> Any:
        """The DataModule of a checkpoint that lacks its ids, or else None."""
        if "ids" not in self.config.datamodule:
            return None
        return run.unnamed_training_data(constructor_of(self.config.datamodule).func)

    def _keeping(self, run: SavedRun) -> Self:
        if "ids" not in self.config.datamodule:
            return self
        config = _changed(self.config, {"datamodule.ids": escaped(str(run.path))})
        return replace(self, config=config, keeps_ids_of=run)


def _changed(config: DictConfig, changes: dict[str, Any]) -> DictConfig:
    changed = copy.deepcopy(config)
    for key, value in changes.items():
        OmegaConf.update(changed, key, value, merge=False, force_add=True)
    return changed


def _with_saved_config(
    config: DictConfig, saved: SavedRun | None, overrides: list[str], starts_anew: bool
) -> tuple[DictConfig, dict[str, str]]:
    """The config to run, and the names of its groups' files."""
    choices = dict(HydraConfig.get().runtime.choices)
    if saved is None or saved.config is None or not saved.config.applies_to(overrides):
        return config, choices
    typed = {group: name for group, name in choices.items() if group in map(key_of, overrides)}
    own = saved.config.without_refit() if starts_anew else saved.config
    return own.restore(config, overrides, set(choices)), own.choices | typed
