"""Helps Lightning to rebuild a DataLoader subclass around a distributed sampler."""

from typing import Any

from torch.utils.data import DataLoader

from .feature import Feature

SAVED_ARGUMENTS = Feature(
    "Lightning may fail to add its distributed sampler to a DensePaddingDataLoader, unless you "
    "pass every argument after the data set by keyword.",
    ("__pl_saved_arg_names", "__pl_saved_args", "__pl_saved_kwargs"),
)


def name_saved_arguments(loader: DataLoader[Any]) -> None:
    """Turn the positional arguments that Lightning saved from the constructor into keywords.

    While one of its `*_dataloader` hooks runs, Lightning records each call that makes a DataLoader.
    It repeats the call later with a sampler, but can replace `shuffle` only if that is a keyword.
    """
    state = vars(loader)
    if not is_trainer_asking() or not SAVED_ARGUMENTS.is_available(state):
        return
    names, values = state["__pl_saved_arg_names"], state["__pl_saved_args"]
    if names[:2] == ("dataset", "batch_size") and len(names) == len(values):
        named = dict(zip(names[1:], values[1:], strict=True))
        state["__pl_saved_kwargs"] = state["__pl_saved_kwargs"] | named
        state["__pl_saved_args"], state["__pl_saved_arg_names"] = values[:1], names[:1]


def is_trainer_asking() -> bool:
    """Whether Lightning is running a `*_dataloader` hook. It then wraps DataLoader's constructor.

    If a later Lightning stops doing so, evaluation stays right, but is neither sparse nor shared.
    """
    return "lightning" in getattr(DataLoader.__init__, "__globals__", {}).get("__name__", "")
