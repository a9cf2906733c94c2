"""What a run takes over from the checkpoint that it starts from."""

import pickle
from pathlib import Path
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

from freshbatch.errors import DataError

_UNREADABLE = (OSError, EOFError, KeyError, IndexError, RuntimeError, pickle.UnpicklingError)


class SavedRun:
    def __init__(self, path: str, model_target: str) -> None:
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        except _UNREADABLE as error:
            raise DataError(f"{path} is not a checkpoint, or is damaged.") from error
        if not isinstance(checkpoint, dict) or "state_dict" not in checkpoint:
            raise DataError(f"{path} is not a Lightning checkpoint.")
        wanted = model_target.rpartition(".")[2]
        if (saved := checkpoint.get("freshbatch_model", wanted)) != wanted:
            raise DataError(
                f"{path} holds a {saved}, not a {wanted}. Pass its run's datamodule= and model=."
            )
        self._path, self._checkpoint = path, checkpoint

    def model_options(self) -> dict[str, Any]:
        """The saved hyperparameters, less those that the command line sets."""
        typed = {text.lstrip("+").partition("=")[0] for text in HydraConfig.get().overrides.task}
        saved = self._checkpoint.get("hyper_parameters", {})
        return {name: value for name, value in saved.items() if f"model.{name}" not in typed}

    def check_fits(self, model: nn.Module) -> None:
        saved, built = (
            {name: list(getattr(value, "shape", [])) for name, value in state.items()}
            for state in (self._checkpoint["state_dict"], model.state_dict())
        )
        for name in (name for name in built if saved.get(name) != built[name]):
            raise DataError(
                f"{self._path} does not fit: its {name} is {saved.get(name, 'missing')}, and this "
                f"model's is {built[name]}. Use the data and the model options of its run."
            )

    def better_than(self, new: ModelCheckpoint) -> str | None:
        """The earlier run's best checkpoint, unless the resumed run has beaten it."""
        state = self._checkpoint.get("callbacks", {}).get(new.state_key, {})
        score = state.get("best_model_score")
        if score is None:
            return None
        if new.best_model_score is not None:
            gain = float(new.best_model_score) - float(score)
            if gain > 0 if new.mode == "max" else gain < 0:
                return None
        if state["current_score"] == score:
            return self._path
        return state["best_model_path"] if Path(state["best_model_path"]).is_file() else None
