"""Reads what a run takes over from the checkpoint that it starts from."""

import pickle
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..errors import DataError
from ..io.parts import existing_path
from .saved_config import RUN_KEY, SavedConfig

_UNREADABLE = (OSError, EOFError, KeyError, IndexError, RuntimeError, pickle.UnpicklingError)


class SavedRun:
    """A checkpoint file. Its `config` is None unless it was saved by the command line."""

    def __init__(self, path: str | Path) -> None:
        self.path = existing_path(path).absolute()
        if self.path.is_dir():
            found = sorted([*self.path.glob("*.ckpt"), *self.path.glob("checkpoints/*.ckpt")])
            choices = f" Choose from: {', '.join(map(str, found))}." if found else ""
            raise DataError(f"{path} is a folder, and ckpt_path must name a file.{choices}")
        try:
            checkpoint = torch.load(self.path, map_location="cpu", weights_only=True, mmap=True)
        except _UNREADABLE as error:
            raise DataError(f"{path} is not a checkpoint, or is damaged.") from error
        if not isinstance(checkpoint, dict) or "state_dict" not in checkpoint:
            raise DataError(f"{path} is not a Lightning checkpoint.")
        self._checkpoint = checkpoint
        self.config = SavedConfig.read(checkpoint[RUN_KEY]) if RUN_KEY in checkpoint else None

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
                f"model's is {built[name]}. Use the data and the model options of its run."
            )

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
