"""Reads what a run takes over from the checkpoint that it starts from."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule
from torch import nn

from ..core.numbering import Numbering
from ..core.unnamed_data import UnnamedData
from ..errors import DataError
from ..io.checkpoints import read_checkpoint
from ..io.parts import existing_path
from .saved_config import RUN_KEY, SavedConfig


class SavedRun:
    """A checkpoint file. Its `config` is None unless it was saved by the command line."""

    def __init__(self, path: str | Path, option: str = "ckpt_path") -> None:
        self._checkpoint = checkpoint = read_checkpoint(path, option)
        self.path = existing_path(path).absolute()
        self.config = SavedConfig.read(checkpoint[RUN_KEY]) if RUN_KEY in checkpoint else None
        self.fingerprint: str | None = checkpoint.get("freshbatch_fingerprint")
        self._unnamed_training_data: Any = None

    @cached_property
    def numbering(self) -> Numbering | None:
        return Numbering.in_checkpoint(self._checkpoint)

    @property
    def epochs(self) -> int:
        """How many epochs the weights were trained for, of which the last may be unfinished."""
        return int(self._checkpoint.get("epoch", 0)) + 1

    @property
    def weights(self) -> dict[str, Any]:
        return dict(self._checkpoint["state_dict"])

    def unnamed_training_data(self, kind: type) -> Any:
        """Read the run's source again, as a DataModule like `kind`, if its ids were not stored."""
        if (unnamed := UnnamedData.of(self._checkpoint)) is None:
            return None
        if self._unnamed_training_data is None:
            options = (
                self.config.with_found_paths()["datamodule"] if self.config else unnamed.options
            )
            self._unnamed_training_data = unnamed.rebuilt(kind, source := options.get("source"))
            if self._unnamed_training_data is None:
                raise DataError(
                    f"{self.path} has format 1, which holds no ids, and its source ({source}) no "
                    "longer has the data that it was trained on. Put that data back."
                )
        return self._unnamed_training_data

    def check_model(self, target: str) -> None:
        wanted = target.rpartition(".")[2]
        if (saved := self._checkpoint.get("freshbatch_model", wanted)) != wanted:
            raise DataError(
                f"{self.path} holds a {saved}, not a {wanted}. Pass its run's datamodule= and "
                "model=."
            )

    def model_options(self, typed: Collection[str]) -> dict[str, Any]:
        """The saved hyperparameters, except those whose keys were `typed` on the command line."""
        saved = self._checkpoint.get("hyper_parameters", {})
        return {name: value for name, value in saved.items() if f"model.{name}" not in typed}

    def check_fits(self, model: nn.Module) -> None:
        saved, built = (
            {name: list(getattr(value, "shape", [])) for name, value in state.items()}
            for state in (self._checkpoint["state_dict"], model.state_dict())
        )
        for name in (name for name in built if saved.get(name) != built[name]):
            raise DataError(
                f"{self.path} does not fit: its {name} is {saved.get(name, 'missing')}, and this "
                f"model's is {built[name]}. Use the data and the model options of its run. On new "
                "data, pass init_from= to train, or fit=false and predictions= to predict."
            )

    def restore(self, model: LightningModule) -> None:
        """Load the weights, and what the model's own hook takes, as `load_from_checkpoint` does."""
        model.on_load_checkpoint(self._checkpoint)
        self.load_weights_into(model)

    def load_weights_into(self, model: nn.Module) -> None:
        model.load_state_dict(self._checkpoint["state_dict"])

    def callback_state(self, key: str) -> dict[str, Any]:
        state: dict[str, Any] = self._checkpoint.get("callbacks", {}).get(key, {})
        return state

    def has_best(self, monitor: str, mode: str) -> bool:
        return self._best_tracker_state(monitor, mode).get("best_model_score") is not None

    def best(self, monitor: str, mode: str) -> tuple[Path, float] | None:
        """The best checkpoint of this one's run, and its score, if it can still be found."""
        if not self.has_best(monitor, mode):
            return None
        own = self._best_tracker_state(monitor, mode)
        # The folder may have moved. After a kill, best.ckpt can be an epoch ahead of last.ckpt.
        for path in (self.path, self.path.with_name("best.ckpt"), Path(own["best_model_path"])):
            try:
                other = SavedRun(path)._best_tracker_state(monitor, mode)
            except DataError:
                continue
            score = other.get("best_model_score")
            if score is None or other["current_score"] != score:
                continue
            gain = float(score - own["best_model_score"]) * (1 if mode == "max" else -1)
            if gain == 0 or (gain > 0 and other["best_model_path"] == own["best_model_path"]):
                return path, float(score)
        return None

    def _best_tracker_state(self, monitor: str, mode: str) -> dict[str, Any]:
        """The state of whichever callback picked the best: ours, or Lightning's ModelCheckpoint."""
        watched = repr({"monitor": monitor, "mode": mode}).removesuffix("}")
        for key, state in self._checkpoint.get("callbacks", {}).items():
            if watched in str(key) and "best_model_score" in state:
                return dict(state)
        return {}
