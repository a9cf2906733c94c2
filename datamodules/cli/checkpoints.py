"""Reading back the model options of a saved run, so that they need not be typed again."""

import pickle
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig

from freshbatch.errors import DataError


def saved_model_options(path: str, target: str) -> dict[str, Any]:
    """The checkpoint's hyperparameters, less those that the command line sets."""
    try:
        checkpoint = torch.load(path, map_location="meta", weights_only=True)
    except (OSError, EOFError, KeyError, IndexError, RuntimeError, pickle.UnpicklingError) as error:
        raise DataError(f"{path} is not a checkpoint, or is damaged.") from error
    if not isinstance(checkpoint, dict) or "state_dict" not in checkpoint:
        raise DataError(f"{path} is not a Lightning checkpoint.")
    wanted = target.rpartition(".")[2]
    if (saved := checkpoint.get("freshbatch_model", wanted)) != wanted:
        raise DataError(
            f"{path} holds a {saved}, not a {wanted}. Pass the datamodule= and model= of its run."
        )
    typed = {
        override.lstrip("+").partition("=")[0] for override in HydraConfig.get().overrides.task
    }
    options = checkpoint.get("hyper_parameters", {})
    return {name: value for name, value in options.items() if f"model.{name}" not in typed}
